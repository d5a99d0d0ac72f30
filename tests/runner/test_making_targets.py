"""What keeps a target from being made is said once, and what is not its doing never fails it."""

import importlib.metadata
import subprocess
from xml.etree import ElementTree

import pytest

from vramlab.targets.dependencies import missing_dependency

SUITE = """
@pytest.mark.parametrize("number", range(3))
def test_uses(cell, target_spec, number):
    target_spec.open(cell.vendor).allocate(number)
"""
SOUND = """
class Mine:
    def __init__(self, setup): pass
    def allocate(self, number): pass
    def free(self, address): pass
"""
RAISES = {
    "class": "class make(Mine):\n    def __init__(self, setup): read_settings()",
    "later": """
import os
def make(setup):
    if os.path.exists("called"): read_settings()
    os.mkdir("called")
    return Mine(setup)""",
    "import": "read_settings()",
}


@pytest.fixture
def run_mine(project):
    project.tests(SUITE)

    def run(source, *, status, target="mine:make", options=""):
        project.write("mine.py", SOUND + source)
        group = project.one_group.replace("driver", target)
        return project.run(f"vramlab run {group} {options}", status=status)

    return run


def outcomes(project):
    return sorted(case.outcome for case in project.results().cases)


@pytest.mark.parametrize("way", RAISES)
def test_a_factory_that_raises_gives_one_failure_and_prints_its_traceback(project, run_mine, way):
    output = run_mine(f"def read_settings(): return {{}}['size']\n{RAISES[way]}", status=1)
    others = [] if way == "import" else ["not-run"] * 3
    assert outcomes(project) == ["failed", *others]
    assert project.cases()["start-up"].message == "KeyError: 'size'"
    assert output.count("mine.py:6: in read_settings") == 1


def test_a_factory_that_exits_fails_like_one_that_raises(project, run_mine):
    run_mine("def make(setup): raise SystemExit(0)", status=1)
    assert project.outcomes() == {"start-up": "failed"}
    assert "mine.py:6: in make" in project.cases()["start-up"].traceback


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import absent_package", {"not-run"}),
        ("class make(Mine):\n  def __init__(self, setup): import absent_package", {"not-run"}),
        (
            "class make(Mine):\n  def allocate(s, n):\n    if n: import absent_package",
            {"not-run", "passed"},
        ),
    ],
    ids=["imported", "made", "used"],
)
def test_a_missing_package_is_named_and_is_neither_red_nor_green(
    project, run_mine, source, expected
):
    run_mine(source, status=3)
    assert set(outcomes(project)) == expected
    reasons = {case.message for case in project.results().cases if case.outcome == "not-run"}
    assert [reason.partition(",")[0] for reason in reasons] == ["needs absent_package"]
    project.run("vramlab report vramlab-results", status=3)


@pytest.mark.parametrize(
    ("statement", "status", "failures", "skips"),
    [("1 / 0", "1", "1", "2"), ("import absent", "3", "0", "3")],
)
def test_plain_pytest_says_the_same(project, statement, status, failures, skips):
    project.tests(SUITE)
    project.write("mine.py", f"{SOUND}class make(Mine):\n  def __init__(self, setup): {statement}")
    project.run("pytest suite --virtual --target mine:make --junit-xml out.xml", status=int(status))
    totals = ElementTree.parse(project.root / "out.xml").find("testsuite")
    assert (totals.get("failures"), totals.get("skipped")) == (failures, skips)


@pytest.mark.parametrize(
    ("source", "is_missing"),
    [
        ("import absent.part", True),
        ("metadata.version('absent')", True),
        ("raise ImportError('offloading requires the accelerate library')", True),
        ("raise ImportError('libnuma.so.1: cannot open shared object file', name='ext')", True),
        ("try: import absent\nexcept ImportError: raise RuntimeError('install absent')", True),
        ("try: import absent\nexcept ImportError: (lambda: 1 / 0)()", False),
        ("import ctypes; ctypes.CDLL('libabsent.so.1')", True),
        ("raise OSError('libm.so.6: cannot open shared object file: Too many open files')", False),
        ("import json.absent", False),
        ("from json import absent", False),
    ],
)
def test_a_missing_package_is_told_from_a_bug(source, is_missing):
    with pytest.raises(Exception) as raised:  # noqa: PT011
        exec(source, {"metadata": importlib.metadata})
    assert bool(missing_dependency(raised.value)) == is_missing


