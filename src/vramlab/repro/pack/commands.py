"""The commands that a pack gives its reader."""

import yaml

from vramlab.axes import Cell, spell
from vramlab.repro.evidence import Evidence
from vramlab.runner.plan.matrix import DEFAULT_MATRIX, matrix_names
from vramlab.virtual.machines import Machine, load_machine, machine_names

MACHINE_FILE = "machine.yaml"
REQUIREMENTS_FILE = "requirements.txt"
HIP_PLACEHOLDER = "PATH_TO_HIP"


def requirements(evidence: Evidence) -> list[str]:
    return [f"{name}=={version}" for name, version in evidence.packages.items()]


def machine_profile(evidence: Evidence) -> str | None:
    """The virtual machine as a file, unless it is a shipped one, which its name will find."""
    machine = evidence.machine
    if machine is None:
        return None
    if machine.name in machine_names() and _keys(load_machine(machine.name)) == _keys(machine):
        return None
    return yaml.safe_dump(_keys(machine), sort_keys=False)


def _keys(machine: Machine) -> dict[str, object]:
    return machine.model_dump(mode="json", exclude_none=True)


def exec_words(
    evidence: Evidence, machine_file: str = MACHINE_FILE, *, is_for_here: bool = False
) -> list[str]:
    """What puts a command on the case's virtual GPUs. Nothing, for hardware."""
    if evidence.machine is None:
        return []
    cell = Cell.from_axes(evidence.case.cell)
    words = ["vramlab", "exec", "--machine", _machine_word(evidence, machine_file)]
    words += _runtime_words(evidence, is_for_here)
    return [*words, "--devices", str(cell.devices), "--platform", cell.platform, "--"]


def rerun_words(
    evidence: Evidence,
    machine_file: str = MACHINE_FILE,
    program: list[str] | None = None,
    *,
    is_for_here: bool = False,
) -> list[str]:
    """Runs the case alone, with no file of the reporter's but those in the pack."""
    case, plan, program = evidence.case, evidence.run.plan, program or ["vramlab"]
    settings = dict(case.cell)
    prefix = []
    if "machine" in settings:
        settings["machine"] = _machine_word(evidence, machine_file)
    elif evidence.machine:  # `run --hardware` was rehearsed under `exec`
        prefix = [*program, *exec_words(evidence, machine_file, is_for_here=is_for_here)[1:]]
    words = [*prefix, *program, "run", "--virtual" if case.virtual and not prefix else "--hardware"]
    words += ["--vendor", str(settings.pop("vendor")), "--target", case.target]
    words += [] if prefix else _runtime_words(evidence, is_for_here)
    matrix = plan.matrix if plan.matrix in matrix_names() else plan.depth
    if matrix != DEFAULT_MATRIX:
        words += ["--matrix", matrix]
    for axis, value in settings.items():
        words += ["--only", f"{axis}={spell(value)}"]
    if "::" in case.test:
        words += ["--test", case.test]
    return [*words, "--seed", str(evidence.run.seed), "--strict"]


def _runtime_words(evidence: Evidence, is_for_here: bool) -> list[str]:
    """The reporter's path is private, and of no use to the reader."""
    if evidence.hip_runtime is None:
        return []
    return ["--hip-runtime", evidence.hip_runtime.path if is_for_here else HIP_PLACEHOLDER]


def _machine_word(evidence: Evidence, machine_file: str) -> str:
    if evidence.machine is None:
        return str(evidence.case.cell.get("machine"))
    return machine_file if machine_profile(evidence) else evidence.machine.name
