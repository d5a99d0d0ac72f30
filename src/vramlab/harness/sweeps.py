"""Fail an operation's first driver call, then its second, and so on until it meets no failure."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from vramlab.harness.lab import Lab
from vramlab.steps.claims import Reading


class Injection:
    def __init__(self, nth: int, persistent: bool) -> None:
        self.nth, self.persistent = nth, persistent
        self.was_met = False

    @contextmanager
    def during(self, lab: Lab) -> Iterator[None]:
        lab.inject("any", self.nth, persistent=self.persistent)
        yield
        self.was_met = bool(lab.stop_injecting().value)

    def expect_nothing_lost(self, lab: Lab, held: Mapping[str, Reading]) -> None:
        __tracebackhide__ = True
        for entry, before in held.items():
            lab.expect(lab.ledger(entry) <= before, f"nothing is lost when call {self.nth} fails")


def sweep(*, persistent: bool, stride: int = 1) -> Iterator[Injection]:
    for nth in itertools.count(1, stride):
        yield (injection := Injection(nth, persistent))
        if not injection.was_met:
            return
