"""Multiplies the suite's tests by targets and cells, as their markers ask."""

import functools
import inspect
from collections.abc import Generator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pytest

from vramlab.axes import ATTRIBUTES, TEST_AXES, Cell
from vramlab.errors import unknown_word
from vramlab.runner.cases import Group, case_id, names_test, pytest_id
from vramlab.runner.worker.assignment import Assignment

MARKERS = (
    "allocator: for every allocator target",
    "offloader: for every offloader target",
    "model: for every function that offloads a PyTorch model",
    "targets(*names): only for these targets",
    "offering(*features): only for targets that declare one of these",
    f"axes(*names): multiplied by these of {', '.join(TEST_AXES[:-1])} and {TEST_AXES[-1]}",
    "only(**axes): collected only in cells with this value, or one of these values",
    "depth(name): 'full' is left out of quick matrices; 'soak' runs in soak matrices alone",
    "exact: needs the virtual driver's ledger, race detection or injected failures",
    "fills: fills the card, so a shared card needs --allow-shared",
    "crash_prone: may crash the driver, so a shared card needs --allow-shared",
    "races(briefly=False): needs its gates to hold; with many of them, a target's wait is brief",
    "isolated: gets a process to itself",
    "time_limit(seconds): overrides the matrix's limit for one case",
)
CASE_FIXTURE = "vramlab_case"
_KINDS = ("allocator", "offloader", "model")
_TEST_DEPTHS = {"quick": {"quick"}, "full": {"quick", "full"}, "soak": {"soak"}}


@dataclass
class SuiteCase:
    group: Group
    cell: Cell
    test: str = ""
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return case_id(self.test, self.group.target, self.cell)


CASE = pytest.StashKey[SuiteCase]()


