"""Gets a result for every case of a group, starting as many processes as that takes."""

import dataclasses
import difflib
import os
import threading
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from vramlab.axes import Cell
from vramlab.errors import UsageError
from vramlab.results.model import SHUT_DOWN, START_UP, Case, Explanation, Gpus, Shard
from vramlab.results.store import LOG_HEADING, RunWriter, log_path
from vramlab.runner.cases import case_id, names_test
from vramlab.runner.execute import confirmation
from vramlab.runner.execute.leases import StoppedError
from vramlab.runner.execute.options import RunOptions, rerun_command
from vramlab.runner.execute.worker_process import Death, Start, WorkerProcess, pytest_arguments
from vramlab.runner.plan.known_failures import KnownFailures
from vramlab.runner.plan.planning import Placement, RunPlan
from vramlab.runner.worker.assignment import Assignment, Event, Worker
from vramlab.targets.spec import is_in_factory

# A target that dies while it starts would otherwise cost every case a process and a time limit.
MAX_SET_UP_DEATHS = 3
_UNEXPECTED_PASS = "passed although it is a known failure; narrow or remove that entry"


@dataclass
class RunState:
    """What the groups of one run share."""

    plan: RunPlan
    options: RunOptions
    writer: RunWriter
    known_failures: KnownFailures
    stop: threading.Event
    kinds: dict[str, str] = field(default_factory=dict)
    tests: set[str] = field(default_factory=set)
    shares: dict[str, int] = field(default_factory=dict)
    """How many cases of each collected group fall to this shard."""


