import contextlib
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from vramlab.cli.commands.run import AllowShared, MayOverfill
from vramlab.cli.selection import Vendors
from vramlab.errors import CannotRunError, UsageError

_DEFAULT_OUT = Path("vramlab-survey.json")


def command(
    vendors: Vendors = None,
    allow_shared: AllowShared = False,
    may_overfill: MayOverfill = False,
    time_limit: Annotated[
        str, Option(metavar="TIME", help="It ends within this, finished or not.")
    ] = "10m",
    out: Annotated[Path, Option(metavar="FILE", help="For the answers.")] = _DEFAULT_OUT,
) -> None:
    """Test the GPUs found, and write one small file that is fit to share.

    The exit status is 1 if a case failed, and 3 if there is no GPU or the survey is unfinished.
    """
    from vramlab.results.findings import findings, ran_on
    from vramlab.results.model import UNEXPECTED
    from vramlab.results.text import counted, printable
    from vramlab.runner.plan.durations import option_seconds
    from vramlab.runner.plan.settings import parse_value
    from vramlab.sizes import format_size
    from vramlab.survey.surveying import RESERVE_S, take_survey
    from vramlab.virtual import DEFAULT_MACHINES

    def say(text: str) -> None:
        with contextlib.suppress(OSError):  # a terminal that hangs up must not cost the file
            print(printable(text), flush=True)

    limit_s, out = option_seconds("--time-limit", time_limit), out.expanduser()
    if limit_s <= RESERVE_S:
        raise UsageError(f"--time-limit: a survey keeps {RESERVE_S:g} s for ending; give it more")
    if out.is_dir():
        raise UsageError(f"--out {out} is a folder; name a file, such as {out / _DEFAULT_OUT}")
    words = [word for words in vendors or DEFAULT_MACHINES for word in words.split(",")]
    chosen = list(dict.fromkeys(str(parse_value("vendor", word)) for word in words))
    flags = ["--allow-shared"] if allow_shared else []
    flags += ["--risk-windows-crash"] if may_overfill else []
    ending = take_survey(out, chosen, flags, limit_s, say)
    run = ending.run
    for first, *alike in findings(run.cases, *UNEXPECTED):
        more = f" and {counted(len(alike), 'other case')}" if alike else ""
        say(f"{first.outcome.upper()} {first.id}{more}\n  {first.message.partition(chr(10))[0]}")
    for note in dict.fromkeys(run.notes):
        say(f"note: {note}")
    size = format_size(out.stat().st_size)
    say(f"survey of {ran_on(run.cases)} in {run.duration_s:.0f} s: {out} ({size})")
    if ending.signal_number:
        raise Exit(128 + ending.signal_number)
    if run.failed:
        raise Exit(1)
    if ending.unfinished:
        raise CannotRunError(f"not finished: {', '.join(dict.fromkeys(ending.unfinished))}")
    if not run.ran_anything:
        raise CannotRunError("no case ran")
