"""Fail an operation's first driver call, then its second, and so on until it meets no failure."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from vramlab.harness.lab import Lab


class Injection:
    def __init__(self, nth: int, persistent: bool) -> None:
        self.nth, self.persistent = nth, persistent
        self.was_met = False

    @contextmanager
    def during(self, lab: Lab) -> Iterator[None]:
        lab.inject("any", self.nth, persistent=self.persistent)
        yield
        self.was_met = bool(lab.stop_injecting().value)


def sweep(*, persistent: bool, stride: int = 1) -> Iterator[Injection]:
    for nth in itertools.count(1, stride):
        yield (injection := Injection(nth, persistent))
        if not injection.was_met:
            return
