"""Which line of the user's program is responsible for what the driver is being asked to do."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import sys
from functools import lru_cache
from types import FrameType

_CHECK_LIBRARY = "libvramlab_check.so"
_BACKWARD_FUNCTION = "_engine_run_backward"
# Plumbing between the user's line and the driver, by parts of its paths.
_SKIPPED_PATHS = (
    *(f"/{__package__}/", "-packages/torch/", "/ctypes/", "/contextlib.py", "/vramlab/gpu/"),
    "<frozen ",
)
_INSTALLED_PATHS = ("-packages/", f"/lib/python{sys.version_info[0]}.{sys.version_info[1]}/")
# What these allocate is a model or its optimizer's state.
_BUILDERS = frozenset({"__init__", "_apply", "_init_group"})
_SITE_BYTES = 256
_CLOSE_ON_EXEC = 1
_STACK_SIGNAL = 61  # a real-time one, far from those that programs take

_OWN, _INSTALLED, _PLUMBING = range(1, 4)
_kinds: dict[str, int] = {}


class Place:
    __slots__ = ("holder", "site")

    def __init__(self, site: bytes, is_building: bool = False) -> None:
        self.site = site
        """`file:line` of the user's innermost frame, and of the package's that it led to."""
        self.holder = b"" if is_building else site
        """What holds a tensor that is allocated here, unless PyTorch is building a model."""


_latest_backward = -1, Place(b"")


def current_site() -> bytes:
    return current_place().site


def current_place(own_callers: int = 0) -> Place:
    """It is quicker if told that so many frames above the caller's are this package's."""
    return _users_place(sys._getframe(1 + own_callers).f_back) or _place_of_backward()


def _place_of_backward() -> Place:
    """Autograd has threads of its own, and the thread that called it is waiting."""
    global _latest_backward
    task, (latest_task, place) = sys.modules["torch"]._C._current_graph_task_id(), _latest_backward
    if task == latest_task >= 0:
        return place
    place = Place(b"")
    for frame in list(sys._current_frames().values()):
        if frame.f_code.co_name == _BACKWARD_FUNCTION:
            caller = _users_place(frame)
            place = Place(caller.site + b" (backward)" if caller else b"")
            _latest_backward = task, place
            break
    del frame  # it may be this very frame, and the cycle would keep callers' tensors alive
    return place


def _users_place(frame: FrameType | None) -> Place | None:
    """The rule of `find_users_line` in native/check/python_stack.cpp, which is slower to ask."""
    is_building, inner = False, None
    while frame is not None:
        code = frame.f_code
        kind = _kinds.get(code.co_filename) or _kind(frame)
        if kind == _OWN:
            return _place((code.co_filename, frame.f_lineno), inner, is_building)
        if inner is None and kind == _INSTALLED:
            inner = code.co_filename, frame.f_lineno
        elif inner is None and code.co_name in _BUILDERS:
            is_building = True
        frame = frame.f_back
    return inner and _place(inner, None, is_building)


@lru_cache(4096)
def _place(line: tuple[str, int], through: tuple[str, int] | None, is_building: bool) -> Place:
    if through is None:
        return Place(_line(*line, _SITE_BYTES * 3 // 4).encode(), is_building)
    site = f"{_line(*line, _SITE_BYTES // 2)}, through {_line(*through, _SITE_BYTES // 6)}"
    return Place(site.encode(), is_building)


def _line(name: str, number: int, most_bytes: int) -> str:
    path = name.encode(errors="backslashreplace")
    if len(path) > most_bytes:
        path = path[-most_bytes:].split(b"/", 1)[-1]
    return f"{path.decode(errors='ignore')}:{number}"


def _kind(frame: FrameType) -> int:
    path = frame.f_code.co_filename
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
    # conda's Python has no os.memfd_create.
    file = ctypes.CDLL(None).memfd_create(b"vramlab-stack", _CLOSE_ON_EXEC)
    if file < 0:  # sites then name a library
        return
    faulthandler.register(_STACK_SIGNAL, file, all_threads=False)
    lists = (os.fsencode("\n".join([*paths, ""])) for paths in (_SKIPPED_PATHS, _INSTALLED_PATHS))
    check.vramlab_check_set_stack_dump(_STACK_SIGNAL, file, *lists)
