"""A survey from start to end. After each stage its file holds all that is known so far."""

import dataclasses
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from vramlab.errors import CannotRunError
from vramlab.gpu.libraries import NOT_FOUND
from vramlab.results.model import BROKEN, SKIPPED, Case, Environment, Run
from vramlab.results.store import write_whole, writing_to
from vramlab.results.terminal import outcome_counts
from vramlab.runner.execute.session import stopping_on_signals
from vramlab.survey.bench import Bench, not_reached, not_started
from vramlab.survey.sharing import shareable
from vramlab.survey.stages import Stage, stages_for
from vramlab.virtual import launch

# Of the time limit: for starting Python, for ending a stage that hangs, and for writing the file.
RESERVE_S = 20.0
_DOCTOR_LIMIT_S = 60.0
_NOT_YET = "the survey ended before it came to this"


@dataclass(frozen=True)
class Ending:
    run: Run
    signal_number: int | None
    unfinished: list[str]
    """What was not optional, and is incomplete."""


def take_survey(
    out: Path,
    vendors: Sequence[str],
    flags: Sequence[str],
    limit_s: float,
    say: Callable[[str], None],
) -> Ending:
    """`flags` are passed on to `vramlab run`."""
    stop = threading.Event()
    with (
        tempfile.TemporaryDirectory(prefix="vramlab-", ignore_cleanup_errors=True) as folder,
        stopping_on_signals(stop) as signals,
    ):
        bench = Bench(Path(folder), time.monotonic() + limit_s - RESERVE_S, stop)
        sheet = _Sheet(out)
        found = bench.look(vendors)
        if isinstance(found, str):
            sheet.notes.append(f"no GPU was found: {found}")
        elif all((gpus.unavailable or "").endswith(NOT_FOUND) for gpus in found.gpus):
            reasons = "; ".join(f"{gpus.vendor}: {gpus.unavailable}" for gpus in found.gpus)
            raise CannotRunError(f"no GPU was found ({reasons}); `vramlab exec` can rehearse one")
        else:
            sheet.environment = found
            sheet.stages = stages_for([gpus for gpus in found.gpus if gpus.cards])
            if not sheet.stages:
                sheet.notes += [f"no GPU from {g.vendor}: {g.unavailable}" for g in found.gpus]
        sheet.write()
        deadline_s = min(bench.deadline_s, time.monotonic() + _DOCTOR_LIMIT_S)
        sheet.doctor, ending = dataclasses.replace(bench, deadline_s=deadline_s).command("doctor")
        sheet.notes += [] if sheet.doctor else [f"doctor gave no answer: {ending}"]
        say(f"{sheet.doctor}\n")
        for stage in sheet.stages:
            sheet.runs.append(run := bench.run(stage, flags))
            sheet.write()
            say(f"{stage.gpus.vendor}, {stage.title}: {outcome_counts(run.cases).plain}")
        sheet.notes += filter(None, [None if sheet.is_complete else bench.why_stopped()])
        whole = sheet.write()
    pairs = zip(sheet.stages, sheet.runs, strict=True)
    unfinished = [stage.title for stage, run in pairs if not (run.complete or stage.optional)]
    return Ending(whole, next(iter(signals), None), unfinished)


class _Sheet:
    def __init__(self, out: Path) -> None:
        with writing_to(out.parent, [out.name]):  # refuses a bad place before any work is done
            self._out = out
        self._started, self._started_s = datetime.now(UTC), time.monotonic()
        self.environment = Environment()
        self.doctor = ""
        self.notes: list[str] = []
        self.stages: list[Stage] = []
        self.runs: list[Run] = []

    @property
    def is_complete(self) -> bool:
        return 0 < len(self.stages) == sum(run.complete for run in self.runs)

    def write(self) -> Run:
        cases = [case for run in self.runs for case in run.cases]
        for stage in self.stages[len(self.runs) :]:
            cases += not_reached(stage, not_started(), _NOT_YET)
        environment = self.environment.model_copy(deep=True)
        for run in self.runs:
            environment.packages |= run.environment.packages
            environment.targets |= run.environment.targets
        whole = Run(
            complete=self.is_complete,
            started=self._started.isoformat(timespec="seconds"),
            duration_s=round(time.monotonic() - self._started_s, 1),
            notes=[*self.notes, *(note for run in self.runs for note in run.notes)],
            environment=environment,
            cases=_each_once(cases),
        )
        survey = shareable(whole, virtual=launch.active() is not None, doctor=self.doctor)
        with writing_to(self._out.parent, [self._out.name]):
            write_whole(self._out, survey.as_text().encode())
        return whole


def _each_once(cases: list[Case]) -> list[Case]:
    """The matrix runs most driver tests again. A failure stands, and otherwise the first answer."""
    ranked = sorted(cases, key=lambda case: (case.outcome not in BROKEN, case.outcome in SKIPPED))
    chosen = {case.id: case for case in reversed(ranked)}
    return [case for case in cases if chosen[case.id] is case]
