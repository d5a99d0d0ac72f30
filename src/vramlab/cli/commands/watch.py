import os
import shlex
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

# Options after the command's name are the command's, even without `--`.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def command(
    words: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND...", help="What to record.", show_default=False),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to record. By default, a new file here."),
    ] = None,
    allocations: Annotated[
        bool,
        typer.Option(
            "--allocations",
            help="Record PyTorch's allocations too, for `replay`, and so that `explain` names "
            "what holds the memory.",
        ),
    ] = False,
) -> None:
    """Record the memory of a command and its children, for `explain` and `compare`.

    The exit status is the command's.
    """
    from vramlab.diagnose.watch.session import watch

    path = out or Path(f"vramlab-watch-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.jsonl")
    status = watch(words, path, allocations=allocations)
    print(f"vramlab: recorded; see `vramlab explain {shlex.quote(str(path))}`", file=sys.stderr)
    raise typer.Exit(status)