class Supervisor:
    """Runs one group, or lists the cases of any number of refused ones."""

    def __init__(
        self,
        state: RunState,
        placements: list[Placement],
        worker: Worker,
        start: Start,
        lanes: int = 1,
        leased: Gpus | None = None,
    ) -> None:
        self._state = state
        self._placements = {placement.group.id: placement for placement in placements}
        self._first = placements[0]
        self._start = start
        self._lanes = lanes
        self._leased = leased
        self._assignment = self._first_assignment(worker)
        self._log = log_path(state.writer.folder, self._first.group.id)
        self._cases: dict[str, Event] = {}
        self._pending: dict[str, Event] | None = None
        self._uncollectable: list[str] = []
        self._set_up_deaths = 0
        self._failed_outside_cases: set[str] = set()
        self._is_incomplete = False
        # Of the latest process: its cases in order, its unconfirmed failures, and its -x.
        self._order: list[str] = []
        self._suspects: dict[str, Event] = {}
        self._is_halting = False

    def _first_assignment(self, worker: Worker) -> Assignment:
        state, shard = self._state, self._state.options.shard
        groups = [placement.group for placement in self._placements.values()]
        if self._first.refusal:
            # Only a process with GPUs can learn a factory's kind, and most targets are allocators.
            kinds = {g.target: g.kind or state.kinds.get(g.target, "allocator") for g in groups}
            groups = [dataclasses.replace(group, kind=kinds[group.target]) for group in groups]
        return Assignment(
            tuple(groups),
            worker,
            state.plan.matrix.time_limit,
            state.plan.matrix.start_up_limit,
            test_globs=state.options.test_globs,
            list_only=self._first.refusal is not None,
            names_every_test=not state.tests,
            shard_count=shard.count,
            shard_starts={group.id: _shard_start(group.id, shard) for group in groups},
            parent_pid=os.getpid(),
        )

    def run(self) -> None:
        self._log.write_text(f"{LOG_HEADING} of {' '.join(self._placements)}\n", encoding="utf-8")
        while self._pending is None or self._pending:
            before = self._progress()
            self._run_pending()
            if self._progress() == before:
                self._state.writer.note(f"{self._first.group.id} gave no results; see {self._log}")
                return
        # For want of a package or a process, what did run is not enough to make the run green.
        for group_id in () if self._is_incomplete else self._placements:
            self._state.writer.finished(group_id)

    def _progress(self) -> tuple[int | None, int]:
        return None if self._pending is None else len(self._pending), len(self._uncollectable)

    def _run_pending(self) -> None:
        cases, self._order = None, []
        if self._pending is not None:
            together = [i for i, case in self._pending.items() if not case["alone"]]
            cases = together or [*self._pending][:1]
        try:
            self._on_deaths(self._run_process(cases, self._on_event, self._lanes))
            self._confirm_suspects()
        finally:
            for identifier, result in self._suspects.items():
                self._finish(identifier, **confirmation.unconfirmed(result, "was not run again"))
        if self._is_halting:
            self._state.stop.set()
            raise StoppedError

    def _run_process(
        self, case_ids: Sequence[str] | None, on_event: Callable[[Event], None], lanes: int
    ) -> list[Death]:
        options = self._state.options
        assignment = dataclasses.replace(self._assignment, lanes=lanes)
        suite = options.suite.resolve()
        paths = [suite]
        if case_ids is not None:
            assignment = dataclasses.replace(assignment, case_ids=list(case_ids))
            files = (self._cases[each]["test"].partition("::")[0] for each in case_ids)
            paths = [suite / file for file in dict.fromkeys(files)]
        arguments = [*pytest_arguments(suite), *map(str, paths)]
        arguments += [f"--ignore={suite / path}" for path in self._uncollectable]
        self._process = WorkerProcess(self._log, self._state.stop, on_event)
        return self._process.run(assignment, [*arguments, *options.for_pytest()], self._start)

    def _confirm_suspects(self) -> None:
        verdicts = confirmation.confirm(dict(self._suspects), self._order, self._run_again)
        for identifier, result in verdicts:
            if result != self._suspects.pop(identifier):
                self._state.writer.note(f"{identifier}: {result['message']}")
            self._finish(identifier, **result)

    def _run_again(self, case_ids: Sequence[str]) -> dict[str, Event]:
        events: list[Event] = []
        deaths = self._run_process(case_ids, events.append, 1)
        died = {d.stage["id"]: {"outcome": "failed"} for d in deaths if d.stage["stage"] == "case"}
        return died | {event["id"]: event for event in events if event["event"] == "result"}

    def _on_event(self, event: Event) -> None:
        kind = event.pop("event")
        if kind == "result":
            self._on_result(event.pop("id"), event)
        elif kind == "collected" and self._pending is None:
            self._on_collected(event)
        elif kind == "uncollectable":
            self._fail_file(event.pop("path"), **event)
        elif kind == "cannot-start":
            self._process.dismiss()
            self._fail_start_up("the target could not be made; see its `start-up` case", **event)
        elif kind == "cannot-be-made":
            self._process.dismiss()
            if self._pending is None:
                cell = self._first.group.environment
                self._record(self._first, START_UP, cell, is_test=False, **event)
            self._give_up(event["message"], details=event["details"])
        elif kind == "refused":
            raise UsageError(event["message"])
        elif kind == "halt":
            self._state.writer.note(f"pytest ended the run: {event['reason']}")
            self._is_halting = True
            if self._lanes > 1:  # the others would go on
                self._process.dismiss()

    def _on_result(self, identifier: str, result: Event) -> None:
        self._set_up_deaths = 0
        self._order.append(identifier)
        if result["details"].pop("unconfirmed", False) and result["outcome"] == "failed":
            self._suspects[identifier] = result
        else:
            self._finish(identifier, **result)

    def _on_collected(self, event: Event) -> None:
        state = self._state
        state.kinds.update(event["kinds"])
        state.tests.update(event["tests"], (START_UP, SHUT_DOWN))
        for glob in state.options.test_globs if self._assignment.names_every_test else ():
            is_known = any(names_test(glob, test) for test in event["tests"])
            if event["tests"] and not is_known and not self._uncollectable:
                raise UsageError(f"--test: {_unknown_test(glob, event['tests'])}")
        self._cases = {case["id"]: case for case in event["cases"]}
        self._pending = dict(self._cases)
        for group_id in self._placements:
            state.writer.collected(group_id, event["group_case_ids"].get(group_id, []))
            state.shares[group_id] = sum(case["group"] == group_id for case in event["cases"])
        for case in event["cases"]:
            if refusal := self._placements[case["group"]].refusal:
                self._finish(case["id"], outcome=refusal[0], message=refusal[1])

    def _on_deaths(self, deaths: list[Death]) -> None:
        """Lanes share one exit status, so it tells against the likeliest of them."""
        at_work = [death for death in deaths if death.stage["stage"] not in ("idle", "shut-down")]
        for death in at_work or sorted(deaths, key=lambda death: len(death.traceback))[-1:]:
            self._on_death(death)

    def _on_death(self, death: Death) -> None:
        stage = death.stage["stage"]
        result: dict[str, Any] = {
            "message": death.message,
            "traceback": death.traceback,
            "duration_s": death.duration_s,
            "details": {"died": True},
        }
        if stage == "case":
            self._finish(death.stage["id"], outcome="failed", **result)
            was_set_up = death.stage.get("set_up") and not is_in_factory(death.traceback)
            self._set_up_deaths = 0 if was_set_up else self._set_up_deaths + 1
            if self._set_up_deaths >= MAX_SET_UP_DEATHS:
                self._give_up(f"{MAX_SET_UP_DEATHS} cases in a row died while being set up")
        elif stage == "launch":
            reason = f"before any of the target's code had run, pytest {death.message}"
            self._is_incomplete = True
            self._state.writer.note(reason)
            self._give_up(reason)
        elif stage == "collection" and self._pending is None:
            self._fail_file(death.stage["path"], **result)
        elif stage in ("start-up", "collection"):
            self._fail_start_up("the process could not be started again", **result)
        else:
            self._fail_without_case(SHUT_DOWN, **result)

    def _fail_start_up(self, consequence: str, **result: Any) -> None:
        if self._pending is None or self._pending:
            self._fail_without_case(START_UP, **result)
            self._give_up(consequence)

    def _give_up(self, reason: str, **result: Any) -> None:
        self._pending = self._pending or {}
        for identifier in [each for each in self._pending if each not in self._suspects]:
            self._finish(identifier, outcome="not-run", message=reason, **result)

    def _fail_file(self, path: str, **result: Any) -> None:
        if path not in self._uncollectable:
            self._uncollectable.append(path)
            self._fail_without_case(path, **result)

    def _fail_without_case(self, name: str, **result: Any) -> None:
        if name not in self._failed_outside_cases:
            self._failed_outside_cases.add(name)
            cell = self._first.group.environment
            self._record(self._first, name, cell, is_test=False, outcome="failed", **result)

    def _finish(self, identifier: str, **result: Any) -> None:
        if self._pending and (case := self._pending.pop(identifier, None)):
            placement, cell = self._placements[case["group"]], Cell.from_axes(case["cell"])
            self._record(placement, case["test"], cell, is_test=True, rule=case["rule"], **result)

    def _record(
        self, placement: Placement, test: str, cell: Cell, *, is_test: bool, **result: Any
    ) -> None:
        state, target = self._state, placement.group.target
        case = Case(
            id=case_id(test, target, cell),
            test=test,
            target=target,
            virtual=placement.virtual,
            cell=cell.axes(),
            group=placement.group.id,
            hip_runtime=placement.real_hip.name if placement.real_hip else "",
            rerun=rerun_command(
                state.plan.request.matrix, state.options, placement, cell, test if is_test else None
            ),
            **result,
        )
        if case.outcome in ("passed", "failed"):
            failure = case.message if case.outcome == "failed" else None
            judge = partial(
                state.known_failures.judge, found=self._leased, real_hip=placement.real_hip
            )
            if entry := judge(target, test, cell, virtual=case.virtual, failure=failure):
                case.known_failure = Explanation(reason=entry.reason, link=entry.link)
                case.outcome = "unexpected-pass" if failure is None else "known-failure"
                case.message = _UNEXPECTED_PASS if failure is None else failure
        if case.lacks_dependency:
            self._is_incomplete = True
            state.writer.note(f"{target} {case.message}")
        state.writer.case(case)


def _unknown_test(glob: str, tests: list[str]) -> str:
    names = tests if "::" in glob else [test.partition("::")[2] for test in tests]
    nearest = difflib.get_close_matches(glob, names, n=1, cutoff=0)
    return f"no test is named {glob!r}; did you mean {nearest[0]!r}?"


def _shard_start(group_id: str, shard: Shard) -> int:
    """Spreads the groups' remainders. It must not depend on what else this machine has planned."""
    return (zlib.crc32(group_id.encode()) + shard.index) % shard.count
