"""`vramlab exec`: run any command on virtual GPUs."""

import signal
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vramlab import children
from vramlab.cli.selection import HipRuntimePath
from vramlab.errors import CannotRunError, UsageError, refusing
from vramlab.sizes import format_size, parse_size

if TYPE_CHECKING:
    from vramlab.diagnose.watch.session import Session

# Options after the command's name are the command's, even without `--`.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def command(
    words: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="What to run.", show_default=False)
    ],
    machine: Annotated[
        str, typer.Option(metavar="NAME|FILE", help="A machine such as rtx5090, or a profile.")
    ],
    devices: Annotated[int, typer.Option(metavar="N", help="How many cards, 1 to 8.")] = 1,
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Each card's memory, such as 8GiB.")
    ] = None,
    platform: Annotated[str, typer.Option(metavar="P", help="linux, wsl or windows.")] = "linux",
    hip_runtime: HipRuntimePath = None,
    check: Annotated[
        bool, typer.Option("--check", help="Report races, use after free and memory misuse.")
    ] = False,
    is_dry: Annotated[
        bool, typer.Option("--dry", help="Predict memory: PyTorch's large tensors get no contents.")
    ] = False,
    allocations: Annotated[
        bool,
        typer.Option(
            "--allocations",
            help="Say what holds PyTorch's memory, and whether the run fits. --dry does too.",
        ),
    ] = False,
) -> None:
    """Run a command, and every process that it starts, on virtual GPUs that they share.

    The exit status is the command's. If that is 0 and --check found something, it is 1.
    If --check found nothing but could not check every process, it is 3.
    """
    from vramlab.virtual import dry, launch, machines, pytorch, surroundings
    from vramlab.virtual.real_hip.opening import open_runtime

    if reason := launch.why_unavailable():
        raise CannotRunError(reason)
    profile = machines.load_machine(machine).for_programs()
    if is_dry and profile.vendor != "cuda":
        raise UsageError(
            f"--dry needs a cuda machine, since only PyTorch's CUDA build runs on virtual GPUs; "
            f"for a card of {profile.name}'s size, add --memory"
        )
    with refusing("--memory"):
        memory_bytes = None if memory is None else parse_size(memory)
    on_machine = partial(
        launch.environment, profile, devices=devices, platform=platform, memory_bytes=memory_bytes
    )
    child, under = pytorch.environment(on_machine()), ""
    if hip_runtime is not None:
        launch.check_real_hip(profile, platform)
        with refusing("--hip-runtime"):
            runtime = open_runtime(hip_runtime, [profile])
        child = on_machine(hip_runtime=runtime)
        under = f", under AMD's real HIP {runtime.version} ({runtime.path})"
    is_shipped = machine in machines.machine_names()
    child[launch.SOURCE_VARIABLE] = machine if is_shipped else str(Path(machine).absolute())
    size = format_size(memory_bytes or profile.memory)
    cards = f"{devices} x {profile.device_name} ({size}, {platform})"
    _say(f"running on virtual GPUs: {cards}{under}")
    with surroundings.around(child, profile.vendor, platform) as child, ExitStack() as stack:
        reads = stack.enter_context(dry.read_log()) if is_dry else None
        child = reads.environment(child) if reads else child
        session = None
        if allocations or is_dry:
            from vramlab.diagnose.watch.session import temporary_session

            session = stack.enter_context(temporary_session(profile.name, platform))
            child = session.environment(child)
        code, check_code = _run_checked(words, child) if check else (_run(words, child), 0)
        outcome = reads.outcome() if reads else None
        for text in dry.describe(outcome, code) if reads else ():
            _say(text)
        if session:
            _predict(session, code, outcome.reads.total() if outcome else 0)
    raise typer.Exit(children.shell_status(check_code or code))


def _predict(session: "Session", code: int, absent_reads: int) -> None:
    from rich.console import Console

    from vramlab.diagnose.explain.prediction import show_prediction
    from vramlab.diagnose.watch.recording import load_recording

    session.end(code)
    try:
        recording = load_recording(session.path)
    except UsageError as error:  # the command may have cleared the temporary folder
        _say(f"predicted: could not tell: {error}")
        return
    show_prediction(recording, Console(stderr=True, highlight=False), absent_reads=absent_reads)


def _run_checked(words: list[str], child: dict[str, str]) -> tuple[int, int]:
    """The command's own return code, and the one that takes its place, if any."""
    from vramlab.virtual.check import descendants, reports, wording

    strangers = descendants.adopt_orphans()
    # Within this block a signal does not end us, so the verdict is always given.
    with reports.inbox() as inbox, children.running(words, inbox.environment(child)) as process:
        code = _said_if_signal(descendants.wait_for_command(process))
        # Whoever ended the command by a signal wants no further wait.
        limit_s = 0 if code < 0 else descendants.PATIENCE_S
        still_running, stopped_by = descendants.wait_for_background(limit_s, strangers)
        verdict = inbox.verdict(still_running)
        _say(wording.render(verdict))
    return code, -stopped_by if stopped_by else code or verdict.exit_status


def _run(words: list[str], child: dict[str, str]) -> int:
    with children.running(words, child) as process:
        return _said_if_signal(process.wait())


def _said_if_signal(code: int) -> int:
    if code < 0:
        _say(f"the command was ended by signal {-code} ({signal.strsignal(-code)})")
    return code


def _say(text: str) -> None:
    print(f"vramlab: {text}", file=sys.stderr, flush=True)
