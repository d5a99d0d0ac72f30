"""From the user's word to a runtime that is known to start."""

import dataclasses
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from vramlab.errors import CannotRunError
from vramlab.gpu.hip import spell_version
from vramlab.virtual import launch
from vramlab.virtual.machines import Machine, load_machine
from vramlab.virtual.real_hip import finding, links

_TRIAL_LIMIT_S = 120
_WIDELY_KNOWN_MACHINE = "mi300x"  # old runtimes know its architecture too


def open_runtime(word: str, machines: Iterable[Machine] = ()) -> launch.HipRuntime:
    """The runtime at a file or a prefix, once it has started on each of `machines`, or on one."""
    if reason := launch.why_unavailable():
        raise CannotRunError(reason)
    library = finding.find_library(word)
    prefix = links.make_prefix(library)
    runtime = launch.HipRuntime(str(library), "", finding.build_of(library), str(prefix))
    for machine in list(machines) or [load_machine(_WIDELY_KNOWN_MACHINE)]:
        runtime = dataclasses.replace(runtime, version=_version_on(machine, runtime))
    return runtime


def _version_on(machine: Machine, runtime: launch.HipRuntime) -> str:
    base = launch.without_masks(os.environ)
    base.pop("VRAMLAB_CHECK", None)  # the trial is no part of a command that is being checked
    failure = f"{runtime.path} does not start on the virtual {machine.name}"
    failure += f" ({machine.architecture})" if machine.architecture else ""
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-S", Path(__file__).with_name("trial.py")],
            env=launch.environment(machine, base=base, hip_runtime=runtime),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TRIAL_LIMIT_S,
        )
    except subprocess.TimeoutExpired:
        raise CannotRunError(f"{failure}: no answer in {_TRIAL_LIMIT_S} s") from None
    answer = re.search(r"^vramlab-hip (\d+)$", child.stdout, re.MULTILINE)
    if answer is None:
        words = child.stderr.replace(f"{runtime.prefix}/lib/", "").strip().splitlines()[-3:]
        words += [f"it was ended by signal {-child.returncode}"] if child.returncode < 0 else []
        if "hipErrorNoDevice" in child.stderr:
            words.append("if the card is newer than the runtime, choose another machine")
        raise CannotRunError(f"{failure}: {'; '.join(words) or f'status {child.returncode}'}")
    return spell_version(int(answer[1]))
