"""The hostile machines, as `vramlab exec` gives them to `vramlab run --hardware`."""

from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Rehearsal(NamedTuple):
    machine: str  # a file in machines/, or else a shipped one
    quiet: str  # the shipped machine that it is a hostile form of
    devices: int = 2
    platform: str = "linux"
    variables: tuple = ()

    @property
    def source(self):
        path = HERE / "machines" / f"{self.machine}.yaml"
        return str(path) if path.exists() else self.machine

    @property
    def exec_arguments(self):
        return "--machine", self.source, "--devices", str(self.devices), "--platform", self.platform


SMALL_CGROUP = (("_VRAMLAB_CGROUP_ROOT", str(HERE / "small-cgroup")),)  # 1 GiB is left
MISMATCHED_SMI = (("PYTHONPATH", str(HERE / "mismatched-smi")),)

REHEARSALS = {
    "noisy-neighbour": Rehearsal("noisy-neighbour", "rtx5090"),
    "hidden-neighbour": Rehearsal("hidden-neighbour", "rx7900xtx"),
    "coarse-accounting": Rehearsal("coarse-accounting", "rx9070xt"),
    "wsl-display": Rehearsal("display", "rtx3060", 1, "wsl"),
    "windows-display": Rehearsal("amd-display", "rx9070xt", 1, "windows"),
    "small-cgroup": Rehearsal("rtx5090", "rtx5090", variables=SMALL_CGROUP),
    "no-smi": Rehearsal("no-smi", "rtx5090"),
    "mismatched-smi": Rehearsal("rx7900xtx", "rx7900xtx", variables=MISMATCHED_SMI),
    "two-models": Rehearsal("two-models", "rtx5090"),
}
