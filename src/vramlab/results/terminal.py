"""A finished run for a person at a terminal: the grids, then what went wrong."""

import re
from collections import Counter
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from vramlab.results.findings import cell_text, findings, grouped, promise_of, ran_on
from vramlab.results.model import (
    SKIPPED,
    START_UP,
    Case,
    CellValues,
    Outcome,
    PlannedGroup,
    Run,
    tally,
)
from vramlab.results.text import GRID_AXES, counted, printable, under
from vramlab.sizes import format_size

_LOOKS: dict[Outcome, tuple[str, str]] = {
    "passed": ("passed", "green"),
    "failed": ("FAILED", "bold red"),
    "unexpected-pass": ("PASSED UNEXPECTEDLY", "bold red"),
    "known-failure": ("known", "yellow"),
    "unsupported": ("unsupported", "dim"),
    "not-run": ("not run", "cyan"),
}
_COLUMNS_PER_GRID = 4
_CELLS_SHOWN = 6
_REASONS_SHOWN = 6
_MESSAGE_LINES = 12
_TRACEBACK_LINES = 14
_FACTORY_TRACEBACK_LINES = 60
_PLUMBING = re.compile(
    r'File ".*([/\\](_?pytest|pluggy|vramlab.runner)[/\\]|<frozen )'
    r"|^(Extension modules:|=+ test session|collecting )|::.*\]( [A-Z]+.*)? ?$"
)


