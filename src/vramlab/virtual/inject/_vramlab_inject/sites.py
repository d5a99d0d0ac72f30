"""Which line of the user's program is responsible for what the driver is being asked to do."""

from __future__ import annotations

import atexit
import ctypes
import faulthandler
import os
import sys
from types import FrameType

_CHECK_LIBRARY = "libvramlab_check.so"
_BACKWARD_FUNCTION = "_engine_run_backward"
# Plumbing between the user's line and the driver.
_SKIPPED_PACKAGES = (f"{__package__}.", "torch.", "ctypes.", "contextlib.", "vramlab.gpu.")
# The same for a stack that has only file names.
_SKIPPED_PATHS = (
    *(f"/{__package__}/", "-packages/torch/", "/ctypes/", "/contextlib.py", "/vramlab/gpu/"),
    "<frozen ",
)
_STACK_SIGNAL = 61  # a real-time one, far from those that programs take

_is_skipped: dict[str, bool] = {}


def current_site() -> bytes:
    """`file:line` of the innermost frame on this thread that is the user's."""
    site = _users_line(sys._getframe())
    if site is None:
        # Autograd has threads of its own, and the thread that called it is waiting.
        for frame in list(sys._current_frames().values()):
            if frame.f_code.co_name == _BACKWARD_FUNCTION:
                site = f"{_users_line(frame)} (backward)"
                break
        del frame  # it may be this very frame, and the cycle would keep callers' tensors alive
    return (site or "").encode(errors="backslashreplace")


def _users_line(frame: FrameType | None) -> str | None:
    while frame is not None:
        if not _is_plumbing(frame):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None


def is_inside_pytorchs(functions: frozenset[str]) -> bool:
    """Whether one of them lies between the user's line and here."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _is_plumbing(frame):
        if frame.f_code.co_name in functions:
            return True
        frame = frame.f_back
    return False


def _is_plumbing(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    skipped = _is_skipped.get(filename)
    if skipped is None:
        module = f"{frame.f_globals.get('__name__')}."
        skipped = _is_skipped[filename] = module.startswith(_SKIPPED_PACKAGES)
    return skipped


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)  # type: ignore[untyped-decorator]
def _write_site(address: int, capacity: int) -> None:
    site = current_site()[1 - capacity :] + b"\0"
    ctypes.memmove(address, site, len(site))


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
    check.vramlab_check_set_python_sites(_write_site)
    atexit.register(check.vramlab_check_set_python_sites, None)
    _offer_stack_dumps(check)
    os.register_at_fork(after_in_child=lambda: _offer_stack_dumps(check))


def _offer_stack_dumps(check: ctypes.CDLL) -> None:
    """For where Python cannot be run: see native/check/python_stack.cpp."""
    try:
        file = os.memfd_create("vramlab-stack")
    except (AttributeError, OSError):  # sites then name a library
        return
    faulthandler.register(_STACK_SIGNAL, file, all_threads=False)
    installed = "-packages/", f"/lib/python{sys.version_info[0]}.{sys.version_info[1]}/"
    lists = (os.fsencode("\n".join([*paths, ""])) for paths in (_SKIPPED_PATHS, installed))
    check.vramlab_check_set_stack_dump(_STACK_SIGNAL, file, *lists)
