"""`vramlab plan`: the cells of a run, or the jobs of a fleet."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from vramlab.cli.selection import Hardware, HipRuntimePath, Only, Require, Targets, Vendors, Virtual
from vramlab.errors import UsageError


def command(
    vendors: Vendors = None,
    virtual: Virtual = False,
    hardware: Hardware = False,
    hip_runtime: HipRuntimePath = None,
    targets: Targets = None,
    matrix: Annotated[
        str | None, Option(metavar="NAME|FILE", help="A shipped matrix such as full, or a file.")
    ] = None,
    only: Only = None,
    require: Require = None,
    github: Annotated[
        bool, Option("--github", help="Print the runners' jobs, as a GitHub Actions matrix.")
    ] = False,
    runners: Annotated[
        Path | None, Option(metavar="FILE", help="For --github. Default: matrix/runners.yaml.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="For --github: save the plan, so that `report` can check it."),
    ] = None,
) -> None:
    """Show the cells that a run would cover."""
    from vramlab.results import store
    from vramlab.results.terminal import make_console
    from vramlab.runner import fleet
    from vramlab.runner.plan.listing import plan_lines
    from vramlab.runner.plan.matrix import DEFAULT_MATRIX
    from vramlab.runner.plan.planning import Request, check_requirements, make_plan
    from vramlab.runner.plan.settings import parse_settings

    if (runners or out) and not github:
        raise UsageError(f"{'--runners' if runners else '--out'} goes with --github")
    if github and hip_runtime is not None:
        raise UsageError("--hip-runtime is for this machine, and --github plans for others")
    required = parse_settings("--require", require or [])
    request = Request.from_options(
        matrix or DEFAULT_MATRIX, virtual, hardware, vendors, targets, only, hip_runtime
    )
    if not github:
        plan = make_plan(request)
        check_requirements(plan, required)
        make_console().print("\n".join(plan_lines(plan)))
        return
    duties = fleet.load_duties(runners and runners.expanduser(), request, matrix)
    expected = fleet.expected_run(duties)
    if out:
        out = out.expanduser()
        with store.writing_to(out, [store.RESULTS]):
            store.write_whole(out / store.RESULTS, expected.model_dump_json(indent=1).encode())
    print(json.dumps(fleet.job_matrix(duties, require or [])))
