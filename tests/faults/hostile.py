"""Prints how much of the catalogue is still caught on each hostile machine.

    python tests/faults/hostile.py [MACHINE...]

Each fault meets the tests that it names on the `--hardware` path, with no permission given. The
measure is a quiet machine with the same card, platform and count, on which all is permitted.
"""

import functools
import os
import runpy
import sys
from pathlib import Path

from trials import Trial, judge, suite_tests

from vramlab.targets.faults import PREFIX, catalogue
from vramlab.virtual import launch
from vramlab.virtual.machines import load_machine

GOAL = 0.8
PERMISSIONS = ("--allow-shared", "--risk-windows-crash")
REHEARSALS = runpy.run_path(str(Path(__file__).parents[1] / "hostile/rehearsals.py"))["REHEARSALS"]


@functools.cache
def verdicts_on(source, devices, platform, variables=(), flags=(), names=None):
    """Of each fault's tests, by its name."""
    machine = load_machine(source)
    place = {"vendor": machine.vendor, "machine": None, "devices": devices, "platform": platform}
    cells = {
        Trial(PREFIX + name, test, exact=False): catalogue()[name].cell | place
        for name in names or catalogue()
        for test in catalogue()[name].caught_by
        if suite_tests()[test]["depth"] == "quick"
    }
    base = os.environ | dict(variables)
    environment = launch.environment(machine, devices=devices, platform=platform, base=base)
    by_fault = {}
    for trial, verdict in judge(cells, found=(environment, *flags)).items():
        by_fault.setdefault(trial.target.removeprefix(PREFIX), []).append(verdict)
    return by_fault


def caught(verdicts):
    return [name for name, its in verdicts.items() if any(each.is_a_catch for each in its)]


def score(name):
    it = REHEARSALS[name]
    quiet = tuple(caught(verdicts_on(it.quiet, it.devices, it.platform, flags=PERMISSIONS)))
    verdicts = verdicts_on(it.source, it.devices, it.platform, it.variables, names=quiet)
    missed = set(quiet) - set(caught(verdicts))
    unsafe = {n for n in missed if any(f in v.message for v in verdicts[n] for f in PERMISSIONS)}
    share = 1 - len(missed - unsafe) / (len(quiet) - len(unsafe))
    print(
        f"{name}: {len(quiet) - len(missed)} of {len(quiet)} caught; {len(unsafe)} need a test "
        f"that may not safely run; {share:.0%} of the rest"
    )
    for fault in sorted(missed - unsafe):
        print(f"    {fault}: {'; '.join(v.message or v.outcome for v in verdicts[fault])}")
    return share


if __name__ == "__main__":
    sys.exit(min(map(score, sys.argv[1:] or REHEARSALS)) < GOAL)
