import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from vramlab.cli import build_app
from vramlab.errors import CannotRunError, UsageError
from vramlab.results.compare import compare_runs
from vramlab.results.model import Case, Environment, Run
from vramlab.sizes import MiB


def case(outcome, test="f.py::test_a", devices=1, message="", virtual=True, **details):
    return Case(
        id=f"{test}@torch,vendor=cuda,devices={devices}",
        test=test,
        target="torch",
        virtual=virtual,
        outcome=outcome,
        cell={"vendor": "cuda", "devices": devices},
        message=message,
        details=details,
    )


def compare(old, new):
    return compare_runs(Run(cases=old), Run(cases=new))


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("passed", "failed", "regressed"),
        ("passed", "known-failure", "regressed"),
        ("unexpected-pass", "failed", "regressed"),
        ("failed", "passed", "fixed"),
        ("known-failure", "unexpected-pass", "fixed"),
        ("passed", "not-run", "no-longer-runs"),
        ("unsupported", "failed", "changed"),
        ("known-failure", "failed", "changed"),
        (None, "failed", "appeared"),
        ("passed", None, "vanished"),
        ("failed", "failed", None),
    ],
)
def test_only_what_worked_can_regress(old, new, change):
    comparison = compare(*([case(outcome)] if outcome else [] for outcome in (old, new)))

    assert [found.change for found in comparison.cases] == ([change] if change else [])
    assert comparison.regressed == (change == "regressed")


def test_a_target_that_no_longer_starts_has_regressed():
    assert compare([case("passed")], [case("not-run"), case("failed", "start-up")]).regressed


def test_a_failure_of_another_rule_is_a_change():
    comparison = compare([case("failed", rule="one")], [case("failed", rule="two")])

    assert [found.change for found in comparison.cases] == ["changed"]


def test_figures_that_moved_are_told_from_noise():
    def soak(device_mib, host_mib):
        return case(
            "passed", series={"device_bytes": [0, device_mib * MiB], "host_bytes": [host_mib * MiB]}
        )

    def leak(observed):
        return case("failed", "f.py::test_b", rule="no growth", observed=observed)

    comparison = compare(
        [soak(100, 500), leak("64 MiB (on 0)")], [soak(160, 520), leak("1.50 GiB")]
    )

    assert [(f.name, f.old_bytes // MiB, f.new_bytes // MiB) for f in comparison.figures] == [
        ("device peak", 100, 160),
        ("device growth", 100, 160),
        ("observed (no growth)", 64, 1536),
    ]
    assert "device peak: 100 MiB -> 160 MiB (+60 MiB)" in comparison.render()
    assert not comparison.regressed


def test_observations_that_differ_are_listed_and_are_no_regression():
    def run(granularity, **more):
        seen = {"granularity": granularity, "a second free": 1, **more}
        return [case("passed", devices=devices, observations=seen) for devices in (1, 2)]

    comparison = compare(run(4096, only_once=1), run(65536))

    assert [(o.name, o.old, o.new) for o in comparison.observations] == [
        ("granularity", 4096, 65536)
    ] * 2
    assert "devices=1 and 1 other cell\n    granularity: 4096 -> 65536" in comparison.render()
    assert not comparison.regressed


def test_the_report_names_versions_provenance_and_cells():
    def run(outcome, version, **more):
        cases = [case(outcome, devices=devices, **more) for devices in (1, 2, 4)]
        return Run(cases=cases, environment=Environment(targets={"torch": version}, python="3.11"))

    text = compare_runs(
        run("passed", "2.9"), run("failed", "2.10", message="\x1b[2J", virtual=False)
    ).render()

    assert "Old: 3 cases on virtual GPUs\nNew: 3 cases on hardware" in text
    assert "devices=1 and 2 other cells\n    passed -> failed: \\x1b[2J" in text
    assert "Environment\n  target torch: 2.9 -> 2.10\n\n3 regressed" in text


@pytest.fixture
def command(tmp_path):
    def invoke(old, new, *options):
        for name, content in (("old", old), ("new", new)):
            text = content if isinstance(content, str) else Run(cases=content).model_dump_json()
            (tmp_path / name).write_text(text)
        paths = [str(tmp_path / name) for name in ("old", "new")]
        return CliRunner().invoke(build_app(), ["compare", *paths, *options])

    return invoke


def test_the_exit_status_says_whether_something_regressed(command):
    assert command([case("failed")], [case("passed")]).exit_code == 0
    regressed = command([case("passed")], [case("failed")], "--json")
    assert regressed.exit_code == 1
    assert json.loads(regressed.stdout)["cases"][0]["change"] == "regressed"


def test_runs_with_nothing_in_common_are_not_called_equal(command):
    result = command([case("passed")], [case("not-run")])

    assert isinstance(result.exception, CannotRunError)


@pytest.mark.parametrize(
    ("other", "problem"),
    [('{"vramlab": "recording", "format": 1}\n', "is a recording"), ("{", "not vramlab results")],
)
def test_a_run_is_compared_only_with_a_run(command, other, problem):
    error = command([case("passed")], other).exception

    assert isinstance(error, UsageError)
    assert problem in str(error)


def test_two_recordings_are_compared(tmp_path):
    def vramlab(*words):
        return subprocess.run(
            [sys.executable, "-m", "vramlab", *words], cwd=tmp_path, capture_output=True, text=True
        )

    for name, status in (("old", 0), ("new", 1)):
        vramlab("watch", "--out", name, "--", sys.executable, "-c", f"raise SystemExit({status})")

    done = vramlab("compare", "old", "new")
    assert (done.returncode, done.stdout[:8]) == (1, "Old: old"), done.stderr
