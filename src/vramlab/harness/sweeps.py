"""Fail an operation's first driver call, then its second, and so on until it meets no failure."""

from collections.abc import Iterator
from contextlib import contextmanager

from vramlab.harness.lab import Lab
from vramlab.outcomes import NotRun


class Injection:
    def __init__(self, nth: int, persistent: bool) -> None:
        self.nth, self.persistent = nth, persistent
        self.was_met = False

    @contextmanager
    def during(self, lab: Lab) -> Iterator[None]:
        lab.inject("any", self.nth, persistent=self.persistent)
        yield
        self.was_met = bool(lab.stop_injecting().value)


class Sweeps:
    """Those of one test, which has shown nothing unless one of them made a call fail."""

    def __init__(self, *, persistent: bool) -> None:
        self._persistent = persistent
        self._was_met = False

    def another(self, every_call_up_to: int) -> Iterator[Injection]:
        """Beyond that many calls, the steps widen."""
        nth = 0
        while True:
            nth += 1 if nth < every_call_up_to else 1 + nth // 4
            yield (injection := Injection(nth, self._persistent))
            if not injection.was_met:
                return
            self._was_met = True

    def require_a_failed_call(self) -> None:
        if not self._was_met:
            raise NotRun("the target made no driver call that could be made to fail")
