"""Many runs as one: each case once for each kind of GPU, and what was planned and never came."""

from collections.abc import Iterable, Iterator, Mapping

from vramlab.axes import AXES, environment_of, spell
from vramlab.results.findings import grouped
from vramlab.results.model import (
    BROKEN,
    SKIPPED,
    WORST_FIRST,
    Case,
    CellValues,
    Disagreement,
    Environment,
    Gap,
    GpuKind,
    Gpus,
    MergedRun,
    Plan,
    PlannedGroup,
    Run,
    SourceRun,
)
from vramlab.results.text import counted

_VALUES_BY_WORD = {spell(value): value for axis in AXES.values() for value in axis.values}
_GroupKey = tuple[str, GpuKind]


def merge(runs: Mapping[str, Run], unreadable: Iterable[str] = ()) -> MergedRun:
    """`runs` are by name. `unreadable` says what was wrong with each run that could not be read."""
    problems = list(unreadable)
    runs = _drop_delegated_cells(runs)
    planned = grouped((g for run in runs.values() for g in run.plan.groups), _key)
    cases, conflicts = _worst_of_each(runs)
    order = {key: place for place, key in enumerate(planned)}
    cases.sort(key=lambda case: (order.get((case.group, case.gpu_kind), len(order)), case.id))
    by_group = grouped(cases, lambda case: (case.group, case.gpu_kind))

    groups: list[PlannedGroup] = []
    missing: list[Gap] = []
    not_run: list[Gap] = []
    for key, copies in planned.items():
        group, own = _united(copies), by_group.get(key, [])
        gaps = [*_missing_cases(group, own), *_uncollected_cells(copies)]
        group.finished = not gaps
        groups.append(group)
        missing += gaps
        not_run += _not_run(group, own)

    # Without a plan, nothing can show that another run made up for what this one lost.
    lost = any(not run.complete and not run.plan.groups for run in runs.values())
    sources = [source for name, run in runs.items() for source in _sources(name, run)]
    made = [run for run in runs.values() if not _is_only_a_plan(run)] or [*runs.values()]
    return MergedRun(
        complete=not (missing or lost or problems),
        seed=made[0].seed,
        started=min(filter(None, (run.started for run in made)), default=""),
        duration_s=round(sum(run.duration_s for run in made), 3),
        notes=[*problems, *_notes(made, sources, conflicts)],
        environment=_united_environment([run.environment for run in made]),
        plan=Plan(matrix=made[0].plan.matrix, depth=made[0].plan.depth, groups=groups),
        cases=cases,
        sources=sources,
        missing=missing,
        not_run=not_run,
        disagreements=_disagreements(cases),
    )


def _key(group: PlannedGroup) -> _GroupKey:
    return group.id, group.gpu_kind


def _is_only_a_plan(run: Run) -> bool:
    return not run.started and not run.cases


def _drop_delegated_cells(runs: Mapping[str, Run]) -> dict[str, Run]:
    """A Linux machine's "not-run" for a Windows cell must not hide a Windows runner's silence."""
    beyond = {
        name: {_key(g) for g in run.plan.groups if _is_beyond(g, run.environment.gpus)}
        for name, run in runs.items()
    }
    within_reach = {
        _key(group)
        for name, run in runs.items()
        for group in run.plan.groups
        if _key(group) not in beyond[name]
    }
    kept = {}
    for name, run in runs.items():
        left = beyond[name] & within_reach
        groups = [group for group in run.plan.groups if _key(group) not in left]
        cases = [
            c for c in run.cases if c.outcome != "not-run" or (c.group, c.gpu_kind) not in left
        ]
        plan = run.plan.model_copy(update={"groups": groups})
        kept[name] = run.model_copy(update={"plan": plan, "cases": cases})
    return kept


def _is_beyond(group: PlannedGroup, machines: list[Gpus]) -> bool:
    cell = group.cells[0] if group.cells else {}
    own = [g for g in machines if (g.vendor, g.gpu_kind) == (cell.get("vendor"), group.gpu_kind)]
    devices = cell.get("devices", 1)
    if "machine" in cell or not own or not isinstance(devices, int):
        return False
    platform = cell.get("platform")
    return not any(g.platform == platform and devices <= len(g.testable_cards) for g in own)


def _worst_of_each(runs: Mapping[str, Run]) -> tuple[list[Case], int]:
    """The cases, and how many of them had different outcomes on the same kind of GPU."""
    named = (
        case.model_copy(update={"source": case.source or name})
        for name, run in runs.items()
        for case in run.cases
    )
    repeats = grouped(named, lambda case: (case.id, case.gpu_kind)).values()
    conflicts = sum(len({c.outcome for c in same} - {*SKIPPED}) > 1 for same in repeats)
    return [min(same, key=lambda c: WORST_FIRST.index(c.outcome)) for same in repeats], conflicts


