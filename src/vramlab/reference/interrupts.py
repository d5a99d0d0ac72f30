"""Ctrl-C waits until the reference has finished what it is doing.

Python may raise KeyboardInterrupt between any two instructions, and drops it in a finalizer, so no
`try` can keep the books whole. Instead, the program's SIGINT handler is wrapped in a guard that
looks at the interrupted stack. If a shielded call is on it, the signal is held, and that call runs
the program's handler as it ends. Where it cannot, the guard polls: it has Python call it again at
every chance, until the stack is clear.
"""

import _thread
import enum
import functools
import signal
import sys
import threading
import time
import weakref
from _signal import getsignal as getsignal  # type: ignore[import-not-found]  # 20 times as fast
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Handler = Callable[[int, FrameType | None], object]

SIGINT = int(signal.SIGINT)
PATIENCE_S = 1.0
"""Once a Ctrl-C has been held for this long, another one gets through wherever it finds us."""


class _Held(NamedTuple):
    handler: _Handler
    since_s: float


held: list[_Held] = []
"""At most one: as in the system, signals that wait together count as one."""
seen_handler: object = None
clean_ups: list[Callable[[], None]] = []
"""Called in the main thread when the handler has raised, before its exception unwinds the stack."""

_shields: set[CodeType] = set()
_is_polling = False


def shielded(
    function: Callable[_P, _R], *, undo: Callable[..., object] | None = None
) -> Callable[_P, _R]:
    """A Ctrl-C during the call takes effect as it ends."""

    @functools.wraps(function)
    @shielded_by_hand
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if getsignal(SIGINT) is not seen_handler:
            guard_handler()
        try:
            result = function(*args, **kwargs)
        except BaseException:
            if held:
                deliver()
            raise
        if held:
            try:
                deliver(functools.partial(undo, result, *args, **kwargs) if undo else None)
            except BaseException:
                del result  # which the traceback would keep
                raise
        return result

    return call


def shielded_undoing(undo: Callable[..., object]) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """If a Ctrl-C keeps the result from the caller, `undo` gets it, and then the arguments."""
    return functools.partial(shielded, undo=undo)


def shielded_past_return(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For a call that must not raise: a finalizer, or `__enter__`, whose `__exit__` has to run."""

    @functools.wraps(function)
    @shielded_by_hand
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if getsignal(SIGINT) is not seen_handler:
            guard_handler()
        try:
            return function(*args, **kwargs)
        finally:
            if held and _in_main_thread():
                _poll()

    return call


def shielded_by_hand(function: _Function) -> _Function:
    """For a function that cannot afford a wrapper, and so begins and ends as `shielded` does."""
    _shields.add(function.__code__)
    return function


def guard_handler() -> None:
    """Wrap the present handler. Programs change it: a notebook does so for every cell."""
    global seen_handler
    if not _in_main_thread():  # the only one that handles signals
        return
    handler = getsignal(SIGINT)
    # asyncio's handler is a dummy. Its loop reads signals from a pipe, where a poll would count.
    is_dummy = getattr(handler, "__module__", None) == "asyncio.unix_events"
    if callable(handler) and not (is_dummy or isinstance(handler, _Guard)):
        signal.signal(SIGINT, handler := _Guard(handler))
    seen_handler = handler


def deliver(undo: Callable[[], object] | None = None) -> None:
    """End a shielded call: run the program's handler, unless the caller cannot have that yet."""
    if not _in_main_thread():
        return
    caller = sys._getframe(1).f_back
    place = _place_of(caller, is_in_body=True)
    if place is _Place.OPEN:
        if waiting := _take_held():
            _hand_over(waiting.handler, caller, undo)
    elif place is not _Place.BODY:
        _poll()


class _Place(enum.Enum):
    OPEN = enum.auto()
    FINALIZER = enum.auto()  # anyone's, since it may be about to free
    EDGE = enum.auto()  # of a shielded call, which may have looked at `held` for the last time
    BODY = enum.auto()  # of a shielded call, which will look


class _Guard:
    def __init__(self, handler: _Handler) -> None:
        self._handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> object:
        global _is_polling
        if getsignal(SIGINT) is not self:  # a later handler is passing the signal on
            _hand_over(self._handler, frame)
            return None
        is_poll, _is_polling = _is_polling, False
        if is_poll and not held:  # a shielded call has delivered it since
            return None
        if not held:
            held.append(_Held(self._handler, time.monotonic()))
        place = _place_of(frame)
        is_overdue = any(time.monotonic() - waiting.since_s > PATIENCE_S for waiting in held)
        if place is _Place.OPEN or (place is _Place.FINALIZER and is_overdue):
            held.clear()
            _hand_over(self._handler, frame)
        elif place is not _Place.BODY:
            _is_polling = True
            return _PollWhenDropped()
        elif is_overdue and not is_poll:
            held.clear()
            _run_handler(self._handler, frame)
        return None


class _PollWhenDropped:
    """Python drops a handler's result once it has returned. Any sooner, the poll would recurse."""

    __del__ = staticmethod(_thread.interrupt_main)


def _poll() -> None:
    global _is_polling
    if isinstance(getsignal(SIGINT), _Guard):
        _is_polling = True
        _thread.interrupt_main()


def _take_held() -> _Held | None:
    try:
        return held.pop()
    except IndexError:
        return None


def _hand_over(
    handler: _Handler, frame: FrameType | None, undo: Callable[[], object] | None = None
) -> None:
    try:
        _run_handler(handler, frame)
    except BaseException:
        _clean_up(undo)
        raise


def _run_handler(handler: _Handler, frame: FrameType | None) -> None:
    handler(SIGINT, frame)


@shielded_past_return
def _clean_up(undo: Callable[[], object] | None) -> None:
    for clean_up in filter(None, (undo, *clean_ups)):
        clean_up()


_WEAK_CONTAINERS = (weakref.WeakSet, weakref.WeakKeyDictionary, weakref.WeakValueDictionary)
_WEAK_CALLBACKS = {
    weakref.finalize.__call__.__code__,
    *(vars(container())["_remove"].__code__ for container in _WEAK_CONTAINERS),
}


def _place_of(frame: FrameType | None, *, is_in_body: bool = False) -> _Place:
    """`is_in_body` says whether what `frame` is calling is the reference's own work."""
    place = _Place.OPEN
    # The program's handler may take its time, and is as open to Ctrl-C as the rest of the program.
    while frame and frame.f_code is not _run_handler.__code__:
        code = frame.f_code
        if code in _shields:
            if is_in_body:
                return _Place.BODY
            place = _Place.EDGE
        elif place is _Place.OPEN and (code.co_name == "__del__" or code in _WEAK_CALLBACKS):
            place = _Place.FINALIZER
        module = str(frame.f_globals.get("__name__"))
        is_in_body = module.startswith("vramlab.reference.") and module != __name__
        frame = frame.f_back
    return place


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
