"""Runs a survey's parts as child processes, so that nothing which hangs can outlast its time."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vramlab.errors import UsageError
from vramlab.results.model import Case, Environment, Run
from vramlab.results.store import load_run
from vramlab.runner.cases import case_id, group_id
from vramlab.runner.execute.processes import describe_status, process_tree
from vramlab.runner.plan.settings import parse_settings
from vramlab.survey.stages import Stage

# In place of a test, for a group that was stopped before its tests were known.
EVERY_TEST = "every-test"
OUT_OF_TIME = "the survey's time ran out"
INTERRUPTED = "the survey was interrupted"
_POLL_S = 0.1
_GRACE_S = 5.0


@dataclass(frozen=True)
class Bench:
    folder: Path
    deadline_s: float
    """On the monotonic clock. A child may take a few seconds more to end."""
    stop: threading.Event = field(default_factory=threading.Event)
    variables: Mapping[str, str] = field(default_factory=lambda: os.environ)

    def why_stopped(self) -> str | None:
        if self.stop.is_set():
            return INTERRUPTED
        return OUT_OF_TIME if time.monotonic() >= self.deadline_s else None

    def command(self, *words: str) -> tuple[str, str]:
        """What the command printed, and why it ended."""
        if reason := self.why_stopped():
            return "", reason
        child = [sys.executable, "-P", "-m", "vramlab.survey.child", str(os.getpid()), *words]
        variables = {**self.variables, "PYTHONIOENCODING": "utf-8:backslashreplace"}
        with tempfile.TemporaryFile(dir=self.folder) as log:
            with process_tree(child, variables, log) as process:
                while not _ends_within(process, _POLL_S) and not (reason := self.why_stopped()):
                    pass
                if reason:
                    process.terminate()
                    _ends_within(process, _GRACE_S)
            log.seek(0)
            output = log.read().decode(errors="replace").strip()
        last_line = output.rpartition("\n")[2]
        return output, reason or f"ended with {describe_status(process.returncode)}: {last_line}"

    def look(self, vendors: Iterable[str]) -> Environment | str:
        """The machine, or why it could not be described."""
        path = Path(tempfile.mkdtemp(dir=self.folder), "environment.json")
        _, ending = self.command("look", str(path), *vendors)
        return Environment.model_validate_json(path.read_bytes()) if path.exists() else ending

    def run(self, stage: Stage, flags: Sequence[str]) -> Run:
        """Whatever becomes of the stage, all that it planned has a case."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        matrix, out = folder / "survey.yaml", folder / "results"
        matrix.write_text(json.dumps(stage.matrix()), encoding="utf-8")
        words = ["--hardware", "--matrix", str(matrix), "--out", str(out), *stage.arguments()]
        _, ending = self.command("run", *words, *flags)
        run = not_started()
        with contextlib.suppress(UsageError):  # it stored nothing, and `ending` says why
            run = load_run(out)
        run.notes = [note for note in run.notes if note != "stopped by SIGTERM"]  # sent from here
        run.cases += list(not_reached(stage, run, ending))
        return run


def not_started() -> Run:
    return Run(complete=False, cases=[])


def not_reached(stage: Stage, run: Run, reason: str) -> Iterator[Case]:
    """A `not-run` case for all that the stage planned and `run` has no result of."""
    done = {case.id for case in run.cases}
    collected = {g.id: g.case_ids for g in run.plan.groups if g.case_ids is not None}
    for target, cell in itertools.product(stage.targets, stage.environments):
        planned = collected.get(group_id(target, cell), [case_id(EVERY_TEST, target, cell)])
        for identifier in (each for each in planned if each not in done):
            test, _, place = identifier.rpartition("@")
            named = parse_settings("--only", place.split(",")[1:])
            yield Case(
                id=identifier,
                test=test,
                target=target,
                virtual=stage.gpus.virtual,
                hip_runtime=stage.gpus.gpu_kind[1],
                outcome="not-run",
                cell={axis: values[0] for axis, values in named.items()},
                message=reason,
            )


def _ends_within(process: subprocess.Popen[bytes], limit_s: float) -> bool:
    try:
        process.wait(limit_s)
    except subprocess.TimeoutExpired:
        return False
    return True
