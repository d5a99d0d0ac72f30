"""What every rendering says about a run, before it is put in any markup."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from vramlab.results.model import Case, CellValues, Gap, MergedRun, Outcome, PlannedGroup
from vramlab.results.text import cell_words, counted, gpu_kind, under

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def findings(cases: Iterable[Case], *outcomes: Outcome) -> list[list[Case]]:
    """Cases with one known cause, or one test's failures of one kind, are shown once."""
    by_outcome = grouped(cases, lambda case: case.outcome)
    return [
        alike
        for outcome in outcomes
        for alike in grouped(by_outcome.get(outcome, []), cause_of).values()
    ]


def cause_of(case: Case) -> tuple[str, str, str]:
    if case.outcome == "known-failure" and case.known_failure:
        return case.target, case.known_failure.reason, ""
    return case.target, promise_of(case), failure_kind(case)


def promise_of(case: Case) -> str:
    return case.test.partition("[")[0]


def failure_kind(case: Case) -> str:
    return str(case.details.get("rule") or case.message.partition(":")[0])


def verdict(run: MergedRun) -> str:
    if run.failed:
        return "Failed" if run.complete else "Failed, and incomplete"
    if not run.complete:
        return "Incomplete"
    return "Nothing failed unexpectedly" if run.ran_anything else "No case ran"


def ran_on(items: Iterable[Case | PlannedGroup]) -> str:
    return " and ".join(sorted({gpu_kind(*item.gpu_kind) for item in items})) or "nothing"


def cell_text(cell: CellValues) -> str:
    return ", ".join(cell_words(cell).values())


def place(item: Case | Gap) -> str:
    kind = "virtual" if item.virtual else "hardware"
    return f"{kind}{under(item.hip_runtime)}: {cell_text(item.cell)}"


def extent(gap: Gap) -> str:
    return "every case" if gap.case_ids is None else counted(len(gap.case_ids), "case")


def gap_rows(gaps: Iterable[Gap]) -> list[tuple[str, str, str]]:
    """For each cell: its name, the targets that lack it, and why if that is known."""
    return [
        (where, ", ".join(f"{gap.target} ({extent(gap)})" for gap in alike), reason)
        for (where, reason), alike in grouped(gaps, lambda gap: (place(gap), gap.reason)).items()
    ]


def disagreement_lines(run: MergedRun) -> list[str]:
    return [
        f"{p.id}: virtual {p.virtual}{under(p.hip_runtime)}, hardware {p.hardware}"
        for p in run.disagreements
    ]


def web_link(case: Case) -> str:
    """A known failure's link, if it is one that is safe to click."""
    link = (case.known_failure and case.known_failure.link) or ""
    return link if link.startswith(("https://", "http://")) else ""
