"""Whether a race that only byte patterns can show had its chance to happen.

It had none if its gate ended early, or if the stream that was to overtake the gated one shares a
hardware queue with it. A gate that ends while the target may be waiting for it has not ended early.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Iterator

from vramlab.gpu import Driver
from vramlab.harness.gates import PatientGates
from vramlab.steps.common import Stream

PATIENCE_S = 0.2  # a real driver may take this long over a call that waits for nothing
STALL_S = 2.0  # the suite's own steps never take this long unless a gate is in their way

_Place = tuple[int, int]  # a device, and a stream's handle


class RaceGates(PatientGates):
    """They give way soon only during a step in which the target may wait."""

    def __init__(self, driver: Driver, patience_s: float) -> None:
        super().__init__(driver, STALL_S)
        self._patience_for_target_s = patience_s
        self._waiters = 0
        self._counting = threading.RLock()
        self._ended_early = False
        self._held: set[_Place] = set()
        self._contests: set[tuple[_Place, int]] = set()  # one that is held, and one to pass it

    def note_gate(self, stream: Stream) -> None:
        self._held.add(_place(stream))

    def note_wait(self, stream: Stream, earlier: Stream) -> None:
        if _place(earlier) in self._held:
            self._held.add(_place(stream))

    def note_overtaking(self, stream: Stream) -> None:
        if _place(stream) not in self._held:
            self._contests |= {(h, stream.raw) for h in self._held if h[0] == stream.device}

    def why_no_race(self) -> str | None:
        """For when the test is over, and its streams are idle."""
        if not all(_can_overtake(self._driver, *contest) for contest in sorted(self._contests)):
            return "nothing could race, as the test's streams share a hardware queue"
        return "nothing could race, as a gate ended early" if self._ended_early else None

    def hold_back(self, stream: int) -> None:
        self._renew()
        super().hold_back(stream)

    def open(self) -> None:
        super().open()
        self._held.clear()

    @contextlib.contextmanager
    def during_step(self, *, may_wait: bool) -> Iterator[None]:
        self._count_waiters(+may_wait)
        try:
            yield
        finally:
            self._count_waiters(-may_wait)

    def _count_waiters(self, change: int) -> None:
        with self._counting:
            self._renew()
            self._waiters += change
            is_brief = self._waiters or self._ended_early
            self._patience_s = self._patience_for_target_s if is_brief else STALL_S
            self._renew()

    def _renew(self) -> None:
        with self._counting:
            if self._shut and time.monotonic() >= self._renewed_s + self._patience_s:
                self._ended_early |= not self._waiters
                super().open()
            super()._renew()


def overtakers(driver: Driver, held: Stream, streams: list[Stream]) -> list[Stream]:
    """Those that get past a gate on `held` in good time. All must be idle."""
    gates = PatientGates(driver, STALL_S)
    with driver.using(held.device), contextlib.ExitStack() as undo:
        late = {stream: driver.create_event() for stream in streams}
        for event in late.values():
            undo.callback(driver.destroy_event, event)
        undo.callback(driver.synchronize, held.device)
        undo.callback(gates.open)
        gates.hold_back(held.raw)
        for stream, event in late.items():
            driver.record_event(event, stream.raw)
        deadline_s = time.monotonic() + PATIENCE_S
        while late and time.monotonic() < deadline_s:
            late = {each: event for each, event in late.items() if not driver.event_is_done(event)}
    return [stream for stream in streams if stream not in late]


def _place(stream: Stream) -> _Place:
    return stream.device, stream.raw


@functools.cache
def _can_overtake(driver: Driver, held: _Place, other: int) -> bool:
    (device, stream), gates = held, PatientGates(driver, STALL_S)
    with driver.using(device), contextlib.ExitStack() as undo:
        undo.callback(driver.destroy_event, event := driver.create_event())
        undo.callback(driver.synchronize_stream, stream)
        undo.callback(gates.open)
        started_s = time.monotonic()
        gates.hold_back(stream)
        driver.record_event(event, other)
        driver.synchronize_stream(other)
        return time.monotonic() - started_s < STALL_S
