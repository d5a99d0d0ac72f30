"""A failure that a neighbour could have caused counts only if fresh processes repeat it."""

from xml.etree import ElementTree

import pytest

from vramlab.runner.execute.confirmation import confirm

SUITE = """
from pathlib import Path
done_here = set()

def doubtful(details):
    details["unconfirmed"] = True
    raise Violation("memory is returned", "0 B", "8 GiB")

def test_spoils():
    done_here.add("spoiled")

def test_needs_the_spoiler(case_details):
    if "spoiled" in done_here:
        doubtful(case_details)

def test_once_in_each_process(case_details):
    if "lost" not in done_here:
        done_here.add("lost")
        doubtful(case_details)

def test_by_chance(case_details):
    if not Path("neighbour-left").exists():
        Path("neighbour-left").touch()
        doubtful(case_details)
"""


def test_only_what_repeats_in_fresh_processes_fails(project):
    project.tests(SUITE)
    project.run(f"vramlab run {project.one_group}", status=1)
    assert project.outcomes() == {
        "test_spoils": "passed",
        "test_needs_the_spoiler": "failed",
        "test_once_in_each_process": "failed",
        "test_by_chance": "not-run",
    }
    cases, notes = project.cases(), project.results().notes
    noted = [cases[name] for name in ("test_needs_the_spoiler", "test_by_chance")]
    assert notes == [f"{case.id}: {case.message}" for case in noted]
    assert not any("unconfirmed" in case.details for case in cases.values())


def test_stopping_at_the_first_failure_still_confirms_it(project):
    project.tests(SUITE)
    project.run(f"vramlab run {project.one_group} -k 'once or chance' -- -x", status=1)
    assert project.outcomes() == {"test_once_in_each_process": "failed"}


def test_plain_pytest_fails_such_a_case_and_says_that_it_is_unconfirmed(project):
    project.tests(SUITE)
    command = "pytest suite --virtual --target driver -k chance --junit-xml out.xml"
    assert "SMI cannot rule out" in project.run(command, status=1)
    assert len(ElementTree.parse(project.root / "out.xml").findall(".//failure")) == 1


@pytest.mark.parametrize(
    ("reruns", "outcome"),
    [
        (["failed", "failed"], "failed"),
        (["failed", "passed"], "not-run"),
        (["not-run"], "not-run"),
        ([None], "not-run"),
    ],
)
def test_it_takes_two_repeats(reruns, outcome):
    answers = [{"a": {"outcome": word}} if word else {} for word in reruns]
    suspects = {"a": {"outcome": "failed", "message": "leaked"}}
    [(_, result)] = confirm(suspects, ["a"], lambda _: answers.pop(0))
    assert (result["outcome"], answers) == (outcome, [])
