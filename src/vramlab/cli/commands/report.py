"""`vramlab report`: many runs as one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from vramlab.errors import CannotRunError


def command(
    runs: Annotated[
        list[Path],
        Argument(metavar="RUN...", help="A results folder or file, or a folder of such folders."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="For the report.")] = Path("vramlab-report"),
) -> None:
    """Merge runs, and render them as HTML, Markdown and JUnit.

    The report is written whatever it says. The exit status is then 1 if a case failed
    unexpectedly, or else 3 if a planned case has no result or none ran.
    """
    from vramlab.results import github, store
    from vramlab.results.merge import merge
    from vramlab.results.report import find_runs, print_report, write_report
    from vramlab.results.terminal import make_console
    from vramlab.results.text import on_github, printable
    from vramlab.runner.execute.leases import output_folder

    out = out.expanduser()
    with output_folder(out):
        found = find_runs([run.expanduser() for run in runs], out)
        merged = merge(found.by_name(), found.unreadable)
        write_report(merged, found, out)
    console = make_console()
    print_report(console, merged)
    console.print(printable(f"report: {out / store.PAGE}"))
    if on_github():
        for annotation in github.annotations(merged):
            print(annotation)
        github.add_to_job_summary(out / store.SUMMARY)
    if merged.failed:
        raise Exit(1)
    if not merged.complete:
        raise CannotRunError("the report is incomplete")
    if not merged.ran_anything:
        raise CannotRunError("no case ran")
