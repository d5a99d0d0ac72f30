"""What differs between two runs: their cases, their memory figures and their environments."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from vramlab.results.findings import failure_kind, grouped, ran_on
from vramlab.results.model import BROKEN, SKIPPED, Case, Run
from vramlab.results.text import counted, printable, under
from vramlab.sizes import MiB, format_size, parse_size

FORMAT = 1

Change = Literal["regressed", "fixed", "no-longer-runs", "changed", "appeared", "vanished"]

_WORKING = ("passed", "unexpected-pass")
_HEADINGS: dict[Change, str] = {
    "regressed": "Regressed",
    "fixed": "Fixed",
    "no-longer-runs": "No longer run",
    "changed": "Otherwise changed",
    "appeared": "Only in the new run",
    "vanished": "Only in the old run",
}
_ROWS_SHOWN = 20
_TESTS_SHOWN = 8
# A series has to move by more than both. A process's resident memory is never the same twice.
_NOISE_SHARE = 0.02
_NOISE_BYTES = 4 * MiB
_HOST_NOISE_BYTES = 32 * MiB
_SIZE = re.compile(r"(-?)(\d{1,20} B|\d{1,20}(?:\.\d{1,20})? [KMGT]iB)\b")


@dataclass(frozen=True)
class CaseChange:
    id: str
    change: Change
    old: str | None
    new: str | None
    message: str
    reason: str = ""
    """That of the known failure which the case is, or else was."""


@dataclass(frozen=True)
class MovedFigure:
    id: str
    name: str
    old_bytes: int
    new_bytes: int


@dataclass(frozen=True)
class ChangedObservation:
    id: str
    name: str
    old: object
    new: object


@dataclass(frozen=True)
class Difference:
    name: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class Side:
    ran_on: str
    cases: int
    complete: bool


@dataclass(frozen=True)
class RunComparison:
    old: Side
    new: Side
    compared: int
    """How many cases ran in both."""
    cases: list[CaseChange]
    figures: list[MovedFigure]
    observations: list[ChangedObservation]
    environment: list[Difference]

    @property
    def regressed(self) -> bool:
        return any(case.change == "regressed" for case in self.cases)

    def as_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "regressed": self.regressed, **dataclasses.asdict(self)}

    def render(self) -> str:
        """Plain text, safe to print."""
        lines = [_summary("Old", self.old), _summary("New", self.new)]
        for change, heading in _HEADINGS.items():
            lines += section(heading, _case_rows([c for c in self.cases if c.change == change]))
        lines += section("Memory figures that moved", [_figure_row(f) for f in self.figures])
        lines += section("Observations that differ", _observation_rows(self.observations))
        rows = [[f"{d.name}: {d.old or '(none)'} -> {d.new or '(none)'}"] for d in self.environment]
        lines += section("Environment", rows) or ["", "The environments do not differ."]
        regressions = sum(case.change == "regressed" for case in self.cases)
        lines += [
            "",
            f"{regressions or 'nothing'} regressed; {counted(self.compared, 'case')} ran in both",
        ]
        return printable("\n".join(lines))


def compare_runs(old: Run, new: Run) -> RunComparison:
    """Cases are matched by id, so a virtual run can be held against one on hardware."""
    by_runtime = _mixes_runtimes(old) or _mixes_runtimes(new)
    before, after = _by_id(old, by_runtime), _by_id(new, by_runtime)
    pairs = [(before.get(key), after.get(key)) for key in sorted(before.keys() | after.keys())]
    ran_in_both = [(a, b) for a, b in pairs if a and b and not {a.outcome, b.outcome} & {*SKIPPED}]
    return RunComparison(
        _side(old),
        _side(new),
        len(ran_in_both),
        [change for pair in pairs if (change := _case_change(*pair))],
        [figure for pair in ran_in_both for figure in _moved(*pair)],
        [change for pair in ran_in_both for change in _changed_observations(*pair)],
        differences(_facts(old), _facts(new)),
    )


def differences(old: Mapping[str, str | None], new: Mapping[str, str | None]) -> list[Difference]:
    names = {**old, **new}
    return [Difference(n, old.get(n), new.get(n)) for n in names if old.get(n) != new.get(n)]


def _mixes_runtimes(run: Run) -> bool:
    """Then a case is compared only with one on the same runtime."""
    rocm = (case for case in run.cases if case.cell.get("vendor") == "rocm")
    return len({case.hip_runtime for case in rocm}) > 1


def _by_id(run: Run, by_runtime: bool) -> dict[str, Case]:
    """A merged run may hold a case twice. Its worst outcome stands."""
    cases = sorted(run.cases, key=lambda c: (c.outcome in BROKEN, c.outcome not in SKIPPED))
    if by_runtime:
        cases = [
            case.model_copy(update={"id": case.id + under(case.hip_runtime)}) for case in cases
        ]
    return {case.id: case for case in cases}


def _side(run: Run) -> Side:
    return Side(ran_on(run.cases), len(run.cases), run.complete)


def _case_change(old: Case | None, new: Case | None) -> CaseChange | None:
    either, change = new or old, _classify(old, new)
    if either is None or change is None:
        return None
    message = old.message if old and change == "fixed" else either.message
    first_line = message.partition("\n")[0]
    before, after = (case.outcome if case else None for case in (old, new))
    known = either.known_failure or (old.known_failure if old and change == "fixed" else None)
    return CaseChange(either.id, change, before, after, first_line, known.reason if known else "")


def _classify(old: Case | None, new: Case | None) -> Change | None:
    if new is None:
        return "vanished"
    if old is None:
        # A target that cannot start, or a file that cannot be collected, has no case of its own.
        return "regressed" if new.outcome == "failed" and "::" not in new.test else "appeared"
    if old.outcome in _WORKING and new.outcome in BROKEN:
        return "regressed"
    if old.outcome in BROKEN and new.outcome in _WORKING:
        return "fixed"
    if old.outcome not in SKIPPED and new.outcome in SKIPPED:
        return "no-longer-runs"
    fails_differently = old.outcome in BROKEN and failure_kind(old) != failure_kind(new)
    return "changed" if old.outcome != new.outcome or fails_differently else None


def _moved(old: Case, new: Case) -> Iterator[MovedFigure]:
    before, after = _figures(old), _figures(new)
    for name in (name for name in before if name in after):
        noise_bytes = _HOST_NOISE_BYTES if "host" in name else _NOISE_BYTES
        noise_bytes = 0 if name.startswith("observed") else noise_bytes
        if abs(after[name] - before[name]) > max(noise_bytes, _NOISE_SHARE * abs(before[name])):
            yield MovedFigure(new.id, name, before[name], after[name])


def _figures(case: Case) -> dict[str, int]:
    """Sizes that a test stored, the peak and growth of its series, and what a failed claim saw."""
    details, figures = case.details, {}
    series = details.get("series")
    for key, value in (details | (series if isinstance(series, dict) else {})).items():
        name = key.removesuffix("_bytes").replace("_", " ")
        if key.endswith("_bytes") and _is_size(value):
            figures[name] = value
        elif key.endswith("_bytes") and _is_series(value):
            figures |= {f"{name} peak": max(value), f"{name} growth": value[-1] - value[0]}
    if size := _SIZE.match(str(details.get("observed", ""))):
        figures[f"observed ({failure_kind(case)})"] = parse_size(size[2]) * (-1 if size[1] else 1)
    return figures


def _is_size(value: Any) -> bool:
    return isinstance(value, int) and abs(value) <= 2**64


def _is_series(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_size, value))


def _changed_observations(old: Case, new: Case) -> list[ChangedObservation]:
    """What the driver tests note down without judging it."""
    before, after = old.details.get("observations"), new.details.get("observations")
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return []
    return [
        ChangedObservation(new.id, name, value, after[name])
        for name, value in before.items()
        if after.get(name, value) != value
    ]


def _facts(run: Run) -> dict[str, str | None]:
    environment = run.environment
    facts: dict[str, str | None] = {f"target {k}": v for k, v in environment.targets.items()}
    facts |= {f"package {name}": version for name, version in environment.packages.items()}
    facts |= {"Python": environment.python, "system": environment.system}
    facts |= {"matrix": run.plan.matrix, "depth": run.plan.depth, "seed": str(run.seed)}
    runtimes = {str(gpus.hip_runtime) for gpus in environment.gpus if gpus.hip_runtime}
    facts["real runtime on virtual GPUs"] = ", ".join(sorted(runtimes)) or None
    for gpus in environment.gpus:
        name = f"virtual {gpus.machine}" if gpus.virtual else f"{gpus.vendor} hardware"
        cards = [f"{card.name} ({format_size(card.total_bytes)})" for card in gpus.cards]
        if cards and not gpus.virtual:
            facts |= {f"{name}, cards": ", ".join(cards), f"{name}, platform": gpus.platform}
            facts[f"{name}, library"] = gpus.driver_path
        if cards and not (gpus.hip_runtime and _mixes_runtimes(run)):
            facts[f"{name}, driver"] = " / ".join(
                filter(None, (gpus.driver_version, gpus.smi_driver_version))
            )
    for machine, profile in environment.machines.items():
        facts |= {f"virtual {machine}, {key}": str(value) for key, value in profile.items()}
    return facts


def _summary(title: str, side: Side) -> str:
    unfinished = "" if side.complete else " (INCOMPLETE)"
    return f"{title}: {counted(side.cases, 'case')} on {side.ran_on}{unfinished}"


def _case_rows(cases: list[CaseChange]) -> list[list[str]]:
    """The cases of one known cause, or one test's cells, share a row if they changed in one way."""
    rows = []
    for group in grouped(cases, lambda c: (c.reason or without_cell(c.id), c.old, c.new)).values():
        first, *others = grouped(group, lambda case: without_cell(case.id)).values()
        outcomes = " -> ".join(filter(None, (first[0].old, first[0].new)))
        row = [_first_of(first), "  " + ": ".join(filter(None, (outcomes, first[0].message)))]
        row += [f"  known: {first[0].reason}"] if first[0].reason else []
        row += [f"  also {_first_of(alike)}" for alike in others[:_TESTS_SHOWN]]
        if more := others[_TESTS_SHOWN:]:
            row.append(f"  and {counted(len(more), 'more test')}; --json lists them all")
        rows.append(row)
    return rows


def _observation_rows(observations: list[ChangedObservation]) -> list[list[str]]:
    """Cells that saw the same change share a row."""
    alike = grouped(observations, lambda o: (without_cell(o.id), f"{o.name}: {o.old} -> {o.new}"))
    return [[_first_of(group), f"  {change}"] for (_, change), group in alike.items()]


def without_cell(case_id: str) -> str:
    return case_id.partition(",vendor=")[0]


def _first_of(alike: list[CaseChange] | list[ChangedObservation]) -> str:
    return alike[0].id + (f" and {counted(len(alike) - 1, 'other cell')}" if alike[1:] else "")


def _figure_row(figure: MovedFigure) -> list[str]:
    old, new = figure.old_bytes, figure.new_bytes
    change = ("+" if new > old else "") + format_size(new - old)
    return [figure.id, f"  {figure.name}: {format_size(old)} -> {format_size(new)} ({change})"]


def section(heading: str, rows: list[list[str]]) -> list[str]:
    lines = [f"  {line}" for row in rows[:_ROWS_SHOWN] for line in row]
    if len(rows) > _ROWS_SHOWN:
        lines.append(f"  and {len(rows) - _ROWS_SHOWN} more; --json lists them all")
    return ["", heading, *lines] if rows else []
