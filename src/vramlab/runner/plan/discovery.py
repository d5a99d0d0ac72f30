"""Finding GPUs from a child process, so that the runner holds no context and survives a driver."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vramlab.errors import refusing
from vramlab.gpu import host
from vramlab.results.model import Card, Gpus, RealHip
from vramlab.runner.plan.inherited import distorting
from vramlab.targets.spec import TargetSpec
from vramlab.virtual import launch, pytorch
from vramlab.virtual.machines import Machine

PROBE_TIMEOUT_S = 90


def discover(vendor: str, environment: Mapping[str, str] | None = None) -> Gpus:
    """The vendor's GPUs as a process with that environment sees them."""
    active = launch.active()
    with refusing():
        gpus = {"vendor": vendor, "platform": host.platform(), "virtual": active is not None}
    if active and environment is None and active.vendor != vendor:
        reason = f"this command runs on the virtual {active.name}, which is {active.vendor}"
        return Gpus.model_validate(gpus | {"unavailable": reason})
    where = {
        "machine": active and active.name,
        "hip_runtime": active and stored(active.hip_runtime),
    }
    return Gpus.model_validate(gpus | where | _ask_child(vendor, environment))


def stored(runtime: launch.HipRuntime | None) -> RealHip | None:
    if runtime is None:
        return None
    return RealHip(version=runtime.version, build=runtime.build, path=runtime.path)


def discover_each(vendors: Iterable[str]) -> dict[str, Gpus]:
    with ThreadPoolExecutor() as pool:
        return {gpus.vendor: gpus for gpus in pool.map(discover, vendors)}


def _ask_child(vendor: str, environment: Mapping[str, str] | None) -> dict[str, object]:
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "vramlab.runner.plan.probe", vendor],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=PROBE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return {"unavailable": f"the {vendor} driver did not answer in {PROBE_TIMEOUT_S} s"}
    if answer := re.search(r"^vramlab-probe (.*)$", child.stdout, re.MULTILINE):
        return dict(json.loads(answer[1]))
    last_words = child.stderr.strip().rpartition("\n")[2]
    return {"unavailable": f"probing {vendor} ended with status {child.returncode}: {last_words}"}


def candidates(gpus: Gpus, count: int) -> dict[int, Card]:
    """The cards to choose `count` from: if that many are free of other users, only those."""
    cards = gpus.testable_cards
    unshared = {number: card for number, card in cards.items() if card.exclusive}
    return unshared if len(unshared) >= count else cards


def exclusive(cards: Sequence[Card]) -> bool | None:
    verdicts = [card.exclusive for card in cards]
    if False in verdicts:
        return False
    return True if verdicts and all(verdicts) else None


def visibility(
    vendor: str, devices: Sequence[int], inherited: Mapping[str, str] = os.environ
) -> dict[str, str]:
    """The variables that show a child only `devices`, out of those that this process sees."""
    # HIP reads CUDA's variable when its own is unset, and PyTorch wants the two to agree.
    names = ["CUDA_VISIBLE_DEVICES"]
    if vendor == "rocm":
        names.insert(0, "HIP_VISIBLE_DEVICES")
    masks = [inherited[name] for name in names if inherited.get(name)]
    entries = [entry.strip() for entry in masks[0].split(",")] if masks else []
    chosen = ",".join(
        entries[device] if device < len(entries) else str(device) for device in devices
    )
    return {name: chosen for name in names if name == names[0] or name in inherited}


def target_environment(
    spec: TargetSpec, base: Mapping[str, str], machine: Machine | None, **where: Any
) -> dict[str, str]:
    """For a process that runs the target, on `machine` or else on the GPUs that this one sees."""
    ignored = distorting(base)
    child = {name: base[name] for name in base if name not in ignored} | spec.environment
    if spec.checkout and spec.checkout.root:  # the child may start in another folder
        child[spec.checkout.variable] = str(spec.checkout.root)
    if machine:
        child = launch.environment(machine, base=launch.without_masks(child), **where)
    return pytorch.environment(child) if spec.uses_torch else child
