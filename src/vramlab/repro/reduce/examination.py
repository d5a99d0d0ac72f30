"""Replays that settle which layer fails, how few steps show it, and what makes them pass."""

import time
from collections.abc import Iterator

from vramlab.harness.lab import RACE_RULE
from vramlab.repro import record
from vramlab.repro.evidence import Evidence, Layer
from vramlab.repro.record import HANG_LIMIT_S, HANG_RULE, Step
from vramlab.repro.reduce import reduction, switches
from vramlab.repro.reduce.switches import Switch
from vramlab.repro.trial.bench import Bench, Trial

_SOUND_TARGETS = {
    "allocator": ("reference", "reference-segments", "reference-mapped", "driver"),
    "offloader": ("reference-offload",),
    "model": ("reference-model", "torch-activations"),
}
_FINISH: Step = {"do": "finish", "args": {}}
_THREADED_TRIES = 12
_THREADED_REPEATS = 3
_MOST_OMISSIONS = 12


class Examination:
    """`twin` is a virtual machine with a sound driver. It is `bench` if that is one already."""

    def __init__(self, evidence: Evidence, kind: str, bench: Bench, twin: Bench | None) -> None:
        self._evidence, self._kind = evidence, kind
        self._bench, self._twin = bench, twin
        self._target = evidence.case.target
        self.is_the_driver = kind == "driver" or bool(evidence.spec and evidence.spec.is_driver)
        # A loop is one step, and may last as long as the test did.
        test_s = 0 if evidence.rule == HANG_RULE else evidence.case.duration_s
        self._limit_s = HANG_LIMIT_S + 3 * test_s
        # A sound target for each bench. Steps that one fails ask for what nobody promised.
        self._judges: dict[Bench, str] = {}

    @property
    def sound_target(self) -> str | None:
        """One that passes on the case's own GPUs."""
        return self._judges.get(self._bench)

    def confirm(self, steps: list[Step]) -> list[Step] | Trial:
        """The steps as far as the failure, or else what became of them in a fresh process."""
        for _ in range(_THREADED_TRIES if _is_threaded(steps) else 2):
            trial = self._replay(self._bench, self._target, steps)
            if self._is_the_failure(trial):
                return steps[: trial.place + 1]
            if trial.outcome == "not-run" or trial.rule == HANG_RULE:
                break
        return trial

    def find_layer(self, steps: list[Step]) -> None:
        """The race check comes first, so that a missing wait is never laid at a driver's door."""
        self._check_races(steps)
        for bench in dict.fromkeys(filter(None, (self._twin, self._bench))):
            sound = (name for name in self._sound_names(bench) if self._passes(bench, name, steps))
            if target := next(sound, None):
                self._judges[bench] = target
        evidence = self._evidence
        if self.sound_target:
            evidence.passes_with.append(f"the target {self.sound_target}, on the same GPUs")
        passes_on_twin = self._twin not in (None, self._bench) and self._passes(
            self._twin or self._bench, self._target, steps
        )
        if passes_on_twin:
            evidence.passes_with.append("the same target, on a virtual driver with no defect")
        evidence.layer = self._layer(passes_on_twin)

    def reduce(self, steps: list[Step], time_limit_s: float) -> list[Step]:
        if not self._judges:
            return steps
        deadline_s = time.monotonic() + time_limit_s
        control = next((s for s in switches.SWITCHES if self._makes_it_pass(s, steps)), None)

        def shows(candidate: list[Step]) -> bool:
            # Judges first, so that steps that make no sense meet virtual GPUs before real ones.
            return (
                self._is_sensible(candidate)
                and all(self._fails_last(candidate) for _ in range(_repeats(candidate)))
                and (control is None or bool(self._makes_it_pass(control, candidate)))
            )

        # If the very same steps pass with the owner current, they are fair to the target.
        steps = reduction.reduce(
            steps,
            shows,
            lambda: time.monotonic() < deadline_s,
            keep_settling=control is not switches.OWNER_CURRENT,
        )
        self._evidence.ran_out_of_time = time.monotonic() >= deadline_s
        return steps

    def describe(self, steps: list[Step]) -> None:
        """Have the evidence give the figures of these steps, and not of the whole test."""
        trial = self._replay(self._bench, self._target, steps)
        if self._is_the_failure(trial):
            self._evidence.expected, self._evidence.observed = trial.expected, trial.observed

    def controls(self, steps: list[Step]) -> Iterator[Switch]:
        """The changes that make the steps pass, nearest first."""
        verdicts = {switch: self._makes_it_pass(switch, steps) for switch in switches.SWITCHES}
        self._evidence.switches = {s.words: v for s, v in verdicts.items() if v is not None}
        yield from (switch for switch, passed in verdicts.items() if passed)
        for switch in list(switches.omissions(steps))[:_MOST_OMISSIONS]:
            if self._is_sensible(switch.control(steps)) and self._makes_it_pass(switch, steps):
                yield switch

    def passes_on_the_driver(self, steps: list[Step]) -> bool:
        """Whether the driver's own allocator can stand in for the target, as a control."""
        return self._kind == "allocator" and self._passes(self._bench, "driver", steps)

    def _check_races(self, steps: list[Step]) -> None:
        if self._twin is None:
            return
        unjudged = record.rewrite(steps, lambda step: [] if step["do"] == "expect" else [step])
        trial = self._replay(self._twin, self._target, [*unjudged, _FINISH])
        if trial.rule == RACE_RULE:
            self._evidence.race_check, self._evidence.race_finding = "found", trial.observed
        elif trial.outcome == "passed":
            self._evidence.race_check = "clean"

    def _layer(self, passes_on_twin: bool) -> Layer:
        if self.is_the_driver:
            return "caller" if self._evidence.race_check == "found" else "driver"
        is_imitated = self._evidence.case.virtual and not self._evidence.hip_runtime
        if passes_on_twin and is_imitated and self._bench.conditions.exact:
            return "driver"  # nothing but the defect differs
        if self.sound_target:
            return "allocator" if self._kind == "allocator" else "offloader"
        return "unknown"

    def _sound_names(self, bench: Bench) -> list[str]:
        others = [name for name in _SOUND_TARGETS.get(self._kind, ()) if name != self._target]
        if bench is self._bench:
            return others
        return [self._target] if self.is_the_driver else [*others, self._target]

    def _is_sensible(self, steps: list[Step] | None) -> bool:
        return bool(steps) and all(self._passes(*j, steps or []) for j in self._judges.items())

    def _makes_it_pass(self, switch: Switch, steps: list[Step]) -> bool | None:
        """None if the switch changes nothing in these steps."""
        if (control := switch.control(steps)) is None:
            return None
        return all(
            self._passes(self._bench, self._target, control) for _ in range(_repeats(control))
        )

    def _passes(self, bench: Bench, target: str, steps: list[Step]) -> bool:
        return self._replay(bench, target, [*steps, _FINISH]).outcome == "passed"

    def _fails_last(self, steps: list[Step]) -> bool:
        trial = self._replay(self._bench, self._target, steps)
        return self._is_the_failure(trial) and trial.place == len(steps) - 1

    def _is_the_failure(self, trial: Trial) -> bool:
        # "The step succeeds" is broken by any exception, so there its type has to match too.
        error_types = set(map(record.error_type, (trial.observed, self._evidence.observed)))
        same_error = trial.expected != "no error" or len(error_types) == 1
        return trial.outcome == "failed" and trial.rule == self._evidence.rule and same_error

    def _replay(self, bench: Bench, target: str, steps: list[Step]) -> Trial:
        return bench.replay(target, self._kind, steps, self._limit_s)


def _is_threaded(steps: list[Step]) -> bool:
    return "together" in record.actions(steps)


def _repeats(steps: list[Step]) -> int:
    """Threads fail by chance, and a reduction must not wear that chance away."""
    return _THREADED_REPEATS if _is_threaded(steps) else 1
