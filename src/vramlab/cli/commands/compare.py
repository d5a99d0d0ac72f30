"""`vramlab compare`: what an update changed."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from vramlab.errors import CannotRunError, UsageError


def command(
    old: Annotated[Path, Argument(metavar="OLD", help="A run's results, or a recording.")],
    new: Annotated[Path, Argument(metavar="NEW", help="Another of the same kind.")],
    as_json: Annotated[bool, Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """Show what differs between two runs, or between two recordings.

    The exit status is 1 if something regressed, and 3 if no case ran in both runs.
    """
    from vramlab.diagnose.explain.comparison import compare_recordings
    from vramlab.diagnose.watch.files import is_recording
    from vramlab.results.compare import RunComparison, compare_runs
    from vramlab.results.store import check_size, load_run

    paths = [old.expanduser(), new.expanduser()]
    recordings = [path for path in paths if is_recording(path)]
    runs = [load_run(path) for path in paths if path not in recordings]
    if recordings and runs:
        raise UsageError(
            f"{recordings[0]} is a recording and the other is a run; give two of a kind"
        )
    for path in recordings:
        check_size(path, path.stat().st_size)
    comparison = compare_runs(*runs) if runs else compare_recordings(*recordings)
    print(json.dumps(comparison.as_json(), indent=1) if as_json else comparison.render())
    if comparison.regressed:
        raise Exit(1)
    if isinstance(comparison, RunComparison) and not comparison.compared:
        raise CannotRunError("no case ran in both runs, so nothing was compared")
