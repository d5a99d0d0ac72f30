"""Gates: they hold a stream back, as a long kernel would.

A gate ends when it is opened, or when the target waits for the stream, which must not deadlock. The
virtual driver sees such a wait. On hardware a gate is a host callback, and ends when the test has
made no progress for a while. Ending early can hide a race, but can never fail a correct target.
"""

import ctypes
import functools
import sys
import threading
import time
from ctypes import byref, c_int, c_long, c_void_p

from vramlab.gpu import Driver, abi
from vramlab.steps.witness import Gates
from vramlab.virtual.control import shared_control

PATIENCE_S = 0.04
_SIGEV_THREAD = 2
_in_reach_of_driver: list[object] = []  # it may use any of these at any later time


class ExactGates(Gates):
    """The virtual driver's own. Their patience runs only if the target may be waiting unseen."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._control = shared_control()
        self._any_shut = False

    def hold_back(self, stream: int) -> None:
        if code := self._control.gate(stream, PATIENCE_S):
            raise self._driver.calls.error("call_on_stream", code)
        self._any_shut = True

    def renew_patience(self) -> None:
        if self._any_shut:
            self._control.renew_gates()

    def open(self) -> None:
        self._any_shut = False
        self._control.open_gates()


class PatientGates(Gates):
    def __init__(self, driver: Driver, patience_s: float | None = None) -> None:
        super().__init__(driver)
        self._shut: list[Semaphore | Event] = []
        self._patience_s = patience_s or PATIENCE_S
        self._renewed_s = 0.0

    def hold_back(self, stream: int) -> None:
        kind = Semaphore if sys.platform == "linux" else Event
        self._shut.append(kind(self._driver, stream, self._patience_s))

    def renew_patience(self) -> None:
        """Cheap enough to follow every call of the target."""
        if self._shut and time.monotonic() > self._renewed_s + PATIENCE_S / 16:
            self._renew()

    def open(self) -> None:
        while self._shut:
            self._shut.pop().open()

    def _renew(self) -> None:
        self._renewed_s = time.monotonic()
        for gate in self._shut:
            gate.renew_patience(self._patience_s)


class _TimerEvent(ctypes.Structure):
    """Linux's struct sigevent."""

    _fields_ = (
        ("value", c_void_p),
        ("signal", c_int),
        ("notify", c_int),
        ("function", c_void_p),
        ("rest", c_void_p * 5),
    )


@functools.cache
def _c_library() -> ctypes.CDLL:
    whole = ctypes.CDLL(None)
    return whole if hasattr(whole, "timer_create") else ctypes.CDLL("librt.so.1")  # glibc < 2.34


class Semaphore:
    """The callback is sem_wait, and a timer calls sem_post.

    No Python runs in either, so a target may wait for the stream while it holds the GIL, as
    extension modules do by default.
    """

    def __init__(self, driver: Driver, stream: int, patience_s: float) -> None:
        self._libc = libc = _c_library()
        self._semaphore = (c_void_p * 4)()
        _in_reach_of_driver.append(self._semaphore)
        libc.sem_init(self._semaphore, 0, 0)
        address = ctypes.addressof(self._semaphore)
        expiry = _TimerEvent(address, 0, _SIGEV_THREAD, ctypes.cast(libc.sem_post, c_void_p))
        self._timer = c_void_p()
        if libc.timer_create(time.CLOCK_MONOTONIC, byref(expiry), byref(self._timer)):
            raise OSError("the system has no timer left for a gate")
        self.renew_patience(patience_s)
        driver.calls.check("call_on_stream", stream, libc.sem_wait, address)

    def renew_patience(self, patience_s: float) -> None:
        once = (c_long * 4)(0, 0, *divmod(int(patience_s * 1e9), 10**9))  # struct itimerspec
        self._libc.timer_settime(self._timer, 0, once, None)

    def open(self) -> None:
        self._libc.timer_delete(self._timer)
        self._libc.sem_post(self._semaphore)


class Event:
    """For Windows. It needs the GIL, so there a target must let go of that while it waits."""

    def __init__(self, driver: Driver, stream: int, patience_s: float) -> None:
        self._opened = threading.Event()
        self.renew_patience(patience_s)
        _in_reach_of_driver.append(hold := abi.HostFunction(self._hold))
        driver.calls.check("call_on_stream", stream, hold, None)

    def renew_patience(self, patience_s: float) -> None:
        self._deadline_s = time.monotonic() + patience_s

    def open(self) -> None:
        self._opened.set()

    def _hold(self, _: object) -> None:
        while not self._opened.wait(PATIENCE_S / 4) and time.monotonic() < self._deadline_s:
            pass
