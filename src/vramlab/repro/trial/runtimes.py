"""Finding again the real HIP runtime that a failure was seen on."""

from collections.abc import Iterable

from vramlab.errors import CannotRunError, UsageError
from vramlab.repro.trial.bench import gpus_of, machine_of
from vramlab.results.model import Case, Run
from vramlab.virtual.launch import HipRuntime
from vramlab.virtual.real_hip.opening import open_runtime


def narrowed_to(word: str, run: Run) -> tuple[Run, dict[str, HipRuntime]]:
    """The run with only the cases of that build, or else of its version; and as for `reopen`."""
    recorded = [gpus.hip_runtime for gpus in run.environment.gpus if gpus.hip_runtime]
    if not recorded:
        raise UsageError("this run did not use a real HIP runtime")
    runtime = open_runtime(word)
    alike = [each for each in recorded if each.version == runtime.version]
    names = {each.name for each in [e for e in alike if e.build == runtime.build] or alike}
    if not names:
        versions = " and ".join(sorted({each.version for each in recorded}))
        raise UsageError(f"that is HIP {runtime.version}, and the run used {versions}")
    cases = [case for case in run.cases if case.hip_runtime in names]
    return run.model_copy(update={"cases": cases}), dict.fromkeys(names, runtime)


def reopen(run: Run, cases: Iterable[Case]) -> dict[str, HipRuntime]:
    """Each case's runtime by its name, from where the run had it."""
    one_of_each = {case.hip_runtime: case for case in cases if case.hip_runtime}
    return {name: _reopen(run, case) for name, case in one_of_each.items()}


def _reopen(run: Run, case: Case) -> HipRuntime:
    gpus = gpus_of(run, case)
    if gpus is None or gpus.hip_runtime is None:
        raise UsageError(f"the run does not describe its HIP runtime {case.hip_runtime}")
    recorded = gpus.hip_runtime
    problem = f"the run used HIP {recorded.version}; give a copy of it with --hip-runtime"
    machine = machine_of(run, case)
    try:
        runtime = open_runtime(recorded.path, [machine] if machine else [])
    except UsageError as error:
        raise CannotRunError(f"{error}; {problem}") from None
    if runtime.build != recorded.build:
        raise CannotRunError(f"{recorded.path} has changed since {problem}")
    return runtime
