"""`python -m vramlab.survey.child PARENT_PID COMMAND...`: whatever a survey must be able to end.

The command is one of vramlab's own, or `look FILE VENDOR...`, which describes the machine.
"""

import platform
import runpy
import sys
from pathlib import Path

from vramlab.runner.worker.lifetime import die_with_parent


def look(out: str, *vendors: str) -> None:
    from vramlab.results.model import Environment
    from vramlab.results.store import write_whole
    from vramlab.runner.plan.discovery import discover_each
    from vramlab.runner.plan.environment import package_versions

    environment = Environment(
        system=platform.platform(),
        python=platform.python_version(),
        packages=package_versions(),
        gpus=list(discover_each(vendors).values()),
    )
    write_whole(Path(out), environment.model_dump_json().encode())


if __name__ == "__main__":
    die_with_parent(int(sys.argv.pop(1)))
    if sys.argv[1] == "look":
        look(*sys.argv[2:])
    else:
        runpy.run_module("vramlab", run_name="__main__")