class Collector:
    def __init__(self, assignment: Assignment, suite: Path) -> None:
        self.assignment = assignment
        self.suite = suite
        self.kinds = {group.target: group.kind for group in assignment.groups}
        self.relative = functools.cache(self._relative)
        self._places = functools.cache(self._find_places)
        self.tests: set[str] = set()
        self.group_case_ids: dict[str, list[str]] = {}
        self.shard_items: list[pytest.Item] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, obj: object
    ) -> list[pytest.Item] | None:
        """Spares pytest the making of items that would all be dropped."""
        if self.assignment.names_every_test or not inspect.isfunction(obj):
            return None
        marks = [*getattr(obj, "pytestmark", ()), *collector.iter_markers()]
        is_wanted = any(self._is_for(group, marks) for group in self.assignment.groups)
        return None if is_wanted else []

    # Last, so that the target and cell end the test's name and can be taken off it again.
    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        test = metafunc.definition
        if not test.path.resolve().is_relative_to(self.suite):
            return
        _check_markers(test)
        places = self._places(frozenset(a for mark in test.iter_markers("axes") for a in mark.args))
        # One place that will be dropped still makes the test's name known.
        marks = list(test.iter_markers())
        places = [place for place in places if self._is_for(place[0], marks)] or places[:1]
        if CASE_FIXTURE not in metafunc.fixturenames:
            metafunc.fixturenames.append(CASE_FIXTURE)
        labels = [pytest_id(group.target, cell) for group, cell in places]
        metafunc.parametrize(CASE_FIXTURE, places, ids=labels)

    def _find_places(self, test_axes: frozenset[str]) -> list[tuple[Group, Cell]]:
        return [
            (group, cell)
            for group in self.assignment.groups
            for cell in dict.fromkeys(cell.using(test_axes) for cell in group.cells)
        ]

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        items[:] = [item for item in items if not self._identify(item) or self._applies(item)]
        # pytest applies -k and -m here, and shards divide what is left.
        yield
        for item in items:
            if case := item.stash.get(CASE, None):
                self.group_case_ids.setdefault(case.group.id, []).append(case.id)
        in_shard = self._shard()
        items[:] = [i for i in items if CASE not in i.stash or i.stash[CASE].id in in_shard]
        items.sort(key=needs_own_process)
        self.shard_items = [item for item in items if CASE in item.stash]

    def _shard(self) -> set[str]:
        if self.assignment.case_ids is not None:
            return set(self.assignment.case_ids)
        starts, count = self.assignment.shard_starts, self.assignment.shard_count
        return {
            identifier
            for group, identifiers in self.group_case_ids.items()
            for identifier in sorted(identifiers)[starts.get(group, 0) :: count]
        }

    def _identify(self, item: pytest.Item) -> bool:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if CASE_FIXTURE not in parameters:
            return False
        group, cell = parameters[CASE_FIXTURE]
        name = item.nodeid.partition("::")[2]
        name = name[: name.rindex(pytest_id(group.target, cell))]
        name = name[:-1] if name.endswith("[") else name[:-1] + "]"
        item.stash[CASE] = SuiteCase(group, cell, f"{self.relative(item.path)}::{name}")
        self.tests.add(item.stash[CASE].test)
        return True

    def _relative(self, path: Path) -> str:
        return path.resolve().relative_to(self.suite).as_posix()

    def _applies(self, item: pytest.Item) -> bool:
        case = item.stash[CASE]
        globs = self.assignment.test_globs
        if globs and not any(names_test(glob, case.test) for glob in globs):
            return False
        depth = item.get_closest_marker("depth")
        if (depth.args[0] if depth else "quick") not in _TEST_DEPTHS[self.assignment.worker.depth]:
            return False
        for mark in item.iter_markers("only"):
            for axis, wanted in mark.kwargs.items():
                values = wanted if isinstance(wanted, tuple | list | set | range) else (wanted,)
                if getattr(case.cell, ATTRIBUTES.get(axis, axis)) not in values:
                    return False
        return self._is_for(case.group, list(item.iter_markers()))

    def _is_for(self, group: Group, marks: list[pytest.Mark]) -> bool:
        """Whether these markers choose the group's target."""
        for mark in marks:
            if mark.name == "targets" and not any(fnmatchcase(group.target, n) for n in mark.args):
                return False
            if mark.name == "offering" and not set(mark.args) & set(group.offers):
                return False
        kinds = [mark.name for mark in marks if mark.name in _KINDS]
        return not kinds or self.kinds[group.target] in kinds

    def time_limit_s(self, item: pytest.Item) -> float:
        mark, worker = item.get_closest_marker("time_limit"), self.assignment.worker
        limit_s = float([*mark.args, *mark.kwargs.values()][0]) if mark else None
        soak_s = worker.duration_s if worker.depth == "soak" else 0
        return soak_s + (limit_s or self.assignment.time_limit_s)


def needs_own_process(item: pytest.Item) -> bool:
    return item.get_closest_marker("isolated") is not None


def rule_of(item: pytest.Item) -> str:
    docstring = inspect.getdoc(item.function) if isinstance(item, pytest.Function) else None
    return (docstring or "").partition("\n")[0]


def _check_markers(test: pytest.Item) -> None:
    """A slip in a marker would otherwise drop a test from every run, in silence."""
    if not any(test.get_closest_marker(name) for name in (*_KINDS, "targets", "offering")):
        pytest.fail(f"{test.name} needs the marker {', '.join(_KINDS)} or targets", pytrace=False)
    axis_words = (*ATTRIBUTES, *ATTRIBUTES.values())
    vocabulary = {"axes": TEST_AXES, "only": axis_words, "depth": (*_TEST_DEPTHS,)}
    for marker, valid in vocabulary.items():
        for mark in test.iter_markers(marker):
            for word in (*mark.args, *mark.kwargs):
                if word not in valid:
                    problem = unknown_word(f"word in {marker}()", str(word), valid)
                    pytest.fail(f"{test.name}: {problem}", pytrace=False)
