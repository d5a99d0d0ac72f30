"""Where a survey differs from a virtual machine, with behaviour kept apart from figures."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vramlab.repro.pack.redaction import Redactor
from vramlab.results.compare import FORMAT, section, without_cell
from vramlab.results.findings import failure_kind, grouped
from vramlab.results.model import BROKEN, SHUT_DOWN, SKIPPED, START_UP, Case, Gpus, Run
from vramlab.results.text import counted, gpu_kind, printable
from vramlab.sizes import format_size

OUTCOME = "outcome"
_A_CALL = re.compile(r"\w+\(.*\)")  # the name under which a call's status is observed


@dataclass(frozen=True)
class Difference:
    id: str
    """Of a case, or empty for a fact about the machine."""
    name: str
    surveyed: object
    virtual: object

    def __str__(self) -> str:
        return f"{self.name}: {_shown(self.surveyed)}; virtual: {_shown(self.virtual)}"


@dataclass(frozen=True)
class Remark:
    id: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class GpusComparison:
    """Of one vendor's cards."""

    surveyed: str
    virtual: bool
    """The survey was a rehearsal."""
    machine: str
    compared: int
    behaviour: list[Difference]
    figures: list[Difference]
    facts: list[Difference]
    not_compared: list[Remark]
    other_failures: list[Remark]

    def lines(self) -> list[str]:
        lines = [f"Survey: {self.surveyed}, on {gpu_kind(self.virtual)}"]
        lines += [f"Against: the virtual {self.machine}"]
        lines += section("Behaviour that differs", _rows(self.behaviour))
        lines += section("Figures that differ, as they may", _rows(self.figures))
        lines += section("Cards, versions and SMI", [[str(fact)] for fact in self.facts])
        lines += section("Not compared", _rows(self.not_compared))
        lines += section("Failures of other targets, not run again", _rows(self.other_failures))
        total = counted(len(self.behaviour), "difference")
        return [*lines, "", f"{total} in behaviour; {counted(self.compared, 'case')} ran on both"]


@dataclass(frozen=True)
class SurveyComparison:
    gpus: list[GpusComparison]

    @property
    def behaviour(self) -> list[Difference]:
        return [difference for gpus in self.gpus for difference in gpus.behaviour]

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "differs": bool(self.behaviour), **dataclasses.asdict(self)}

    def render(self) -> str:
        return printable("\n\n".join("\n".join(gpus.lines()) for gpus in self.gpus))


def compare_gpus(
    gpus: Gpus, cases: list[Case], others: list[Case], machine: str, rerun: Run
) -> GpusComparison:
    """`cases` are held against `rerun`, which the virtual `machine` made. `others` are listed."""
    twins = {case.id: case for case in rerun.cases}
    behaviour: list[Difference] = []
    figures: list[Difference] = []
    not_compared, compared = [], 0
    for case in cases:
        twin = twins.get(case.id)
        if case.outcome == "not-run":
            not_compared.append(Remark(case.id, f"not run in the survey: {case.message}"))
        elif twin is None and case.test in (START_UP, SHUT_DOWN):  # cases only if they fail
            behaviour.append(Difference(case.id, OUTCOME, _ending(case), "passed"))
        elif twin is None:
            not_compared.append(Remark(case.id, "this vramlab has no such case"))
        elif twin.outcome == "not-run":
            not_compared.append(Remark(case.id, f"not run on the virtual machine: {twin.message}"))
        else:
            compared += case.outcome not in SKIPPED and twin.outcome not in SKIPPED
            if not _end_alike(case, twin):
                behaviour.append(Difference(case.id, OUTCOME, _ending(case), _ending(twin)))
            for difference in _observed_differently(case, twin):
                (behaviour if _is_behaviour(difference) else figures).append(difference)
    here, there = _facts(gpus), _facts(rerun.environment.gpus[0])
    names = ", ".join(card.name for card in gpus.testable_cards.values())
    return GpusComparison(
        f"{names} ({gpus.vendor}, {gpus.platform})",
        gpus.virtual or any(case.virtual for case in cases),
        machine,
        compared,
        behaviour,
        figures,
        [Difference("", n, here[n], there[n]) for n in here if here[n] != there[n]],
        not_compared,
        [Remark(case.id, _ending(case)) for case in others if case.outcome in BROKEN],
    )


def _verdict(case: Case) -> str:
    """Whether a failure was known is no part of what the driver did."""
    return {"known-failure": "failed", "unexpected-pass": "passed"}.get(case.outcome, case.outcome)


def _ending(case: Case) -> str:
    first_line = case.message.partition("\n")[0]
    return "passed" if _verdict(case) == "passed" else f"{_verdict(case)} ({first_line})"


def _end_alike(case: Case, twin: Case) -> bool:
    if _verdict(case) == _verdict(twin) == "failed":
        kind = failure_kind(twin)
        return failure_kind(case) in (kind, Redactor(variables={})(kind))
    return _verdict(case) == _verdict(twin)


def _observed_differently(case: Case, twin: Case) -> Iterator[Difference]:
    here, there = case.details.get("observations"), twin.details.get("observations", {})
    for name, value in here.items() if isinstance(here, dict) else ():
        if there.get(name, value) != value:
            yield Difference(case.id, name, value, there[name])


def _is_behaviour(difference: Difference) -> bool:
    """Any number that is not a status is a size or a count, which cards and releases differ in."""
    is_number = all(type(v) in (int, float) for v in (difference.surveyed, difference.virtual))
    return not is_number or _A_CALL.fullmatch(difference.name) is not None


def _facts(gpus: Gpus) -> dict[str, str | None]:
    cards = gpus.testable_cards.values()
    of_cards: dict[str, list[object]] = {
        "card": [card.name for card in cards],
        "memory": [format_size(card.total_bytes) for card in cards],
        "integrated": [card.integrated for card in cards],
        "drives a display": [card.drives_display for card in cards],
        "other processes": [card.other_processes for card in cards],
    }
    return {name: ", ".join(dict.fromkeys(map(_shown, v))) for name, v in of_cards.items()} | {
        "driver version": gpus.driver_version,
        "driver version by SMI": gpus.smi_driver_version,
        "SMI gaps": "; ".join(gpus.smi_gaps) or "none",
    }


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "unknown" if value is None else str(value)


def _rows(items: list[Difference] | list[Remark]) -> list[list[str]]:
    """The cells of one test that say the same share a row."""
    pairs = [(item.id, str(item)) for item in items]
    rows = []
    for first, *alike in grouped(pairs, lambda pair: (without_cell(pair[0]), pair[1])).values():
        more = f" and {counted(len(alike), 'other cell')}" if alike else ""
        rows.append([first[0] + more, f"  {first[1]}"])
    return rows
