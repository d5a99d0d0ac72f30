"""The runners file, and the jobs that come of it."""

import re

import pytest

from vramlab.errors import UsageError
from vramlab.runner import fleet
from vramlab.runner.plan.planning import Request

REAL = "name: a, runs_on: gpu, vendor: rocm, platform: linux, devices: 3"
HOSTED = "name: v, runs_on: ubuntu-24.04, virtual: true"


@pytest.fixture
def duties(tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_EVENT_NAME", raising=False)

    def load(*runners, mode=None, encoding="utf-8"):
        text = "runners:\n" + "".join(f"  - {{{runner}}}\n" for runner in runners)
        (tmp_path / "r.yaml").write_text(text, encoding=encoding, newline="\r\n")
        return fleet.load_duties(tmp_path / "r.yaml", Request(mode=mode), None)

    return load


def test_a_hardware_job_requires_what_its_runner_declares(duties):
    spelled = "Name: a, runs-on: gpu, vendor: ROCm, platform: Linux, devices: 3, allow_shared: yes"
    [job] = fleet.job_matrix(duties(f"{spelled}, container: img", encoding="utf-16"), [])["include"]
    assert job["command"] == (
        "vramlab run --hardware --matrix quick --vendor rocm"
        " --require devices=3 --require platform=linux --allow-shared"
    )
    assert (job["runs_on"], job["timeout_minutes"]) == (["gpu"], 60)
    assert "--device /dev/kfd" in job["container_options"]


def test_the_plan_holds_what_the_declared_machine_can_run_whatever_is_installed_here(duties):
    groups = fleet.expected_run(duties(f"{REAL}, targets: 'absent:make'")).plan.groups
    assert {group.id for group in groups} == {
        f"absent:make,vendor=rocm,devices={count},platform=linux" for count in (1, 2)
    }


@pytest.mark.parametrize("event", ["pull_request", "pull_request_target", "workflow_run"])
def test_an_event_that_may_carry_a_forks_code_gets_no_hardware(duties, monkeypatch, event):
    monkeypatch.setenv("GITHUB_EVENT_NAME", event)
    with pytest.raises(UsageError, match="fork's code"):
        duties(REAL, HOSTED)
    assert [duty.runner.name for duty in duties(REAL, HOSTED, mode="virtual")] == ["v"]


@pytest.mark.parametrize(
    ("runners", "message"),
    [
        ([f"{REAL}, shards: 200", f"{HOSTED}, shards: 57"], "257 jobs, and GitHub allows 256"),
        ([REAL, REAL.replace(": a,", ": A,")], "two jobs would be named 'a'"),
        (["name: a, runs_on: gpu, vendor: cuda"], "r.yaml:2:5: a needs platform and devices"),
        ([f"{HOSTED}, time_limit: 7h"], "6 hours"),
        ([f"{REAL}, time_limit: 121h"], "5 days"),
        (["name: v, runs_on: self-hosted, virtual: on"], "none may be self-hosted"),
        ([REAL.replace("linux", "windows, container: img")], "on Linux only"),
        ([REAL.replace(": a,", ": a/b,")], "r.yaml:2:12: a name is up to 60 letters"),
        ([f"{REAL}, matrix: ful"], "runner a: unknown matrix 'ful'"),
    ],
)
def test_an_impossible_fleet_is_refused(duties, runners, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        fleet.expected_run(duties(*runners))


def test_the_shipped_fleet_covers_both_vendors_on_every_platform(duties, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    groups = fleet.expected_run(fleet.load_duties(None, Request(), None)).plan.groups
    kinds = {(g.virtual, g.cells[0]["vendor"], g.cells[0]["platform"]) for g in groups}
    assert len(kinds) == 2 * 2 * 3


def test_only_leaves_out_the_runners_that_cannot_serve_it(duties, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    only = {"vendor": ["cuda"], "platform": ["wsl", "windows"], "devices": [2]}
    chosen = fleet.load_duties(None, Request(only=only), None)
    assert [duty.runner.name for duty in chosen] == ["virtual", "cuda-windows"]
