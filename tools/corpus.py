"""Try the suite on real bugs: a case must fail on the release that has one, and pass on the next.

    python tools/corpus.py [REPORT...]

With no REPORT, or part of one, it tries all of real_bugs/bugs.yaml. Releases are kept in the cache.

It fails if a catch no longer flips, or a release cannot run. For an entry without a case it runs
the whole cell and shows what flips; check in the fix's diff that it is the cause, then record it.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from corpus_entries import FOLDER, Bug, Release, figures, load_bugs
from fetching import cache_folder, call, stop

from vramlab.errors import UsageError
from vramlab.outcomes import NotRun
from vramlab.results.model import Case
from vramlab.results.store import load_run

CELL = ("--virtual", "--vendor=cuda", "--only=platform=linux", "--only=devices=2")


def overlay(requirements: Collection[str], *options: str) -> Path:
    """A folder with these packages, to go before the environment's."""
    name = re.sub(r"[^\w.+]+", "-", "+".join(requirements))
    with cache_folder(f"corpus-{sys.implementation.cache_tag}", name) as (folder, is_new):
        if is_new:
            pip = (sys.executable, "-m", "pip", "install", "--no-compile")
            call(*pip, f"--target={folder}", *options, *requirements)
    return folder


def run(release: Release, tests: Iterable[str] = ()) -> list[Case]:
    """These tests, or all."""
    # Resolving a release's requirements, or those of its build, would fetch another torch.
    alone = ("--no-deps", "--no-build-isolation")
    folders = [overlay([f"{release.package}=={release.version}"], *alone)]
    folders += [overlay(release.requires)] if release.requires else []
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "vramlab", "run", *CELL, "-n1", "--strict", "--out", out]
        command += [f"--target={release.target}", *(f"--test={test}" for test in tests)]
        done = subprocess.run(command, cwd=FOLDER, env=environment, capture_output=True, text=True)
        if done.returncode not in (0, 1):
            raise NotRun(f"{release} did not run:\n{done.stdout}{done.stderr}")
        cases = load_run(out).cases
    if not any("::" in case.test and case.outcome in ("passed", "failed") for case in cases):
        raise NotRun(f"{release} reached no test:\n{done.stdout}{done.stderr}")
    return cases


class Trials:
    """Starting PyTorch costs more than a case, so one run serves every bug that shares it."""

    def __init__(self, bugs: Collection[Bug]) -> None:
        self._bugs = bugs
        self._cases: dict[tuple[Release, frozenset[str]], list[Case]] = {}

    def pairs(self, bug: Bug) -> list[tuple[Case, Case]]:
        """Before the fix and after it: the bug's own cases, or all of the cell that fail before."""
        before = self._cases_of(bug.before)
        if bug.test:
            before = [case for case in before if bug.is_shown_by(case)]
            after = self._cases_of(bug.after)
        else:
            before = [case for case in before if case.outcome == "failed"]
            after = self._cases_of(bug.after, [case.test for case in before]) if before else []
        by_id = {case.id: case for case in after}
        return [(case, by_id[case.id]) for case in before if case.id in by_id]

    def _cases_of(self, release: Release, more_tests: Iterable[str] = ()) -> list[Case]:
        if any(release == bug.before and not bug.test for bug in self._bugs):
            tests = frozenset[str]()
        else:
            named = [bug.test for bug in self._bugs if release in (bug.before, bug.after)]
            tests = frozenset([*filter(None, named), *more_tests])
        if (release, tests) not in self._cases:
            self._cases[release, tests] = run(release, tests)
        return self._cases[release, tests]


def flips(before: Case, after: Case) -> bool:
    return (before.outcome, after.outcome) == ("failed", "passed")


def is_caught(bug: Bug, pairs: Collection[tuple[Case, Case]]) -> bool:
    """No flip is credited until the entry names its case and its message."""
    if bug.message is None or not pairs:
        return False
    return all(flips(old, new) and re.search(bug.message, old.message) for old, new in pairs)


def describe(before: Case, after: Case) -> str:
    axes = [each for each in ("current_device", "pinned", "async") if each in before.cell]
    name = " ".join([before.test.rpartition("::")[2], *(f"{a}={before.cell[a]}" for a in axes)])
    old, new = (" ".join([case.outcome, *case.message.split()])[:200] for case in (before, after))
    return f"    {name}\n      before: {old}\n      after: {new}"


def judge(bug: Bug, trials: Trials) -> tuple[str, list[str]]:
    """A verdict, in capitals if it fails the run, and the lines that bear it out."""
    try:
        pairs = trials.pairs(bug)
    except NotRun as error:
        return "NOT RUN", [str(error)]
    if is_caught(bug, pairs):
        return "caught", [describe(*pairs[0])]
    if bug.test:
        details = [describe(*pair) for pair in pairs]
        return "NO LONGER CAUGHT", details or [f"    {bug.test} did not run on both"]
    flipped = [describe(*pair) for pair in pairs if flips(*pair)]
    return "missed", [f"    {len(pairs)} fail before the fix, and {len(flipped)} flip", *flipped]


def main(words: list[str]) -> None:
    started_s = time.monotonic()
    try:
        bugs = load_bugs()
    except UsageError as error:
        stop(str(error))
    if strays := [word for word in words if not any(word in bug.report for bug in bugs)]:
        stop(f"no report has {strays[0]!r} in its name: {', '.join(bug.report for bug in bugs)}")
    bugs = [bug for bug in bugs if not words or any(word in bug.report for word in words)]
    trials, verdicts = Trials(bugs), []
    for bug in bugs:
        verdict, details = judge(bug, trials)
        verdicts.append((bug, verdict))
        title = f"{verdict}: {bug.report}, {bug.package} {bug.buggy} to {bug.fixed}"
        print(title, *details, sep="\n", flush=True)
    tried = [bug for bug, verdict in verdicts if verdict != "NOT RUN"]
    caught = [bug for bug, verdict in verdicts if verdict == "caught"]
    print("", *figures(tried, caught), sep="\n")
    for bug, verdict in verdicts:
        if verdict != "caught":
            print(f"{verdict}: {bug.report}.", bug.missed or "")
    print(f"On virtual GPUs, in {time.monotonic() - started_s:.0f} s.")
    sys.exit(any(verdict not in ("caught", "missed") for _, verdict in verdicts))


if __name__ == "__main__":
    main(sys.argv[1:])
