"""Which of a run's cases get a pack."""

import difflib
import hashlib
import re
from dataclasses import dataclass

from vramlab.errors import UsageError
from vramlab.harness.lab import FINDING_RULES
from vramlab.repro import record
from vramlab.results.model import Case, Run
from vramlab.results.text import printable, under
from vramlab.runner.cases import matches, names_test
from vramlab.steps.declaration import Trait
from vramlab.targets import registry

_FAILING = ("failed", "known-failure")
_CHOICES_SHOWN = 8


@dataclass(frozen=True)
class FailureGroup:
    cases: list[Case]
    """Those that broke one rule with one target and vendor, the best to report first."""

    @property
    def folder_name(self) -> str:
        """Safe on any file system, and free of a library's path."""
        key = _key(self.cases[0])
        target, vendor = self.cases[0].target, self.cases[0].cell.get("vendor")
        test = self.cases[0].test.partition("[")[0].rpartition("::")[2].removeprefix("test_")
        name = re.sub(
            r"[^a-z0-9]+", "-", f"{registry.without_path(target)} {vendor} {test}".lower()
        )
        return f"{name[:72].strip('-')}-{hashlib.sha256(ascii(key).encode()).hexdigest()[:6]}"


def broken_rule(case: Case) -> str:
    return str(case.details.get("rule") or case.message.partition("\n")[0])


def recorded_steps(case: Case) -> list[record.Step]:
    steps = case.details.get("steps") or []
    if not record.is_well_formed(steps):
        raise UsageError(f"{printable(case.id)}: its recorded steps are damaged")
    return steps


def distinct_failures(run: Run) -> list[FailureGroup]:
    return _grouped([case for case in run.cases if case.outcome in _FAILING])


def find_failure(run: Run, wanted: str) -> FailureGroup:
    """`wanted` is a case's id, a test's name, or either with * in it."""
    named = [case for case in run.cases if case.id == wanted] or [
        case for case in run.cases if _is_named(case, wanted)
    ]
    failures = _grouped([case for case in named if case.outcome in _FAILING])
    if len(failures) == 1:
        return failures[0]
    if failures:
        runtimes = {failure.cases[0].hip_runtime for failure in failures}
        choice = "name one" + (", and its runtime with --hip-runtime" if len(runtimes) > 1 else "")
        raise UsageError(f"{wanted!r} matches different failures; {choice}:{_listed(failures)}")
    if named:
        outcomes = ", ".join(sorted({case.outcome for case in named}))
        raise UsageError(f"{wanted!r} did not fail in this run ({outcomes})")
    failed = [case.id for case in run.cases if case.outcome in _FAILING]
    nearest = difflib.get_close_matches(wanted, failed[:2000], n=1)
    if nearest:
        raise UsageError(f"the run has no case {wanted!r}; did you mean {nearest[0]!r}?")
    choices = f"; these failed:{_listed(distinct_failures(run))}" if failed else ""
    raise UsageError(f"the run has no case {wanted!r}{choices}")


def _is_named(case: Case, wanted: str) -> bool:
    ids = (case.id, case.id.partition("::")[2])
    return any(matches(spelling, wanted) for spelling in ids) or names_test(wanted, case.test)


def _listed(failures: list[FailureGroup]) -> str:
    firsts = [failure.cases[0] for failure in failures[:_CHOICES_SHOWN]]
    ids = [printable(case.id + under(case.hip_runtime)) for case in firsts]
    if len(failures) > len(ids):
        ids.append(f"and {len(failures) - len(ids)} more")
    return "".join(f"\n  {line}" for line in ids)


def _key(case: Case) -> tuple[str | bool, ...]:
    rule = broken_rule(case)
    if case.known_failure:
        rule = case.known_failure.reason
    elif "rule" not in case.details:  # all crashes read alike
        rule = f"{case.test.partition('[')[0]}: {rule.partition(':')[0]}"
    key = case.target, str(case.cell.get("vendor")), case.virtual, re.sub(r"\d+", "N", rule)
    return (*key, case.hip_runtime) if case.hip_runtime else key


def _grouped(cases: list[Case]) -> list[FailureGroup]:
    groups: dict[object, list[Case]] = {}
    for case in cases:
        match case.cell:
            case {"vendor": "cuda" | "rocm", "devices": int(), "platform": str()}:
                pass
            case _:
                raise UsageError(f"{printable(case.id)}: its cell is damaged")
        groups.setdefault(_key(case), []).append(case)
    return [FailureGroup(sorted(alike, key=_awkwardness)) for alike in groups.values()]


def _awkwardness(case: Case) -> tuple[object, ...]:
    """A case that anyone's hardware can run, in few steps and on few cards, comes first."""
    steps = recorded_steps(case)
    taken = record.actions(steps)
    needs_virtual = broken_rule(case) in FINDING_RULES or record.any_has(steps, Trait.EXACT)
    size = len(record.leaves(steps))
    return not steps, "together" in taken, needs_virtual, case.cell.get("devices"), size, case.id