def _united(copies: list[PlannedGroup]) -> PlannedGroup:
    cells = {_cell_key(cell): cell for copy in copies for cell in copy.cells}
    lists = [copy.case_ids for copy in copies if copy.case_ids is not None]
    case_ids = sorted({case_id for ids in lists for case_id in ids}) if lists else None
    return copies[0].model_copy(update={"cells": [*cells.values()], "case_ids": case_ids})


def _cell_key(cell: CellValues) -> frozenset[tuple[str, bool | int | str]]:
    return frozenset(cell.items())


def _missing_cases(group: PlannedGroup, cases: list[Case]) -> Iterator[Gap]:
    present = {case.id for case in cases if not case.lacks_dependency}
    absent = (case_id for case_id in group.case_ids or [] if case_id not in present)
    # A case's id is its test, its group's id, and then the other axes that the test uses.
    for settings, ids in grouped(absent, lambda i: i.rpartition(f"@{group.id}")[2]).items():
        cell = environment_of(group.cells[0]) if group.cells else {}
        for axis, _, word in (setting.partition("=") for setting in settings.split(",")[1:]):
            cell[axis] = _VALUES_BY_WORD.get(word, word)
        yield _gap(group, cell, ids)


def _uncollected_cells(copies: list[PlannedGroup]) -> Iterator[Gap]:
    group = _united(copies)
    # A group that finished without collecting has a failed case that says why.
    reached = {
        _cell_key(c) for g in copies if g.case_ids is not None or g.finished for c in g.cells
    }
    cells = [cell for cell in group.cells if _cell_key(cell) not in reached]
    for cell in cells if reached else map(environment_of, cells[:1]):
        yield _gap(group, cell, None)


def _not_run(group: PlannedGroup, cases: list[Case]) -> Iterator[Gap]:
    if cases and all(case.outcome == "not-run" for case in cases):
        case_ids = [case.id for case in cases]
        yield _gap(group, environment_of(cases[0].cell), case_ids, cases[0].message)


def _gap(group: PlannedGroup, cell: CellValues, ids: list[str] | None, reason: str = "") -> Gap:
    where = group.model_dump(include={"target", "virtual", "hip_runtime"})
    return Gap(**where, cell=cell, case_ids=ids, reason=reason)


def _disagreements(cases: list[Case]) -> list[Disagreement]:
    ran = [case for case in cases if case.outcome not in SKIPPED]
    twins = grouped((case for case in ran if case.virtual), lambda case: case.id)
    return [
        Disagreement(
            id=case.id, virtual=twin.outcome, hardware=case.outcome, hip_runtime=twin.hip_runtime
        )
        for case in ran
        if not case.virtual
        for twin in twins.get(case.id, [])
        if (twin.outcome in BROKEN) != (case.outcome in BROKEN)
    ]


def _sources(name: str, run: Run) -> list[SourceRun]:
    if isinstance(run, MergedRun):
        return run.sources
    if _is_only_a_plan(run):
        return []
    source = SourceRun(
        name=name,
        complete=run.complete,
        shard=run.plan.shard,
        seed=run.seed,
        started=run.started,
        case_count=len(run.cases),
        environment=run.environment,
    )
    return [source]


def target_versions(sources: Iterable[SourceRun], target: str) -> list[str]:
    return sorted({v for source in sources if (v := source.environment.targets.get(target))})


def _notes(runs: list[Run], sources: list[SourceRun], conflicts: int) -> list[str]:
    notes = [note for run in runs for note in run.notes]
    notes += [f"the run {source.name} did not finish" for source in sources if not source.complete]
    if conflicts:
        repeated = counted(conflicts, "case")
        notes.append(f"{repeated} ran more than once with different outcomes; the worst stands")
    if len(seeds := sorted({source.seed for source in sources})) > 1:
        notes.append(f"the runs have different seeds: {', '.join(map(str, seeds))}")
    for target in dict.fromkeys(t for source in sources for t in source.environment.targets):
        if len(versions := target_versions(sources, target)) > 1:
            notes.append(f"the runs have different versions of {target}: {', '.join(versions)}")
    return list(dict.fromkeys(notes))


def _united_environment(environments: list[Environment]) -> Environment:
    """Where they differ the first stands, and each source keeps its own."""
    united = environments[0].model_copy(deep=True)
    for other in environments[1:]:
        united.packages = other.packages | united.packages
        united.targets = other.targets | united.targets
        united.machines = other.machines | united.machines
        united.gpus += [gpus for gpus in other.gpus if gpus not in united.gpus]
    return united
