"""One run in which cases end in every ordinary way."""

import re
from xml.etree import ElementTree

import pytest

SUITE = '''
def test_passes(case_details, worker, target_spec):
    """The first line is the rule.

    The rest is not.
    """
    case_details.update(seed=worker.seed, target=target_spec.name, exact=worker.exact)

@pytest.mark.axes("current_device")
@pytest.mark.parametrize("size", ["1 MiB", "it's"])
def test_breaks(cell, size):
    if cell.current_device == "other":
        raise Violation("books balance", "0 B", "[red]64 MiB\\x1b[2J")

def test_unsupported():
    raise Unsupported("no pools")

def test_not_run():
    raise NotRun("too small")

def test_known():
    raise Violation("books balance", "0 B", "192 MiB")

def test_fixed():
    pass

def test_fails_otherwise():
    raise RuntimeError("something new")

def test_other_version():
    raise RuntimeError("192 MiB")

@pytest.fixture
def bad_teardown():
    yield
    raise RuntimeError("leaked")

def test_teardown(bad_teardown):
    pass

def test_lean():
    assert not {"pydantic", "rich", "typer", "yaml"} & sys.modules.keys()
'''
KNOWN = """
known_failures:
  - target: driver
    test: [test_known, test_fixed, test_fails_otherwise, test_unsupported, test_renamed]
    cell: {vendor: cuda, devices: [2, 4]}
    message: 192 MiB
    reason: booked on the wrong device
    link: https://example.org/99
  - {target: driver, test: test_other_version, versions: "<1", reason: fixed since}
  - {target: driver, test: test_passes, cell: {platform: wsl}, reason: elsewhere}
  - {target: driver, test: test_lean, seed_dependent: yes, message: rare, reason: by chance}
"""


@pytest.fixture(scope="module")
def project(new_project):
    project = new_project()
    project.tests(SUITE)
    project.write("known.yaml", KNOWN)
    command = f"vramlab run {project.one_group} --seed 7 --known-failures known.yaml"
    project.output = project.run(command, status=1)
    return project


@pytest.mark.parametrize(
    ("test", "outcome"),
    [
        ("test_passes", "passed"),
        ("test_unsupported", "unsupported"),
        ("test_not_run", "not-run"),
        ("test_known", "known-failure"),
        ("test_fixed", "unexpected-pass"),
        ("test_fails_otherwise", "failed"),
        ("test_other_version", "failed"),
        ("test_teardown", "failed"),
        ("test_lean", "passed"),
    ],
)
def test_each_ending_has_its_outcome(project, test, outcome):
    assert project.outcomes()[test] == outcome


def test_a_case_has_a_stable_id_and_only_the_axes_that_it_uses(project):
    case = project.cases()["test_passes"]
    assert case.id == "test_tiny.py::test_passes@driver,vendor=cuda,devices=2,platform=linux"
    assert case.cell == {"vendor": "cuda", "machine": "rtx5090", "devices": 2, "platform": "linux"}
    assert (case.rule, case.virtual) == ("The first line is the rule.", True)
    assert case.details == {"seed": 7, "target": "driver", "exact": True}


def test_the_results_say_where_they_came_from(project):
    run = project.results()
    assert (run.complete, run.seed) == (True, 7)
    assert run.plan.groups[0].case_ids == [case.id for case in run.cases]
    assert run.environment.machines["rtx5090"]["vendor"] == "cuda"
    [gpus] = run.environment.gpus
    assert gpus.virtual
    assert "libcuda" in gpus.driver_path


def test_a_known_failure_that_names_no_test_draws_a_warning(project):
    assert project.results().notes == [
        "known.yaml: the known failure 'test_renamed' matches no test"
    ]


def test_the_summary_shows_each_finding_once_with_its_figures(project):
    as_it_went, _, summary = project.output.partition("cuda, virtual rtx5090")
    assert as_it_went.count("FAILED driver: test_tiny.py::test_breaks") == 2
    assert summary.count("FAILED driver: test_tiny.py::test_breaks") == 1
    assert r"observed  [red]64 MiB\x1b[2J" in project.output
    assert re.search(r"KNOWN FAILURE driver(.*\n){2}.*0 B\n.*192 MiB\n.*wrong", project.output)
    assert "cuda, virtual rtx5090" in project.output


def test_junit_agrees_with_the_results(project):
    root = ElementTree.parse(project.root / "vramlab-results/junit.xml").getroot()
    assert [root.get(total) for total in ("tests", "failures", "skipped")] == ["13", "6", "3"]


def test_a_rerun_command_runs_that_case_alone(project):
    failed = next(c for c in project.results().cases if "it's" in c.id and c.outcome == "failed")
    project.run(f"{failed.rerun} --out again", status=1)
    [again] = project.results("again").cases
    assert (again.id, again.message) == (failed.id, failed.message)


def test_strict_ignores_known_failures(project):
    options = "--known-failures known.yaml --strict -k 'known or fixed' --out strict"
    project.run(f"vramlab run {project.one_group} {options}", status=1)
    assert [case.outcome for case in project.results("strict").cases] == ["passed", "failed"]


def test_a_run_in_which_nothing_ran_is_not_green(project):
    command = f"vramlab run {project.one_group} --test test_unsupported --out none"
    project.run(command, status=3)
    assert [case.outcome for case in project.results("none").cases] == ["unsupported"]


def test_a_mistyped_test_names_the_nearest(project):
    command = f"vramlab run {project.one_group} --test test_pases --out none"
    assert "did you mean 'test_passes'?" in project.run(command, status=2)


def test_a_bad_keyword_is_refused_before_the_earlier_results_are_touched(project):
    before = project.results()
    project.run(f"vramlab run {project.one_group} -k 'a and'", status=2)
    assert project.results() == before


def test_plain_pytest_under_xdist_says_where_it_runs_and_honours_known_failures(project):
    options = "--virtual --target driver --known-failures known.yaml -n 2 --junit-xml plain.xml"
    output = project.run(f"pytest suite {options} -k 'known or passes or unsupported'", status=0)
    assert "vramlab: driver on 2 virtual cuda GPUs (rtx5090; linux)" in output
    cases = ElementTree.parse(project.root / "plain.xml").iter("testcase")
    assert {c.get("name").partition("[")[0]: [mark.get("type") for mark in c] for c in cases} == {
        "test_passes": [],
        "test_unsupported": ["pytest.skip"],
        "test_known": ["pytest.xfail"],
    }
