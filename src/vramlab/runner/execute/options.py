"""How a plan is to be run, and the command that runs one of its cases again."""

import functools
import os
import re
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

from vramlab.axes import Cell, spell
from vramlab.errors import UsageError
from vramlab.paths import shipped
from vramlab.results.model import Gpus, Shard
from vramlab.runner.plan.matrix import DEFAULT_MATRIX
from vramlab.runner.plan.planning import Placement
from vramlab.virtual import DEFAULT_MACHINES, launch
from vramlab.virtual.machines import load_machine, machine_names

RERUN_FOLDER = "vramlab-rerun"  # so that a rerun does not replace the results that it came from


@dataclass(frozen=True)
class RunOptions:
    out: Path
    seed: int = 0
    shard: Shard = field(default_factory=Shard)
    processes: int | None = None
    strict: bool = False
    allow_shared: bool = False
    may_overfill: bool = False
    duration_s: float | None = None
    known_failure_files: list[Path] = field(default_factory=list)
    test_globs: list[str] = field(default_factory=list)
    keyword: str | None = None
    pytest_args: list[str] = field(default_factory=list)
    # The variable is for vramlab's own tests, which run the runner on tiny suites.
    suite: Path = field(
        default_factory=lambda: Path(os.environ.get("_VRAMLAB_SUITE") or shipped("suite"))
    )

    def for_pytest(self) -> list[str]:
        return ["-k", self.keyword, *self.pytest_args] if self.keyword else self.pytest_args


def parse_shard(text: str) -> Shard:
    numbers = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise UsageError(f"--shard {text}: write I/N with I from 1 to N, such as 2/3")
    return Shard(index=int(numbers[1]), count=int(numbers[2]))


def rerun_command(
    matrix: str, options: RunOptions, placement: Placement, cell: Cell, test: str | None
) -> str:
    words = ["vramlab", "run", "--hardware" if placement.found else "--virtual"]
    words += ["--vendor", cell.vendor, "--target", placement.group.target]
    words += ["--hip-runtime", placement.hip_runtime.path] if placement.hip_runtime else []
    if matrix != DEFAULT_MATRIX:
        words += ["--matrix", matrix]
    settings = [f"{a}={spell(v)}" for a, v in cell.axes().items() if a not in ("vendor", "machine")]
    if placement.machine_source and not _is_implied(matrix, placement.machine_source, cell):
        settings.insert(0, f"machine={placement.machine_source}")
    words += [word for setting in settings for word in ("--only", setting)]
    words += ["--test", test] if test else []
    words += ["--seed", str(options.seed)]
    words += ["--strict"] if options.strict else []
    words += ["--allow-shared"] if options.allow_shared else []
    words += ["--risk-windows-crash"] if options.may_overfill else []
    words += ["--duration", f"{options.duration_s:g}s"] if options.duration_s else []
    for path in options.known_failure_files:
        words += ["--known-failures", str(path)]
    words += ["--out", RERUN_FOLDER]
    words += ["--", *options.pytest_args] if options.pytest_args else []
    return command_line([*_rehearsal_prefix(placement.found), *words])


def _is_implied(matrix: str, machine_source: str, cell: Cell) -> bool:
    return (matrix, machine_source) == (DEFAULT_MATRIX, DEFAULT_MACHINES[cell.vendor])


def _rehearsal_prefix(found: Gpus | None) -> list[str]:
    """Without it, the rerun of a rehearsal would go to real cards."""
    if found is None or not found.machine:
        return []
    source = os.environ.get(launch.SOURCE_VARIABLE, found.machine)
    words = ["vramlab", "exec", "--machine", source, "--devices", str(len(found.cards))]
    if found.cards[0].total_bytes != _memory_bytes(source):
        words += ["--memory", str(found.cards[0].total_bytes)]
    words += ["--hip-runtime", found.hip_runtime.path] if found.hip_runtime else []
    return [*words, "--platform", found.platform, "--"]


@functools.cache
def _memory_bytes(machine: str) -> int | None:
    return load_machine(machine).memory if machine in machine_names() else None


def command_line(words: list[str], *, windows: bool = os.name == "nt") -> str:
    """Quoted for a POSIX shell, or on Windows for PowerShell."""
    if not windows:
        return shlex.join(words)
    quoted = [
        word if re.fullmatch(r"[\w=:./\\-]+", word) else "'" + word.replace("'", "''") + "'"
        for word in words
    ]
    return " ".join(["&", *quoted] if quoted[0].startswith("'") else quoted)


def program() -> str:
    """How the user's own shell reaches this vramlab, which may not be on its PATH."""
    script = shutil.which("vramlab")
    in_session = "NOX_CURRENT_SESSION" in os.environ or "TOX_ENV_NAME" in os.environ
    if script and Path(script).parent == Path(sysconfig.get_path("scripts")) and not in_session:
        return "vramlab"
    return command_line([sys.executable, "-m", "vramlab"])