def make_console(*, stderr: bool = False) -> Console:
    """A console that takes all text literally and breaks no line, so that commands paste."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = 120
    return console


def outcome_counts(cases: Iterable[Case]) -> Text:
    counts = tally(cases)
    parts = [Text(f"{counts[o]} {word}", style) for o, (word, style) in _LOOKS.items() if counts[o]]
    return Text(", ").join(parts) or Text("no cases")


def cell_label(cell: CellValues) -> str:
    return printable(cell_text(cell))


def print_run(console: Console, run: Run, program: str = "vramlab") -> None:
    """`program` stands for `vramlab` in the rerun commands."""
    _print_grids(console, run)
    for outcome in ("known-failure", "unexpected-pass", "failed"):
        for alike in findings(run.cases, outcome):
            _print_finding(console, alike, run.seed, program)
    _print_not_run(console, run)
    _print_cuts(console, run)
    _print_noise(console, run)
    console.print()
    for note in run.notes:
        console.print(f"note: {printable(note)}", style="yellow")
    if not run.complete:
        unfinished = sum(not group.finished for group in run.plan.groups)
        summary = f"INCOMPLETE: {unfinished} of {len(run.plan.groups)} groups did not finish"
        console.print(summary, style="bold red")
    context = f" on {ran_on(run.plan.groups)} in {run.duration_s:.1f} s, seed {run.seed}"
    console.print(outcome_counts(run.cases) + context)


def _machine_title(group: PlannedGroup) -> str:
    cell = group.cells[0]
    where = f"virtual {cell.get('machine', 'GPUs')}" if group.virtual else "hardware"
    return printable(f"{cell['vendor']}, {where}{under(group.hip_runtime)}")


def _column_title(group: PlannedGroup) -> str:
    cell = group.cells[0]
    return cell_label({a: cell[a] for a in GRID_AXES if a in cell and a != "machine"})


def _print_grids(console: Console, run: Run) -> None:
    cases = grouped(run.cases, lambda case: case.group)
    for title, groups in grouped(run.plan.groups, _machine_title).items():
        columns = list(dict.fromkeys(map(_column_title, groups)))
        for start in range(0, len(columns), _COLUMNS_PER_GRID):
            shown = columns[start : start + _COLUMNS_PER_GRID]
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for heading in (title, *shown):
                table.add_column(Text(heading), overflow="fold")
            for target, row in grouped(groups, lambda group: group.target).items():
                boxes = {_column_title(g): _box(g, cases.get(g.id, [])) for g in row}
                table.add_row(Text(printable(target)), *(boxes.get(name, "") for name in shown))
            console.print()
            console.print(table, soft_wrap=False)


def _box(group: PlannedGroup, cases: list[Case]) -> Text:
    ran = [case for case in cases if case.outcome not in SKIPPED]
    text = outcome_counts(ran or cases) if cases else None
    if not group.finished:
        return Text(", ").join(filter(None, (text, Text("unfinished", "bold red"))))
    return text or Text("no cases", "dim")


def _print_finding(console: Console, cases: list[Case], seed: int, program: str) -> None:
    first = cases[0]
    console.print()
    console.print(_heading(first))
    facts = [("rule", first.rule)]
    if "expected" in first.details and "observed" in first.details:
        facts += [("check", first.details.get("rule", ""))]
        facts += [(part, first.details[part]) for part in ("expected", "observed")]
    else:
        facts += [("message", _first_lines(first.message, _MESSAGE_LINES))]
        facts += [("where", _whereabouts(first) if first.outcome == "failed" else "")]
    if first.known_failure:
        facts += [("reason", first.known_failure.reason), ("link", first.known_failure.link or "")]
    others = sorted({case.test.partition("::")[2] for case in cases if case.test != first.test})
    cells = dict.fromkeys(cell_label(case.cell) for case in cases)
    facts += [
        ("also", _first_lines("\n".join(others), _CELLS_SHOWN)),
        ("cells", _first_lines("\n".join(cells), _CELLS_SHOWN)),
        ("seed", str(seed)),
        ("rerun", _with_program(first.rerun, program)),
    ]
    _print_facts(console, facts)


def print_fresh_failure(console: Console, case: Case, program: str | None) -> None:
    """While the run goes on. With no `program`, as for a repeat, one line will do."""
    console.print(_heading(case) + f" ({cell_label(case.cell)})")
    if program:
        message = _first_lines(case.message, _MESSAGE_LINES)
        _print_facts(console, [("message", message), ("rerun", _with_program(case.rerun, program))])


def _heading(case: Case) -> Text:
    word, style = _LOOKS[case.outcome]
    word = "KNOWN FAILURE" if case.outcome == "known-failure" else word
    return Text(word, style) + printable(f" {case.target}: {case.test}")


def _print_facts(console: Console, facts: list[tuple[str, str]]) -> None:
    for label, text in facts:
        if text:
            indented = printable(str(text)).strip("\n").replace("\n", "\n" + " " * 12)
            console.print(Text.assemble((f"  {label:<10}", "dim"), indented))


def _with_program(command: str, program: str) -> str:
    command = command.replace(" -- vramlab run ", f" -- {program} run ", 1)
    return program + command.removeprefix("vramlab") if command else ""


def _whereabouts(case: Case) -> str:
    """faulthandler puts the innermost frame first, and pytest puts it last."""
    lines = [line for line in case.traceback.splitlines() if line.strip()]
    if case.details.get("died"):
        ours = [line for line in lines if not _PLUMBING.search(line)]
        return _first_lines("\n".join(ours).removesuffix("--- end of the log"), _TRACEBACK_LINES)
    if case.test == START_UP:
        return "\n".join(lines[-_FACTORY_TRACEBACK_LINES:])
    frames = [line for line in lines if not line.startswith((" ", "E ")) and ": in " in line]
    return "\n".join(frames[-3:])


def _first_lines(text: str, limit: int) -> str:
    lines = text.splitlines()
    if len(lines) <= limit + 1:
        return text
    return "\n".join([*lines[:limit], f"and {len(lines) - limit} more in results.json"])


def _print_cuts(console: Console, run: Run) -> None:
    cut = [case for case in run.cases if "cut_to_one_in" in case.details]
    for target, cases in grouped(cut, lambda case: case.target).items():
        share = f"1/{cases[0].details['cut_to_one_in']}"
        tests = ", ".join(sorted({promise_of(case).partition("::")[2] for case in cases}))
        console.print()
        console.print(
            printable(f"{target} declares costly calls, so repeats were cut to {share}: {tests}")
        )


def _print_noise(console: Console, run: Run) -> None:
    if noise_bytes := max((case.details.get("noise_bytes", 0) for case in run.cases), default=0):
        console.print()
        console.print(
            f"an idle card's readings moved, so they were given {format_size(noise_bytes)} "
            "more slack, and the leak tests worked longer"
        )


def _print_not_run(console: Console, run: Run) -> None:
    """A missing prerequisite is said once, however many cases it cost."""
    hidden = ("not-run",) if run.ran_anything else SKIPPED
    reasons = Counter((c.outcome, c.message) for c in run.cases if c.outcome in hidden)
    if reasons:
        console.print()
    for (outcome, reason), count in reasons.most_common(_REASONS_SHOWN):
        word, style = _LOOKS[outcome]
        console.print(Text(f"{counted(count, 'case')} {word}", style) + f": {printable(reason)}")
    if len(reasons) > _REASONS_SHOWN:
        console.print(
            f"and {counted(len(reasons) - _REASONS_SHOWN, 'more reason')} in results.json"
        )
