"""`vramlab compare`: what an update changed, or where real cards differ from virtual ones."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from vramlab.errors import CannotRunError, UsageError, refusing


def command(
    old: Annotated[
        Path, Argument(metavar="OLD", help="A run's results, a recording, or a survey.")
    ],
    new: Annotated[Path | None, Argument(metavar="[NEW]", help="Another of the same kind.")] = None,
    machine: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="For a survey alone. Default: the nearest shipped one."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """Show what differs between two runs, two recordings, or a survey and a virtual machine.

    The exit status is 1 if something regressed, or if the virtual machine behaves differently,
    and 3 if no case ran in both.
    """
    if new is None:
        _compare_survey(old.expanduser(), machine, as_json)
    elif machine:
        raise UsageError("--machine is for one survey; give either it or a second file")
    else:
        _compare_two([old.expanduser(), new.expanduser()], as_json)


def _compare_two(paths: list[Path], as_json: bool) -> None:
    from vramlab.diagnose.explain.comparison import compare_recordings
    from vramlab.diagnose.watch.files import is_recording
    from vramlab.results.compare import RunComparison, compare_runs
    from vramlab.results.store import check_size, load_run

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


def _compare_survey(path: Path, machine_name: str | None, as_json: bool) -> None:
    from vramlab.diagnose.watch.files import is_recording
    from vramlab.results.store import load_run
    from vramlab.runner.plan.matrix import machine_source
    from vramlab.survey.rerun import compare_with_virtual
    from vramlab.virtual.machines import load_machine

    if is_recording(path):
        raise UsageError(f"{path} is a recording; give another to compare it with")
    survey = load_run(path)
    machine = load_machine(machine_source(machine_name)) if machine_name else None
    with refusing(path):
        comparison = compare_with_virtual(survey, machine)
    print(json.dumps(comparison.as_json(), indent=1) if as_json else comparison.render())
    if comparison.behaviour:
        raise Exit(1)
    if not all(gpus.compared for gpus in comparison.gpus):
        raise CannotRunError("no case ran on both machines, so nothing was compared")