@pytest.mark.parametrize("options", ["", "-n 2"])
def test_the_folders_modules_stand_in_for_no_others(project, run_mine, options):
    for name in ("random", "logging", "json", "pytest", "execnet", "conftest", "sitecustomize"):
        project.write(f"{name}.py", "raise SystemExit('the wrong module')")
    project.write("torch.py", "raise SystemExit('the wrong module')")
    # The target's own import does get the folder's, although Jinja2 is installed too.
    project.write("jinja2.py", "IS_LOCAL = True")
    source = "import colorsys, random\nfrom jinja2 import IS_LOCAL\nmake = Mine"
    run_mine(source, status=0, options=options)
    assert outcomes(project) == ["passed"] * 3


def test_the_shells_settings_reach_no_target_and_are_named(project, run_mine):
    ignored = ["CUDA_LAUNCH_BLOCKING", "PYTHONOPTIMIZE", "PYTORCH_NO_CUDA_MEMORY_CACHING"]
    project.environment |= dict.fromkeys([*ignored, "HSA_OVERRIDE_GFX_VERSION"], "1")
    source = f"""
import os
if os.environ.keys() & {ignored} or "HSA_OVERRIDE_GFX_VERSION" not in os.environ:
    raise RuntimeError
make = Mine"""
    run_mine(source, status=0)
    [note] = project.results().notes
    assert set(note.partition(": ")[2].split(", ")) >= set(ignored)
    project.run("pytest suite --virtual --target mine:make", status=0)


@pytest.fixture(scope="module")
def earlier_run(new_project):
    project = new_project()
    project.tests(SUITE)
    project.write("kit/mine.py", SOUND)
    project.command = "vramlab run " + project.one_group.replace("driver", "kit.mine:Mine")
    project.run(project.command, status=0)
    return project


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("--test test_usse", 2),
        ("-k usse", 3),
        *((f"-- {option}", 2) for option in ("--help", "--markers", "--co", "--setup-plan")),
        ("--target kit.mine:Mnie", 2),
        ("--target kit.mien:Mine", 2),
        ("--target pluggable:libc.so.6:malloc:fere", 2),
        ("--target pluggable:libabsent.so:malloc:free", 2),
    ],
)
def test_a_mistyped_word_leaves_the_earlier_results_as_they_were(earlier_run, words, status):
    before = stored(earlier_run)
    earlier_run.run(f"{earlier_run.command} {words}", status=status)
    assert stored(earlier_run) == before


def test_a_pytest_that_cannot_start_accuses_nobody_and_loses_nothing(earlier_run):
    before = stored(earlier_run)
    earlier_run.write("shadows/py.py", "")
    output = earlier_run.run(f"env PYTHONPATH=shadows {earlier_run.command}", status=3)
    assert "module 'py' has no attribute" in " ".join(output.split())
    assert stored(earlier_run) == before


def test_pythons_inspect_mode_reaches_no_worker(project):
    project.tests("def test_passes(): pass")
    project.environment["PYTHONINSPECT"] = "1"
    # Python itself turns every exit status of the runner's into 1.
    project.run(f"vramlab run {project.one_group} -k passes", status=1, stdin=subprocess.DEVNULL)
    assert project.outcomes() == {"test_passes": "passed"}


def test_a_test_that_was_only_set_up_did_not_pass(project):
    project.tests("def test_fails(): raise RuntimeError")
    plugin = 'pytest_plugins = ["vramlab.runner.plugin"]\n'
    hook = "def pytest_configure(config): config.option.setuponly = True"
    project.write("suite/conftest.py", plugin + hook)
    project.run(f"vramlab run {project.one_group}", status=3)
    assert project.outcomes() == {"test_fails": "not-run"}


def stored(project):
    paths = (project.root / "vramlab-results").rglob("*")
    return {path: path.is_file() and path.read_bytes() for path in paths}
