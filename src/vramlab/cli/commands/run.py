from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from vramlab.cli.selection import (
    Hardware,
    HipRuntimePath,
    MatrixName,
    Only,
    Require,
    Targets,
    Vendors,
    Virtual,
)
from vramlab.errors import CannotRunError, UsageError

if TYPE_CHECKING:
    from vramlab.runner.execute.options import RunOptions
    from vramlab.runner.plan.planning import RunPlan

Tests = Annotated[
    list[str] | None,
    Option("--test", metavar="TEST", help="Only this test; * is a wildcard. Repeatable."),
]
Keyword = Annotated[str | None, Option("-k", metavar="EXPR", help="As pytest's -k.")]
Processes = Annotated[
    int | None,
    Option("-n", min=0, max=256, metavar="N", help="Workers. Spare ones share a group's cases."),
]
Strict = Annotated[bool, Option("--strict", help="Ignore the known-failure files.")]
KnownFailureFiles = Annotated[
    list[Path] | None,
    Option("--known-failures", metavar="FILE", help="One more known-failure file. Repeatable."),
]
AllowShared = Annotated[
    bool,
    Option("--allow-shared", help="Run filling and crash-prone tests on cards that others use."),
]
MayOverfill = Annotated[
    bool,
    Option("--risk-windows-crash", help="Overfill cards under WSL, which can crash Windows."),
]
PytestArguments = Annotated[
    list[str] | None,
    Argument(metavar="[-- PYTEST_ARGS]", help="Options that run no test are refused."),
]
Duration = Annotated[
    str | None, Option(metavar="TIME", help="How long each soak test lasts, such as 10m.")
]


def command(
    vendors: Vendors = None,
    virtual: Virtual = False,
    hardware: Hardware = False,
    hip_runtime: HipRuntimePath = None,
    targets: Targets = None,
    matrix: MatrixName = "quick",
    only: Only = None,
    require: Require = None,
    tests: Tests = None,
    keyword: Keyword = None,
    processes: Processes = None,
    strict: Strict = False,
    known_failures: KnownFailureFiles = None,
    allow_shared: AllowShared = False,
    may_overfill: MayOverfill = False,
    duration: Duration = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="For generated sequences.")] = 0,
    shard: Annotated[str, Option(metavar="I/N", help="Run part I of N, from 1.")] = "1/1",
    out: Annotated[Path, Option(metavar="DIR", help="For results.")] = Path("vramlab-results"),
    pytest_args: PytestArguments = None,
) -> None:
    """Run the suite on each target in each cell of a matrix."""
    from vramlab.runner.execute.options import RunOptions, parse_shard
    from vramlab.runner.plan.durations import option_seconds
    from vramlab.runner.plan.planning import Request, check_requirements, make_plan
    from vramlab.runner.plan.settings import parse_settings

    if pytest_args and not pytest_args[0].startswith("-"):
        raise UsageError(
            f"unexpected {pytest_args[0]!r}; did you mean --matrix, --target or --test?"
        )
    options = RunOptions(
        out=out.expanduser(),
        seed=seed,
        shard=parse_shard(shard),
        # As for xdist, -n 0 means one thing at a time.
        processes=1 if processes == 0 else processes,
        strict=strict,
        allow_shared=allow_shared,
        may_overfill=may_overfill,
        duration_s=None if duration is None else option_seconds("--duration", duration),
        known_failure_files=known_failures or [],
        test_globs=tests or [],
        keyword=keyword,
        pytest_args=pytest_args or [],
    )
    required = parse_settings("--require", require or [])
    request = Request.from_options(matrix, virtual, hardware, vendors, targets, only, hip_runtime)
    plan = make_plan(request)
    if duration and plan.matrix.depth != "soak":
        raise UsageError(f"--duration is for soak tests, and the matrix {matrix} runs none")
    check_requirements(plan, required)
    _run(plan, options)


def _run(plan: "RunPlan", options: "RunOptions") -> None:
    from vramlab.results.terminal import make_console, print_run
    from vramlab.results.text import printable
    from vramlab.runner.execute.options import program
    from vramlab.runner.execute.progress import live_progress
    from vramlab.runner.execute.session import check_virtual_gpus, execute

    check_virtual_gpus(plan)
    console = make_console()
    for line in plan.where():
        console.print(printable(line))
    with live_progress(console) as show:
        ending = execute(plan, options, show)
    print_run(console, ending.run, program())
    kept = "the earlier results are still" if ending.kept_earlier_run else "the cases so far are"
    kept += f" in {options.out}"
    if ending.write_error:
        raise CannotRunError(f"the run could not go on: {ending.write_error}; {kept}")
    console.print(printable(kept if ending.kept_earlier_run else f"results: {options.out}"))
    if ending.signal_number:
        raise Exit(128 + ending.signal_number)
    if ending.run.failed:
        raise Exit(1)
    if not ending.run.complete:
        raise CannotRunError("the run is incomplete")
    if not ending.run.ran_anything:
        raise CannotRunError("no case ran" + ("" if ending.run.cases else ": no test was selected"))
