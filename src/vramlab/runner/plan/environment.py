"""What a run records about where it was made."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor

from vramlab.results.model import Environment, Gpus
from vramlab.runner.plan.discovery import discover, stored
from vramlab.runner.plan.planning import Placement, RunPlan
from vramlab.targets.origins import origins_of
from vramlab.targets.spec import installed_version
from vramlab.virtual import launch
from vramlab.virtual.machines import Machine, load_machine, machine_names

COMMON_PACKAGES = ("vramlab", "pytest", "hypothesis", "nvidia-ml-py", "amdsmi", "torch")


def package_versions() -> dict[str, str]:
    return {
        package: version for package in COMMON_PACKAGES if (version := installed_version(package))
    }


def describe_environment(plan: RunPlan) -> Environment:
    specs = {placement.spec.name: placement.spec for placement in plan.placements}
    machines = [placement.machine for placement in plan.placements if placement.machine]
    shipped_names = machine_names()
    for gpus in plan.found.values():
        machines += [load_machine(gpus.machine)] if gpus.machine in shipped_names else []
    used = {n: v for spec in specs.values() for n, v in origins_of(spec).packages.items()}
    return Environment(
        system=platform.platform(),
        python=platform.python_version(),
        packages=package_versions() | used,
        targets={name: spec.version() for name, spec in specs.items()},
        gpus=[*plan.found.values(), *_virtual_gpus(plan.placements, plan.hip_runtime)],
        machines={machine.name: machine.model_dump(mode="json") for machine in machines},
    )


def _virtual_gpus(placements: list[Placement], runtime: launch.HipRuntime | None) -> list[Gpus]:
    """One card of each machine under each platform, since SMI's gaps depend on both."""
    kinds = {
        (p.machine.name, p.group.environment.platform): p.machine
        for p in placements
        if p.machine and not p.refusal
    }
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda key: discover_virtual(kinds[key], key[1], runtime), kinds))


def discover_virtual(
    machine: Machine, platform_name: str, runtime: launch.HipRuntime | None = None
) -> Gpus:
    environment = launch.environment(
        machine, platform=platform_name, base=launch.without_masks(os.environ), hip_runtime=runtime
    )
    where = {"virtual": True, "machine": machine.name, "platform": platform_name}
    return discover(machine.vendor, environment).model_copy(
        update=where | {"hip_runtime": stored(runtime)}
    )
