"""Which line of the user's program is responsible for what the driver is being asked to do."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import sys
from types import FrameType

_CHECK_LIBRARY = "libvramlab_check.so"
_BACKWARD_FUNCTION = "_engine_run_backward"
# Plumbing between the user's line and the driver, by parts of its paths.
_SKIPPED_PATHS = (
    *(f"/{__package__}/", "-packages/torch/", "/ctypes/", "/contextlib.py", "/vramlab/gpu/"),
    "<frozen ",
)
_INSTALLED_PATHS = ("-packages/", f"/lib/python{sys.version_info[0]}.{sys.version_info[1]}/")
_SITE_BYTES = 256
_STACK_SIGNAL = 61  # a real-time one, far from those that programs take

_OWN, _INSTALLED, _PLUMBING = range(3)
_kinds: dict[str, int] = {}


def current_site() -> bytes:
    """`file:line` of the user's innermost frame on this thread, and of the package's it led to."""
    site = _users_line(sys._getframe())
    if site is None:
        # Autograd has threads of its own, and the thread that called it is waiting.
        for frame in list(sys._current_frames().values()):
            if frame.f_code.co_name == _BACKWARD_FUNCTION:
                site = f"{_users_line(frame)} (backward)"
                break
        del frame  # it may be this very frame, and the cycle would keep callers' tensors alive
    return (site or "").encode()


def _users_line(frame: FrameType | None) -> str | None:
    """The rule of `find_users_line` in native/check/python_stack.cpp, which is slower to ask."""
    while frame is not None and _kind(frame) == _PLUMBING:
        frame = frame.f_back
    if frame is None:
        return None
    own: FrameType | None = frame
    while own is not None and _kind(own) != _OWN:
        own = own.f_back
    if own is None or own is frame:
        return _line(frame, _SITE_BYTES * 3 // 4)
    return f"{_line(own, _SITE_BYTES // 2)}, through {_line(frame, _SITE_BYTES // 6)}"


def _line(frame: FrameType, most_bytes: int) -> str:
    path = frame.f_code.co_filename.encode(errors="backslashreplace")
    if len(path) > most_bytes:
        path = path[-most_bytes:].split(b"/", 1)[-1]
    return f"{path.decode(errors='ignore')}:{frame.f_lineno}"


def is_inside_pytorchs(functions: frozenset[str]) -> bool:
    """Whether one of them lies between the user's line and here."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _kind(frame) == _PLUMBING:
        if frame.f_code.co_name in functions:
            return True
        frame = frame.f_back
    return False


def _kind(frame: FrameType) -> int:
    path = frame.f_code.co_filename
    kind = _kinds.get(path)
    if kind is None:
        # A torch that was built in place is known only by its modules' names.
        is_torch = f"{frame.f_globals.get('__name__')}.".startswith("torch.")
        if is_torch or any(part in path for part in _SKIPPED_PATHS):
            kind = _PLUMBING
        else:
            kind = _INSTALLED if any(part in path for part in _INSTALLED_PATHS) else _OWN
        _kinds[path] = kind
    return kind


def check_library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_CHECK_LIBRARY, mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def offer_to_driver() -> None:
    """Let `--check` ask for the line behind a call to the driver."""
    check = check_library()
    if check is None:
        return
    _offer_stack_dumps(check)
    os.register_at_fork(after_in_child=lambda: _offer_stack_dumps(check))


def _offer_stack_dumps(check: ctypes.CDLL) -> None:
    """The driver runs no Python: see native/check/python_stack.cpp."""
    try:
        file = os.memfd_create("vramlab-stack")
    except (AttributeError, OSError):  # sites then name a library
        return
    faulthandler.register(_STACK_SIGNAL, file, all_threads=False)
    lists = (os.fsencode("\n".join([*paths, ""])) for paths in (_SKIPPED_PATHS, _INSTALLED_PATHS))
    check.vramlab_check_set_stack_dump(_STACK_SIGNAL, file, *lists)
