"""Running generated sequences, and shrinking one that fails.

After a failure, the last lab's record is the shrunk sequence, which replays without Hypothesis.
"""

import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import Flaky
from hypothesis.stateful import run_state_machine_as_test

from vramlab.harness.halving import runs_to_drop
from vramlab.harness.lab import Lab
from vramlab.harness.machines import MACHINES, Move
from vramlab.outcomes import NotRun, Unsupported, Violation


class _Found(BaseException):
    """Stops Hypothesis, which would take an ordinary exception for one more failure."""


class _Search:
    """Shrinks by leaving out moves, and not through Hypothesis.

    Hypothesis needs thousands of runs for that, and insists that a failure repeats, which one on a
    library's Nth call or after a device error does not.
    """

    def __init__(self, machine_class: Any, new_lab: Callable[[], Lab]) -> None:
        self._machine_class = machine_class
        self._new_lab = new_lab
        self._machine: Any = None
        self._lab: Any = None
        self._spoiled = False

    @property
    def has_failed(self) -> bool:
        return bool(self._machine and self._machine.violation)

    def next_machine(self) -> Any:
        if self.has_failed:
            raise _Found
        return self._new_machine()

    def shrink_and_raise(self, attempts: int) -> None:
        violation, moves, steps = self._machine.violation, self._machine.moves, self._lab.steps
        for run in itertools.islice(runs_to_drop(lambda: range(len(moves))), attempts):
            again = self._play([move for place, move in enumerate(moves) if place not in run])
            if self._spoiled:
                break
            if again and again.rule == violation.rule:
                violation, moves[:], steps = again, self._machine.moves, self._lab.steps
        self._lab.steps[:] = steps
        raise violation

    def _play(self, moves: list[Move]) -> Violation | None:
        try:
            machine = self._new_machine()
            for name, args, kwargs in moves:
                getattr(machine, name)(*args, **kwargs)
            machine.teardown()
        except Violation as violation:
            return violation
        except (Unsupported, NotRun):  # which must not take the failure's place
            return None
        return None

    def _new_machine(self) -> Any:
        previous, self._lab = self._lab, self._new_lab()
        self._spoiled |= bool(previous and previous.spoiled)
        self._machine = self._machine_class(self._lab)
        return self._machine


def explore(
    kind: str,
    new_lab: Callable[[], Lab],
    seed: int,
    examples: int,
    *,
    length: int = 50,
    shrinks: int = 200,
) -> None:
    """Run `examples` sequences of up to `length` rules, each in a lab of its own.

    One that fails is followed by at most `shrinks` attempts at a shorter one.
    """
    settings = hypothesis.settings(
        max_examples=examples,
        stateful_step_count=length,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate],
    )
    search = _Search(MACHINES[kind], new_lab)
    factory = hypothesis.seed(seed)(lambda: search.next_machine())
    try:
        with _scratch_home(), _without_local_constants():
            run_state_machine_as_test(factory, settings=settings)  # type: ignore[arg-type]
    except (_Found, Flaky):  # Hypothesis may take the early stop for an inconsistency
        if not search.has_failed:
            raise
    if search.has_failed:
        search.shrink_and_raise(shrinks)


@contextmanager
def _scratch_home() -> Iterator[None]:
    """Hypothesis would otherwise leave a folder of its own wherever the user happens to be."""
    with tempfile.TemporaryDirectory(prefix="vramlab-") as scratch:
        set_hypothesis_home_dir(scratch)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)


def _without_local_constants() -> AbstractContextManager[object]:
    """Hypothesis draws numbers from the source of whatever is imported outside site-packages.

    That takes longer than a quick run, and a seed would mean something else in each installation.
    It has no setting for this, and a version without the function below is none the worse.
    """
    providers = sys.modules.get("hypothesis.internal.conjecture.providers", hypothesis)
    return mock.patch.object(providers, "is_local_module_file", return_value=False, create=True)
