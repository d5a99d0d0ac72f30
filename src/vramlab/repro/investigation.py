"""From a failed case to the evidence for its pack.

1. Replay. The recorded steps are taken again in a fresh process. A crash or a hang leaves no
   record, so such a case is first run again with a journal.
2. Layer. The steps run on a virtual driver with no defect, to look for races, and on sound targets.
3. Reduction. Steps are dropped and loops shortened. A candidate must break the same rule, still
   pass on a sound target or driver, and keep its control.
4. Control. Single switches are tried, then leaving out one step, then a sound allocator in the
   target's place. If nothing passes, the script's `--control` exits 2.
5. Proof. The finished programs run as their reader will run them, with the copies in `adapter/`:
   the control twice, and the failure two to five times, or up to 20 until it fails. That count is
   the issue's rate. If only some runs failed, the control must pass six more times.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PureWindowsPath

from vramlab.axes import Cell
from vramlab.errors import CannotRunError, UsageError
from vramlab.gpu import host
from vramlab.harness import LABS
from vramlab.harness.lab import OVERFILL_REASON
from vramlab.repro import record
from vramlab.repro.evidence import Evidence, Proof
from vramlab.repro.failures import FailureGroup, broken_rule, recorded_steps
from vramlab.repro.pack.adapter import add_origins
from vramlab.repro.pack.redaction import Redactor
from vramlab.repro.prove import proving
from vramlab.repro.record import CRASH_RULE, HANG_RULE, Step
from vramlab.repro.reduce.examination import Examination
from vramlab.repro.trial import bench as benches
from vramlab.repro.trial.bench import Bench, Trial
from vramlab.repro.write.c_source import write_c
from vramlab.repro.write.script import LIBRARY_VARIABLE, Program, error_types, write_script
from vramlab.repro.write.values import InexpressibleError
from vramlab.results.model import Run
from vramlab.targets import registry
from vramlab.virtual import launch

_CASES_TRIED = 3
_PROGRAM_LIMIT_S = 180.0


@dataclass(frozen=True, kw_only=True)
class Options:
    time_limit_s: float = 60.0
    allow_shared: bool = False
    may_overfill: bool = False
    say: Callable[[str], None] = lambda _: None

    @property
    def permissions(self) -> list[str]:
        """As flags of `vramlab run`."""
        flags = {"--allow-shared": self.allow_shared, "--risk-windows-crash": self.may_overfill}
        return [flag for flag, is_given in flags.items() if is_given]


def investigate(
    run: Run,
    failure: FailureGroup,
    redact: Redactor,
    options: Options,
    hip_runtime: launch.HipRuntime | None = None,
) -> Evidence:
    """If one case of the failure yields no script that fails, another may."""
    first = None
    # Each further death would cost a rerun, and a hang its whole time limit.
    for case in failure.cases[: 1 if failure.cases[0].details.get("died") else _CASES_TRIED]:
        evidence = Evidence(
            run,
            case,
            benches.machine_of(run, case),
            rule=broken_rule(case),
            expected=str(case.details.get("expected", "")),
            observed=str(case.details.get("observed", "")),
            hip_runtime=hip_runtime,
        )
        with contextlib.suppress(UsageError):
            evidence.spec = registry.resolve(case.target)
        add_origins(evidence, redact)
        _seek_script(evidence, redact, options)
        if evidence.script:
            return evidence
        first = first or evidence
    assert first is not None
    if not first.not_run_because:
        first.rerun = proving.prove_by_rerun(first, options.permissions)
        first.not_run_because = "" if first.rerun.runs else first.rerun.not_run_because
    return first


def _seek_script(evidence: Evidence, redact: Redactor, options: Options) -> None:
    case = evidence.case
    kind, steps = (
        str(case.details.get("kind")),
        recorded_steps(case) if "rule" in case.details else [],
    )
    if case.details.get("died") and "::" in case.test:
        kind, steps = proving.recover_steps(evidence, options.permissions)
        if steps:
            evidence.rule = HANG_RULE if case.message.startswith("hung") else CRASH_RULE
    evidence.recorded_step_count = len(record.leaves(steps))
    try:
        if not steps or kind not in LABS:
            raise InexpressibleError("the failure did not come from a recorded step")
        _Investigation(evidence, kind, redact, options).run(steps)
    except InexpressibleError as error:
        evidence.rule, evidence.no_script_because = broken_rule(case), str(error)
    except (CannotRunError, UsageError) as error:
        evidence.not_run_because = evidence.no_script_because = str(error)


class _Investigation:
    def __init__(self, evidence: Evidence, kind: str, redact: Redactor, options: Options) -> None:
        self._evidence, self._redact, self._options = evidence, redact, options
        self._case = evidence.case
        self._cell = Cell.from_axes(self._case.cell)
        self._kind = kind
        self._spec = evidence.spec or registry.resolve(self._case.target)  # which says why not
        self._program_limit_s = _PROGRAM_LIMIT_S + 3 * self._case.duration_s

    def run(self, steps: list[Step]) -> None:
        evidence = self._evidence
        with contextlib.ExitStack() as stack:
            try:
                bench = stack.enter_context(self._bench(steps))
            except CannotRunError as error:
                # The steps are still worth having, for a reader who can run them.
                evidence.not_run_because, evidence.steps = str(error), steps
                evidence.script = self._source(self._program(steps))
                if self._kind == "driver":
                    self._add_c_file(self._program(steps), None)
                return
            twin = self._twin(bench)
            twin = twin and stack.enter_context(contextlib.closing(twin))
            examination = Examination(evidence, self._kind, bench, twin)
            confirmed = examination.confirm(steps)
            if isinstance(confirmed, Trial):
                raise InexpressibleError(f"in a fresh process, its steps {_ending(confirmed)}")
            examination.find_layer(confirmed)
            self._source(self._program(confirmed))  # no reducing what cannot be written
            reduced = examination.reduce(confirmed, self._options.time_limit_s)
            for candidate in [reduced] if reduced == confirmed else [reduced, confirmed]:
                if self._prove(candidate, examination, bench):
                    return
            raise InexpressibleError("its steps fail inside vramlab, but not as a script")

    def _bench(self, steps: list[Step]) -> contextlib.AbstractContextManager[Bench]:
        if lack := self._spec.missing() or self._spec.cannot_run(self._cell.vendor):
            raise CannotRunError(lack)
        machine, is_found = self._evidence.machine, self._cell.machine is None
        active, runtime = launch.active(), self._evidence.hip_runtime
        if machine and not (is_found and active and active.hip_runtime == runtime):
            bench = benches.virtual_bench(
                machine, self._cell, self._spec, exact=not is_found, hip_runtime=runtime
            )
            return contextlib.closing(bench)
        if not is_found:
            raise CannotRunError(f"the run does not describe its machine {self._cell.machine}")
        return self._leased_bench(benches.risk_to_others(self._kind, steps))

    @contextlib.contextmanager
    def _leased_bench(self, risk: str | None) -> Iterator[Bench]:
        waiting = "waiting for GPUs that another run has leased"
        on_wait, may_overfill = lambda: self._options.say(waiting), self._options.may_overfill
        if risk == benches.FILLING and host.platform() == "wsl" and not may_overfill:
            raise CannotRunError(OVERFILL_REASON)
        with benches.leased_bench(self._case, self._spec, on_wait, may_overfill=may_overfill) as it:
            if risk and not (it.conditions.exclusive or self._options.allow_shared):
                raise CannotRunError(
                    f"a display or another process may be using the card, and the steps {risk}; "
                    "pass --allow-shared to run them"
                )
            yield it

    def _twin(self, bench: Bench) -> Bench | None:
        own = self._evidence.machine
        machine = benches.sound_twin(self._cell, own)
        if bench.conditions.exact and own and not (own.defects or self._evidence.hip_runtime):
            return bench
        try:
            return benches.virtual_bench(machine, self._cell, self._spec)
        except (CannotRunError, UsageError):
            return None

    def _prove(self, steps: list[Step], examination: Examination, bench: Bench) -> bool:
        """As the pack's reader would have it or, failing that, among the user's own files."""
        evidence = self._evidence
        if evidence.adapter:
            evidence.adapter_suffices = self._prove_once(steps, examination, bench, evidence)
        return evidence.adapter_suffices or self._prove_once(steps, examination, bench, None)

    def _prove_once(
        self, steps: list[Step], examination: Examination, bench: Bench, packed: Evidence | None
    ) -> bool:
        """Keep the first program whose control passes, if that program fails."""
        evidence = self._evidence
        for program in self._programs(steps, examination):
            script = self._source(program)
            environment = self._script_environment(bench)
            proving.prove_script(script, program, environment, self._program_limit_s, packed)
            if script.runs:
                break
        if script.failures:
            evidence.script, evidence.steps, evidence.control = script, steps, program.control
            examination.describe(steps)
            if evidence.layer == "driver":
                self._add_c_file(program, bench)
        return bool(script.failures)

    def _add_c_file(self, program: Program, bench: Bench | None) -> None:
        try:
            source = self._evidence.c_file = Proof(write_c(program))
        except InexpressibleError as error:
            self._evidence.no_c_file_because = str(error)
            return
        if bench is None:
            source.not_run_because = self._evidence.not_run_because
        else:
            proving.prove_c_file(source, program, bench, self._program_limit_s)
        if source.not_run_because == proving.CONTROL_FAILED:
            self._add_c_file(self._program(self._evidence.steps), bench)

    def _programs(self, steps: list[Step], examination: Examination) -> Iterator[Program]:
        for switch in examination.controls(steps):
            yield dataclasses.replace(self._program(switch.mark(steps)), control=switch.words)
        plain, sound = self._program(steps), examination.sound_target
        if sound and self._spec.is_own:
            yield dataclasses.replace(plain, control=f"the target is {sound}", control_target=sound)
        elif not examination.is_the_driver and examination.passes_on_the_driver(steps):
            words = "the driver's own allocator stands in for the target"
            yield dataclasses.replace(plain, control=words, control_target="driver")
        yield plain

    def _program(self, steps: list[Step]) -> Program:
        redact, evidence, target = self._redact, self._evidence, self._case.target
        spec = self._spec
        if spec.library and redact(spec.library) != spec.library:
            library = f"./{redact(PureWindowsPath(spec.library).name)}"
            spec = dataclasses.replace(spec, arguments=(library, *spec.arguments[1:]))
        version = evidence.run.environment.targets.get(target)
        name = " ".join(filter(None, (target, version)))
        gpus = benches.gpus_of(evidence.run, self._case)
        major = ((gpus and gpus.driver_version) or "").partition(".")[0]
        errors = error_types(evidence.rule, evidence.expected, evidence.observed)
        return Program(
            title=redact(f"{name} on {self._cell.vendor} breaks a rule: {evidence.rule}."),
            rule=redact(evidence.rule),
            steps=record.rewrite(steps, self._with_rule_redacted),
            kind=self._kind,
            vendor=self._cell.vendor,
            devices=self._cell.devices,
            spec=spec,
            error_types=tuple(map(redact, errors)),
            hip_major=int(major) if major.isdecimal() else 7,
        )

    def _with_rule_redacted(self, step: Step) -> list[Step]:
        if step["do"] != "expect":
            return [step]
        return [step | {"args": step["args"] | {"rule": self._redact(step["args"]["rule"])}}]

    def _source(self, program: Program) -> Proof:
        try:
            return write_script(program)
        except (KeyError, TypeError, ValueError) as error:  # steps that no replay has vouched for
            raise InexpressibleError(f"a step has the wrong arguments ({error!r})") from error

    def _script_environment(self, bench: Bench) -> dict[str, str]:
        environment = dict(bench.environment)
        if library := self._spec.library:
            environment[LIBRARY_VARIABLE] = library
        if bench.library_path and self._evidence.hip_runtime:
            environment["HIP_LIBRARY"] = bench.library_path
        elif bench.library_path and not self._case.virtual:
            environment.setdefault("HIP_LIBRARY", bench.library_path)
        return environment


def _ending(trial: Trial) -> str:
    if trial.outcome == "failed":
        return f"break another rule first ({trial.rule})"
    return "pass" if trial.outcome == "passed" else f"do not run to the end ({trial.observed})"
