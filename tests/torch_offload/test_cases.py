"""The founding cases' workloads as scripts, and what `explain` makes of their failures."""

import json
import subprocess
import sys

import pytest

from vramlab.paths import shipped

WORKLOADS = shipped("fixtures") / "workloads"
VRAMLAB = [sys.executable, "-m", "vramlab"]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def verdicts(source, **options):
    done = run(*VRAMLAB, "explain", source, "--json", **options)
    return {failure["verdict"] for failure in json.loads(done.stdout)["failures"]}


@pytest.mark.parametrize(
    "mechanism",
    [
        "pinned-limit",
        pytest.param("held-elsewhere", marks=pytest.mark.slow),
        pytest.param("capacity", marks=pytest.mark.slow),
    ],
)
def test_a_recording_tells_the_mechanisms_of_case_2_apart(mechanism, tmp_path):
    name = "wsl-short-of-memory" if mechanism == "pinned-limit" else "wsl-no-spill"
    recording, machine = tmp_path / "oom.jsonl", WORKLOADS / f"{name}.yaml"
    done = run(
        *(*VRAMLAB, "watch", "--out", recording, "--"),
        *(*VRAMLAB, "exec", "--machine", machine, "--platform", "wsl", "--"),
        *(sys.executable, WORKLOADS / "block_swap.py", mechanism),
    )
    assert done.returncode == 1, done.stderr
    assert verdicts(recording) == {mechanism}, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("report", "verdict"), [("a", "capacity"), ("b", "fragmentation")])
def test_the_messages_of_case_3_get_the_reports_verdicts(report, verdict):
    workload = sys.executable, WORKLOADS / "qwen_image.py", report
    done = run(*VRAMLAB, "exec", "--machine", "rtx5090", "--", *workload)
    assert verdicts("-", input=done.stderr.splitlines()[-1]) == {verdict}, done.stderr


@pytest.mark.parametrize(
    ("workload", "setting", "reason"),
    [
        (("qwen_image.py", "a"), "VRAMLAB_RISK_WINDOWS_CRASH=", "can crash Windows"),
        (("block_swap.py", "capacity"), "VRAMLAB_RISK_WINDOWS_CRASH=", "can crash Windows"),
        (("block_swap.py", "pinned-limit"), "VRAMLAB_PIN_BUDGET=1GiB", "pin budget of 1 GiB"),
    ],
)
def test_a_workload_declines_what_it_may_not_take(workload, setting, reason):
    machine = "--machine", WORKLOADS / "wsl-short-of-memory.yaml", "--platform", "wsl"
    command = "env", setting, sys.executable, WORKLOADS / workload[0], workload[1]
    done = run(*VRAMLAB, "exec", *machine, "--", *command)
    assert (done.returncode, done.stdout) == (3, ""), done.stderr
    assert reason in done.stderr
