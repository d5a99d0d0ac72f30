"""Gets a result for every case of a group, starting as many processes as that takes."""

import dataclasses
import difflib
import os
import threading
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from vramlab.axes import Cell
from vramlab.errors import UsageError
from vramlab.results.model import Case, Explanation, Shard
from vramlab.results.store import LOG_HEADING, RunWriter, log_path
from vramlab.runner.cases import case_id, names_test
from vramlab.runner.execute.options import RunOptions, rerun_command
from vramlab.runner.execute.worker_process import Death, WorkerProcess, pytest_command
from vramlab.runner.plan.known_failures import KnownFailures
from vramlab.runner.plan.planning import Placement, RunPlan
from vramlab.runner.worker.assignment import Assignment, Event, Worker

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
        environment: Mapping[str, str],
        xdist_workers: int = 1,
    ) -> None:
        self._state = state
        self._placements = {placement.group.id: placement for placement in placements}
        self._first = placements[0]
        self._environment = environment
        self._xdist_workers = xdist_workers
        self._assignment = self._first_assignment(worker)
        self._log = log_path(state.writer.folder, self._first.group.id)
        self._pending: dict[str, Event] | None = None
        self._uncollectable: list[str] = []
        self._set_up_deaths = 0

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
            shard_count=shard.count,
            shard_starts={group.id: _shard_start(group.id, shard) for group in groups},
            parent_pid=os.getpid(),
        )

    def run(self) -> None:
        self._log.write_text(f"{LOG_HEADING} of {' '.join(self._placements)}\n", encoding="utf-8")
        while self._pending is None or self._pending:
            before = self._progress()
            for death in self._run_process():
                self._on_death(death)
            if self._progress() == before:
                self._state.writer.note(f"{self._first.group.id} gave no results; see {self._log}")
                return
        for group_id in self._placements:
            self._state.writer.finished(group_id)

    def _progress(self) -> tuple[int | None, int]:
        return None if self._pending is None else len(self._pending), len(self._uncollectable)

    def _run_process(self) -> list[Death]:
        options, assignment = self._state.options, self._assignment
        suite = options.suite.resolve()
        paths, shared_process = [suite], True
        if self._pending is not None:
            together = [case for case in self._pending.values() if not case["alone"]]
            cases, shared_process = together or [*self._pending.values()][:1], bool(together)
            assignment = dataclasses.replace(assignment, case_ids=[case["id"] for case in cases])
            paths = [*dict.fromkeys(suite / case["test"].partition("::")[0] for case in cases)]
        command = [*pytest_command(suite), *map(str, paths)]
        command += [f"--ignore={suite / path}" for path in self._uncollectable]
        if self._xdist_workers > 1 and shared_process:
            command += ["-pxdist.plugin", f"-n{self._xdist_workers}", "--max-worker-restart=0"]
        command += options.for_pytest()
        process = WorkerProcess(self._log, self._state.stop, self._on_event)
        return process.run(assignment, command, self._environment)

    def _on_event(self, event: Event) -> None:
        kind = event.pop("event")
        if kind == "result":
            self._set_up_deaths = 0
            self._finish(event.pop("id"), **event)
        elif kind == "collected" and self._pending is None:
            self._on_collected(event)
        elif kind == "uncollectable":
            self._fail_file(event.pop("path"), **event)
        elif kind == "cannot-start":
            self._fail_start_up(**event)
        elif kind == "refused":
            raise UsageError(event["message"])
        elif kind == "halt":
            self._state.writer.note(f"pytest ended the run: {event['reason']}")
            self._state.stop.set()

    def _on_collected(self, event: Event) -> None:
        state = self._state
        state.kinds.update(event["kinds"])
        state.tests.update(event["tests"])
        for glob in state.options.test_globs:
            is_known = any(names_test(glob, test) for test in event["tests"])
            if event["tests"] and not is_known and not self._uncollectable:
                raise UsageError(f"--test: {_unknown_test(glob, event['tests'])}")
        self._pending = {case["id"]: case for case in event["cases"]}
        for group_id in self._placements:
            state.writer.collected(group_id, event["group_case_ids"].get(group_id, []))
            state.shares[group_id] = sum(case["group"] == group_id for case in event["cases"])
        for case in event["cases"]:
            if refusal := self._placements[case["group"]].refusal:
                self._finish(case["id"], outcome=refusal[0], message=refusal[1])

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
            self._set_up_deaths = 0 if death.stage.get("set_up") else self._set_up_deaths + 1
            if self._set_up_deaths >= MAX_SET_UP_DEATHS:
                self._give_up(f"{MAX_SET_UP_DEATHS} cases in a row died while being set up")
        elif stage == "collection" and self._pending is None:
            self._fail_file(death.stage["path"], **result)
        elif stage in ("start-up", "collection"):
            self._fail_start_up(**result)
        else:
            self._state.writer.note(f"outside any case, {self._first.group.id} {death.message}")

    def _fail_start_up(self, **result: Any) -> None:
        if self._pending is None or self._pending:
            self._fail_without_case("start-up", **result)
            self._give_up("the process could not be started again")

    def _give_up(self, reason: str) -> None:
        self._pending = self._pending or {}
        for identifier in list(self._pending):
            self._finish(identifier, outcome="not-run", message=reason)

    def _fail_file(self, path: str, **result: Any) -> None:
        if path not in self._uncollectable:
            self._uncollectable.append(path)
            self._fail_without_case(path, **result)

    def _fail_without_case(self, name: str, **result: Any) -> None:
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
            rerun=rerun_command(
                state.plan.request.matrix, state.options, placement, cell, test if is_test else None
            ),
            **result,
        )
        if case.outcome in ("passed", "failed"):
            failure = case.message if case.outcome == "failed" else None
            judge = state.known_failures.judge
            if entry := judge(target, test, cell, virtual=case.virtual, failure=failure):
                case.known_failure = Explanation(reason=entry.reason, link=entry.link)
                case.outcome = "unexpected-pass" if failure is None else "known-failure"
                case.message = _UNEXPECTED_PASS if failure is None else failure
        state.writer.case(case)


def _unknown_test(glob: str, tests: list[str]) -> str:
    names = tests if "::" in glob else [test.partition("::")[2] for test in tests]
    nearest = difflib.get_close_matches(glob, names, n=1, cutoff=0)
    return f"no test is named {glob!r}; did you mean {nearest[0]!r}?"


def _shard_start(group_id: str, shard: Shard) -> int:
    """Spreads the groups' remainders. It must not depend on what else this machine has planned."""
    return (zlib.crc32(group_id.encode()) + shard.index) % shard.count
