"""The environment that goes into a pack, and the vendors' own dumps, which do not."""

import contextlib
import os
import platform
import shutil
import sys
from pathlib import Path
from typing import Any

from vramlab.diagnose.watch.inject._vramlab_watch import facts
from vramlab.repro.evidence import Evidence
from vramlab.repro.trial.bench import gpus_of, run_program
from vramlab.runner.plan.environment import COMMON_PACKAGES

_DUMP_LIMIT_S = 120.0
_DUMPS = {
    "cuda": {"nvidia-smi-q.txt": ["nvidia-smi", "-q"], "nvidia-smi-L.txt": ["nvidia-smi", "-L"]},
    "rocm": {
        "rocminfo.txt": ["rocminfo", "--support"],
        "amd-smi-static.txt": ["amd-smi", "static"],
        "hipinfo.txt": ["hipInfo"],
    },
}
_MOST_DUMP_BYTES = 4_000_000


def describe(evidence: Evidence) -> dict[str, Any]:
    """Only what is named here is included. Cards' UUIDs and PCI addresses are not."""
    recorded, case = evidence.run.environment, evidence.case
    gpus = gpus_of(evidence.run, case)
    cards, runtime = gpus.cards if gpus else [], evidence.hip_runtime
    # The run's other targets are not this report's business.
    wanted = {*COMMON_PACKAGES, *evidence.packages}
    packages = {name: version for name, version in recorded.packages.items() if name in wanted}
    return {
        "format": 1,
        "virtual": case.virtual,
        "hip_runtime": runtime and {"version": runtime.version, "build": runtime.build},
        "cell": case.cell,
        "system": recorded.system,
        "python": recorded.python,
        "packages": packages,
        "target": {"name": case.target, "version": recorded.targets.get(case.target)},
        "driver": {
            "library": runtime.path if runtime else gpus and gpus.driver_path,
            "version": gpus and gpus.driver_version,
            "kernel_driver_version": gpus and gpus.smi_driver_version,
        },
        "cards": [card.model_dump(include={"name", "total_bytes", "integrated"}) for card in cards],
        # A run does not record these, so they are of the machine and shell that made the pack.
        "when_packed": {
            "distribution": _distribution(),
            "processor": _processor(),
            "kernel": f"{platform.system()} {platform.release()} {platform.machine()}",
            "variables": facts.environment(),
        },
    }


def vendor_dumps(vendor: str, *, uses_torch: bool) -> dict[str, str]:
    commands = dict(_DUMPS[vendor])
    if uses_torch:
        commands["collect_env.txt"] = [sys.executable, "-P", "-m", "torch.utils.collect_env"]
    return {
        name: run_program(command, os.environ, _DUMP_LIMIT_S, _MOST_DUMP_BYTES).output
        for name, command in commands.items()
        if shutil.which(command[0])
    }


def _distribution() -> str:
    with contextlib.suppress(OSError):
        return platform.freedesktop_os_release().get("PRETTY_NAME", "")
    return f"{platform.system()} {platform.version()}"


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text("utf-8", errors="replace").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor()
