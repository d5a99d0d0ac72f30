"""What an investigation found. A pack is written from this alone."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from vramlab.repro.record import Step
from vramlab.results.model import Case, Run
from vramlab.targets.spec import TargetSpec
from vramlab.virtual.launch import HipRuntime
from vramlab.virtual.machines import Machine

ADAPTER_FOLDER = "adapter"

Status = Literal["reproduces", "not-reproduced", "not-run"]
Layer = Literal["allocator", "offloader", "driver", "caller", "unknown"]


@dataclass
class Proof:
    """A program, and what became of running exactly this text."""

    text: str
    needs_virtual: bool = False
    runs: int = 0
    failures: int = 0
    output: str = ""
    control_output: str | None = None
    """None unless the control was run, and passed."""
    not_run_because: str = ""


@dataclass
class Evidence:
    run: Run
    case: Case
    machine: Machine | None
    rule: str
    expected: str
    observed: str
    hip_runtime: HipRuntime | None = None
    """This machine's copy of the case's real runtime."""
    spec: TargetSpec | None = None
    """None where the target cannot be found here."""
    packages: dict[str, str] = field(default_factory=dict)
    """What the target needs installed, with the versions that the run had."""
    adapter: dict[str, str] = field(default_factory=dict)
    """The user's own modules, redacted, by their paths within ADAPTER_FOLDER."""
    adapter_roots: set[Path] = field(default_factory=set)
    """The folders that those came from."""
    no_adapter_because: str = ""
    adapter_suffices: bool | None = None
    """Whether the script failed with just those copies. None if that was not tried."""
    layer: Layer = "unknown"
    race_check: Literal["clean", "found", "not-made"] = "not-made"
    race_finding: str = ""
    passes_with: list[str] = field(default_factory=list)
    """The sound targets and machines on which the same steps pass."""
    recorded_step_count: int = 0
    steps: list[Step] = field(default_factory=list)
    ran_out_of_time: bool = False
    switches: dict[str, bool] = field(default_factory=dict)
    """Each change that was tried, and whether the steps passed with it."""
    control: str | None = None
    script: Proof | None = None
    c_file: Proof | None = None
    no_script_because: str = ""
    no_c_file_because: str = ""
    rerun: Proof | None = None
    """Where there is no script, the case itself is run again."""
    not_run_because: str = ""

    @property
    def has_vendors_driver(self) -> bool:
        """Whether the vendor's own code answered the calls, with no defect of ours beneath it."""
        has_defects = bool(self.machine and self.machine.defects)
        return not self.case.virtual or (bool(self.hip_runtime) and not has_defects)

    @property
    def proof(self) -> Proof | None:
        return self.script or self.rerun

    @property
    def status(self) -> Status:
        if self.proof is None or not self.proof.runs:
            return "not-run"
        return "reproduces" if self.proof.failures else "not-reproduced"
