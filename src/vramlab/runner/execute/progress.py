"""Live progress: each failure at once, and a bar on a terminal or a line a group in a log."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.text import Text

from vramlab.axes import environment_of
from vramlab.results.findings import cause_of
from vramlab.results.model import UNEXPECTED, Case
from vramlab.results.terminal import cell_label, outcome_counts, print_fresh_failure
from vramlab.results.text import printable
from vramlab.runner.execute.options import program
from vramlab.runner.execute.supervisor import RunState


@contextlib.contextmanager
def live_progress(console: Console) -> Iterator[Callable[[RunState], None]]:
    """Gives the function to call whenever the run may have moved on."""
    news = _News(console)
    if not console.is_terminal:
        yield news.tell
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False)
    task = bar.add_task("starting", total=None)

    def show(state: RunState) -> None:
        news.tell(state)
        cases, groups = list(state.writer.run.cases), state.writer.run.plan.groups
        parts = [
            g.finished or len(news.cases[g.id]) / (state.shares.get(g.id) or 1) for g in groups
        ]
        counts_so_far = outcome_counts(cases).plain if cases else ""
        bar.update(
            task, total=len(groups), completed=sum(parts), description=counts_so_far, refresh=True
        )

    with bar:
        yield show


class _News:
    """Says each thing once."""

    def __init__(self, console: Console) -> None:
        self.cases: dict[str, list[Case]] = defaultdict(list)  # by group
        self._console = console
        self._said: set[object] = set()

    def tell(self, state: RunState) -> None:
        run, console = state.writer.run, self._console
        finished = [group for group in run.plan.groups if group.finished]  # before their cases
        for note in list(run.notes):
            if note not in state.plan.notes and self._is_new(note):
                console.print(printable(note))
        for case in run.cases[sum(map(len, self.cases.values())) :]:
            self.cases[case.group].append(case)
            if case.outcome in UNEXPECTED:
                print_fresh_failure(
                    console, case, program() if self._is_new(cause_of(case)) else None
                )
        for group in finished:
            if not console.is_terminal and self._is_new(group.id):
                where = cell_label(environment_of(group.cells[0]))
                counts = outcome_counts(self.cases[group.id])
                console.print(Text(f"{printable(group.target)} ({where}): ") + counts)

    def _is_new(self, subject: object) -> bool:
        is_new = subject not in self._said
        self._said.add(subject)
        return is_new
