"""Running a pack's programs as its reader will, before anything is claimed of them."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from vramlab.repro.evidence import ADAPTER_FOLDER, Evidence, Proof
from vramlab.repro.failures import broken_rule
from vramlab.repro.pack import commands
from vramlab.repro.record import Step, error_type
from vramlab.repro.trial.bench import Bench, Exit, run_program
from vramlab.repro.write.c_source import build_command
from vramlab.repro.write.script import Program
from vramlab.results.model import Case
from vramlab.results.store import RESULTS, load_run

CONTROL_FAILED = "its control did not pass"

_RUNS = 5
_LEAST_RUNS = 2
_MOST_RUNS = 20
_ENOUGH_S = 3.0
_MOST_S = 40.0
_CONTROL_RUNS = 2
_MORE_CONTROL_RUNS = 6
_RERUN_LIMIT_S = 900.0


def prove_script(
    source: Proof,
    program: Program,
    environment: Mapping[str, str],
    limit_s: float,
    packed: Evidence | None,
) -> None:
    """With `packed`, in a folder that has its copy of the adapter, and away from the original."""
    with tempfile.TemporaryDirectory(prefix="vramlab-", ignore_cleanup_errors=True) as folder:
        path, copies = Path(folder, "repro.py"), Path(folder, ADAPTER_FOLDER)
        path.write_text(source.text, encoding="utf-8")
        if packed:
            for name, text in packed.adapter.items():
                (copies / name).parent.mkdir(parents=True, exist_ok=True)
                (copies / name).write_text(text, encoding="utf-8")
            search_path = _search_path(environment, packed.adapter_roots, copies)
            environment = {**environment, "PYTHONPATH": os.pathsep.join(search_path)}
        command = [sys.executable, str(path)]
        _prove(source, program, command, environment, limit_s, folder if packed else None)
        source.output = source.output.replace(folder + os.sep, "")


def _search_path(environment: Mapping[str, str], roots: set[Path], copies: Path) -> Iterator[str]:
    for entry in filter(None, environment.get("PYTHONPATH", "").split(os.pathsep)):
        folder = Path(entry).resolve()
        if folder not in roots:
            yield str(folder)
        elif any(folder.glob("*.dist-info")):  # its packages are needed, so it is only overlaid
            yield from (str(copies), str(folder))


def prove_c_file(source: Proof, program: Program, bench: Bench, limit_s: float) -> None:
    with tempfile.TemporaryDirectory(prefix="vramlab-", ignore_cleanup_errors=True) as folder:
        path, binary = Path(folder, "repro.c"), Path(folder, "repro.exe")
        path.write_text(source.text, encoding="utf-8")
        command = build_command(program.vendor, path, binary, bench.library_path)
        if command is None:
            source.not_run_because = "no compiler with the vendor's headers was found"
        elif (build := run_program(command, _for_linking(bench), limit_s)).status != 0:
            source.not_run_because, source.output = "it did not compile here", build.output
        else:
            _prove(source, program, [str(binary)], bench.environment, limit_s)


def _for_linking(bench: Bench) -> dict[str, str]:
    """The linker looks along the loader's path for what a library needs."""
    search_path = {k: v for k, v in bench.environment.items() if k == "LD_LIBRARY_PATH"}
    return os.environ | search_path


def _prove(
    source: Proof,
    program: Program,
    command: Sequence[str],
    environment: Mapping[str, str],
    limit_s: float,
    folder: str | None = None,
) -> None:
    """Fill in how often the program fails. If its control does not pass, no run counts."""

    def control_passes(runs: int) -> bool:
        for _ in range(runs if program.control else 0):
            control = run_program([*command, "--control"], environment, limit_s, folder=folder)
            if control.status != 0:
                source.not_run_because, source.control_output = CONTROL_FAILED, None
                return False
            source.control_output = control.output
        return True

    def attempt() -> tuple[bool, str]:
        ending = run_program(command, environment, limit_s, folder=folder)
        failed = ending.status == 1 and f"FAILED: {program.rule}: " in ending.output
        return failed, _transcript(ending)

    if control_passes(_CONTROL_RUNS):
        _repeat(source, attempt, most_runs=_MOST_RUNS)
    # Where the failure comes by chance, so may the control's passes.
    if 0 < source.failures < source.runs and not control_passes(_MORE_CONTROL_RUNS):
        source.runs, source.failures, source.output = 0, 0, ""


