"""Live progress: a bar on a terminal, and a line for each finished group in a log."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from vramlab.axes import environment_of
from vramlab.results.terminal import cell_label, outcome_counts
from vramlab.results.text import printable
from vramlab.runner.execute.supervisor import RunState


@contextlib.contextmanager
def live_progress(console: Console) -> Iterator[Callable[[RunState], None]]:
    """Gives the function to call whenever the run may have moved on."""
    bar = Progress(
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task("starting", total=None)
    said: set[str] = set()

    def show(state: RunState) -> None:
        run = state.writer.run
        cases, groups = list(run.cases), run.plan.groups
        for note in [note for note in run.notes if note not in {*said, *state.plan.notes}]:
            said.add(note)
            console.print(printable(note))
        for group in groups:
            if group.finished and group.id not in said and not console.is_terminal:
                said.add(group.id)
                counts = outcome_counts(c for c in run.cases if c.group == group.id)
                where = cell_label(environment_of(group.cells[0]))
                console.print(Text(f"{printable(group.target)} ({where}): ") + counts)
        done = Counter(case.group for case in cases)
        parts = [g.finished or done[g.id] / (state.shares.get(g.id) or 1) for g in groups]
        counts_so_far = outcome_counts(cases).plain if cases else ""
        bar.update(
            task, total=len(groups), completed=sum(parts), description=counts_so_far, refresh=True
        )

    with bar if console.is_terminal else contextlib.nullcontext():
        yield show
