"""Make a repro pack for each cause among the known failures of offloaders of PyTorch models.

    python tools/packs.py FOLDER [TARGET...]

A TARGET may have a *. The status is 1 if a cause yields no script that reproduces it.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from vramlab.axes import spell
from vramlab.runner.cases import matches
from vramlab.runner.plan.known_failures import KnownFailure, KnownFailures
from vramlab.targets import registry

VRAMLAB = (sys.executable, "-m", "vramlab")
USUAL_CELL = {"platform": ["linux"], "devices": [2]}
REDUCING_S = 10  # their tests have few steps, and an application is imported again for each try


def causes(globs: list[str]) -> Iterator[tuple[str, KnownFailure]]:
    """For each, its first target and entry. Entries for mixtures only repeat the other causes."""
    names = [name for name, spec in registry.builtins().items() if spec.kind == "model"]
    names = [name for name in names if any(matches(name, glob) for glob in globs)]
    reasons = set()
    for _, entry in KnownFailures.load([], {}).entries:
        target = next(filter(entry.names_target, names), None)
        is_for_mixtures = entry.test == ["test_generated_models_are_right"]
        if target and not is_for_mixtures and entry.reason not in reasons:
            reasons.add(entry.reason)
            yield target, entry


def lack(target: str, entry: KnownFailure) -> str | None:
    spec = registry.resolve(target)
    if reason := spec.missing() or spec.cannot_run("cuda", virtual=True):
        return reason
    return None if entry.covers_version(spec.version()) else f"needs {entry.versions}"


def make_packs(target: str, entry: KnownFailure, out: Path) -> list[str]:
    """The status of each pack that the entry's first test yields."""
    cell = USUAL_CELL | entry.cell.named()
    words = [f"--only={axis}={spell(values[0])}" for axis, values in cell.items()]
    words += ["--virtual", "--strict", "--vendor=cuda", "-n1", f"--target={target}"]
    with tempfile.TemporaryDirectory() as results:
        run = [*VRAMLAB, "run", *words, f"--test={entry.test[0]}", "--out", results]
        repro = [*VRAMLAB, "repro", results, "--out", out, f"--time-limit={REDUCING_S}s"]
        for command in (run, repro):
            subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    return [json.loads(path.read_bytes())["status"] for path in out.glob("*/manifest.json")]


def main(folder: str, *globs: str) -> bool:
    has_failed = False
    for number, (target, entry) in enumerate(causes([*globs] or ["*"]), 1):
        if reason := lack(target, entry):
            print(f"not run: {target} {entry.test[0]}: {reason}", flush=True)
            continue
        out = Path(folder, f"{number:02}-{target}")
        statuses = make_packs(target, entry, out)
        has_failed |= set(statuses) != {"reproduces"}
        print(f"{', '.join(statuses) or 'NO PACK'}: {target} {entry.test[0]}: {out}", flush=True)
    return has_failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