def prove_by_rerun(evidence: Evidence, permissions: list[str]) -> Proof:
    source, wanted = Proof(""), _signature(evidence.case)
    with tempfile.TemporaryDirectory(prefix="vramlab-", ignore_cleanup_errors=True) as folder:

        def attempt() -> tuple[bool, str] | None:
            ending = _rerun(evidence, Path(folder), permissions, [])
            if ending.status not in (0, 1) or not Path(folder, "run", RESULTS).exists():
                source.not_run_because = ending.output.strip().rpartition("\n")[2]
                return None
            failed = (
                case for case in load_run(Path(folder, "run")).cases if case.outcome == "failed"
            )
            return wanted in map(_signature, failed), _transcript(ending)

        _repeat(source, attempt, most_runs=_RUNS, runs=_LEAST_RUNS)
    return source


def _signature(case: Case) -> tuple[str, str]:
    """A step that must succeed is failed by any exception, so the type belongs to the failure."""
    raised = case.details.get("expected") == "no error"
    observed = str(case.details.get("observed")) if raised else ""
    return broken_rule(case).partition(":")[0], error_type(observed)


def recover_steps(evidence: Evidence, permissions: list[str]) -> tuple[str, list[Step]]:
    """The kind and the steps of a case whose process died. Empty if it now survives."""
    from vramlab.repro.prove import journal  # it imports pytest

    with tempfile.TemporaryDirectory(prefix="vramlab-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "steps.jsonl")
        path.touch()
        plugin, variables = ["--", f"-p{journal.__name__}"], {journal.FILE_VARIABLE: str(path)}
        ending = _rerun(evidence, Path(folder), permissions, plugin, variables)
        return journal.read_journal(path) if ending.status == 1 else ("", [])


def _rerun(
    evidence: Evidence,
    folder: Path,
    permissions: list[str],
    last_words: list[str],
    variables: dict[str, str] | None = None,
) -> Exit:
    """The words are built afresh from the case, since a stored command could be anything."""
    profile = folder / commands.MACHINE_FILE
    profile.write_text(commands.machine_profile(evidence) or "", encoding="utf-8")
    program = [sys.executable, "-P", "-m", "vramlab"]
    words = commands.rerun_words(evidence, str(profile), program, is_for_here=True)
    words += ["--out", str(folder / "run"), "-n", "1", *permissions]
    limit_s = _RERUN_LIMIT_S + evidence.case.duration_s
    return run_program([*words, *last_words], os.environ | (variables or {}), limit_s)


def _repeat(
    source: Proof,
    attempt: Callable[[], tuple[bool, str] | None],
    *,
    most_runs: int,
    runs: int = _RUNS,
) -> None:
    """A few runs give the rate. A failure that has not come yet gets more."""
    started_s = time.monotonic()
    while source.runs < most_runs and (result := attempt()):
        failed, output = result
        source.output = output if not source.failures else source.output
        source.runs, source.failures = source.runs + 1, source.failures + failed
        elapsed_s = time.monotonic() - started_s
        is_enough = source.runs >= runs or (source.runs >= _LEAST_RUNS and elapsed_s > _ENOUGH_S)
        if (source.failures and is_enough) or elapsed_s > _MOST_S:
            return


def _transcript(ending: Exit) -> str:
    status = "none: it had to be ended" if ending.status is None else ending.status
    return f"{ending.output.rstrip()}\n[exit status {status}]\n".lstrip("\n")
