"""A merged run in Markdown, sized for a GitHub job summary."""

from collections.abc import Iterable, Iterator, Sequence

from vramlab.results.findings import findings, gap_rows, grouped, place, ran_on, verdict
from vramlab.results.markdown import block, code, table, text
from vramlab.results.model import UNEXPECTED, WORST_FIRST, Case, MergedRun, tally
from vramlab.results.store import PAGE, RENDERING_MARK
from vramlab.results.text import counted, gpu_kind, spelled_out, under
from vramlab.sizes import KiB

# GitHub drops a step's summary that is over 1 MiB, and the job does not fail to say so.
MAX_SUMMARY_BYTES = 900 * KiB
_ROWS_SHOWN = 200
_FINDINGS_SHOWN = 100
_CELLS_SHOWN = 8


def summary_markdown(run: MergedRun) -> str:
    """The most important parts come first, and any that does not fit is left out whole."""
    kept, room_bytes, left_out = [], MAX_SUMMARY_BYTES - KiB, False
    for part in map(spelled_out, _parts(run)):
        size_bytes = len(part.encode()) + 2
        if size_bytes > room_bytes:
            left_out = True
        else:
            kept.append(part)
            room_bytes -= size_bytes
    if left_out:
        kept.append(f"Some of this summary did not fit. {PAGE} has all of it.")
    return "\n\n".join(kept) + "\n"


def _parts(run: MergedRun) -> Iterator[str]:
    counts = tally(run.cases)
    totals = ", ".join(f"{counts[outcome]} {outcome}" for outcome in WORST_FIRST if counts[outcome])
    yield RENDERING_MARK
    yield f"# vramlab: {verdict(run).lower()}"
    yield f"{totals or 'No cases'} on {ran_on(run.cases)}, from {counted(len(run.sources), 'run')}."
    yield from _section("Targets", ["Target", "Ran on", *WORST_FIRST], _target_rows(run))
    missing = (row[:2] for row in gap_rows(run.missing))
    yield from _section("Missing: planned, and no result came", ["Cell", "Targets"], missing)
    disagreements = (
        (pair.id, pair.virtual + under(pair.hip_runtime), pair.hardware)
        for pair in run.disagreements
    )
    heading = "Hardware and virtual GPUs disagree"
    yield from _section(heading, ["Case", "Virtual", "Hardware"], disagreements)
    yield from _findings("Failures", findings(run.cases, *UNEXPECTED))
    yield from _findings("Known failures", findings(run.cases, "known-failure"))
    yield from _section("No runner could run", ["Cell", "Targets", "Why"], gap_rows(run.not_run))
    yield from _section("Notes", ["Note"], ([note] for note in run.notes))


def _target_rows(run: MergedRun) -> Iterator[list[str]]:
    for target, cases in grouped(run.cases, lambda case: case.target).items():
        for kind, own in grouped(cases, lambda case: case.gpu_kind).items():
            counts = tally(own)
            yield [target, gpu_kind(*kind), *(str(counts[o] or "") for o in WORST_FIRST)]


def _section(heading: str, columns: list[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    if listed := list(rows):
        yield f"## {heading}"
        yield table(columns, ([text(words) for words in row] for row in listed[:_ROWS_SHOWN]))
        yield from _more(len(listed) - _ROWS_SHOWN)


def _findings(heading: str, found: list[list[Case]]) -> Iterator[str]:
    if found:
        yield f"## {heading}"
        yield from map(_finding, found[:_FINDINGS_SHOWN])
        yield from _more(len(found) - _FINDINGS_SHOWN)


def _more(count: int) -> list[str]:
    return [f"And {count} more in {PAGE}."] if count > 0 else []


def _finding(cases: list[Case]) -> str:
    first = cases[0]
    places = list(dict.fromkeys(map(place, cases)))
    facts = [f"- {text(where)}" for where in places[:_CELLS_SHOWN]]
    if len(places) > _CELLS_SHOWN:
        facts.append(f"- and {counted(len(places) - _CELLS_SHOWN, 'more cell')}")
    parts = [
        f"### {code(first.target)}: {code(first.test)}",
        f"**{first.outcome}** in {counted(len(cases), 'case')}. {text(first.rule)}",
        f"Known: {text(first.known_failure.reason)}" if first.known_failure else None,
        first.message and block(first.message),
        "\n".join(facts),
        first.rerun and block(first.rerun, "sh"),
    ]
    return "\n\n".join(filter(None, parts))
