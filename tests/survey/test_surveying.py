"""`vramlab survey` ends, tells the truth about what ran, and gives nothing private away."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from vramlab.cli import build_app
from vramlab.paths import shipped
from vramlab.results import load_run
from vramlab.results.model import Card, Case, Environment, Gpus, Run
from vramlab.survey import bench, surveying
from vramlab.survey.sharing import shareable

VRAMLAB = [sys.executable, "-m", "vramlab"]
CARD = Card(name="any", total_bytes=1, pci_address="0000:01:00.0", uuid="GPU-0123456789")
HANGING = """
import os, signal, threading, psutil, pytest
pytestmark = pytest.mark.offering("bare-calls")

def test_a_passes():
    pass

def test_b_hangs():
    if {stops_runner}:
        parents = psutil.Process().parents()
        next(p for p in parents if "vramlab.survey.child" in p.cmdline()).suspend()
    open({mark!r}, "w").close()
    threading.Event().wait()

def test_c_would_pass():
    pass
"""


def hanging_suite(folder, *, stops_runner=False):
    """The file `hanging` is opened as the hang begins."""
    (folder / "suite" / "driver").mkdir(parents=True)
    (folder / "suite" / "conftest.py").write_text('pytest_plugins = ["vramlab.runner.plugin"]')
    source = HANGING.format(mark=str(folder / "hanging"), stops_runner=stops_runner)
    (folder / "suite" / "driver" / "test_hang.py").write_text(source)
    return folder / "suite"


def endings(path):
    cases = [case for case in load_run(path).cases if case.target == "driver"]
    return {case.test.rpartition("::")[2]: (case.outcome, case.message) for case in cases}


@pytest.mark.parametrize(
    "stops_runner", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["case", "runner"]
)
def test_what_hangs_is_ended_when_the_time_is_up(tmp_path, inside, monkeypatch, stops_runner):
    def clock():
        return math.inf if (tmp_path / "hanging").exists() else time.monotonic()

    monkeypatch.setattr(bench, "time", SimpleNamespace(monotonic=clock))
    with inside(hanging_suite(tmp_path, stops_runner=stops_runner)):
        ending = surveying.take_survey(tmp_path / "s.json", ["rocm"], [], 600, print)

    run = load_run(tmp_path / "s.json")
    assert ending.unfinished == ["driver tests", "quick matrix"]
    assert not run.complete
    assert {"reference", "driver-pool"} < {case.target for case in run.cases}
    rest = {(c.outcome, c.message) for c in run.cases if not c.test.endswith("test_a_passes")}
    assert rest == {("not-run", bench.OUT_OF_TIME)}


def test_an_interrupt_leaves_the_file(tmp_path, inside):
    os.mkfifo(tmp_path / "hanging")
    with (
        inside(hanging_suite(tmp_path)),
        subprocess.Popen([*VRAMLAB, "survey"], cwd=tmp_path, stdout=subprocess.PIPE) as survey,
    ):
        (tmp_path / "hanging").read_bytes()
        meanwhile = load_run(tmp_path / "vramlab-survey.json")
        survey.send_signal(signal.SIGINT)
        survey.communicate()

    assert {case.outcome for case in meanwhile.cases} == {"not-run"}
    assert survey.returncode == 130
    assert endings(tmp_path / "vramlab-survey.json") == {
        "test_a_passes": ("passed", ""),
        "test_b_hangs": ("not-run", bench.INTERRUPTED),
        "test_c_would_pass": ("not-run", bench.INTERRUPTED),
        "every-test": ("not-run", bench.INTERRUPTED),
    }


@pytest.mark.parametrize("flags", [[], ["--allow-shared"], ["--risk-windows-crash"]])
def test_a_permission_is_passed_on_only_if_it_is_given(tmp_path, monkeypatch, flags):
    commands = []
    gpus = Gpus(vendor="rocm", platform="wsl", virtual=True, cards=[CARD])
    monkeypatch.setattr(bench.Bench, "look", lambda *_: Environment(gpus=[gpus]))
    monkeypatch.setattr(bench.Bench, "command", lambda _, *w: commands.append(w) or ("", "ended"))

    result = CliRunner().invoke(build_app(), ["survey", f"--out={tmp_path / 's.json'}", *flags])

    assert "not finished: driver tests, quick matrix" in str(result.exception)
    permissions = {"--allow-shared", "--risk-windows-crash"}
    assert {(*permissions & {*words},) for words in commands if words[0] == "run"} == {(*flags,)}


def test_the_file_has_the_cards_and_every_status(leaky_survey):
    stored, run = json.loads(leaky_survey.read_text()), load_run(leaky_survey)
    (gpus,) = run.environment.gpus

    assert stored["virtual"] is stored["complete"] is True
    assert any("1 virtual GPU" in line for line in stored["doctor"])
    assert (gpus.cards[0].name, gpus.driver_version) == ("AMD Radeon RX 9070 XT", "7.1.0")
    assert gpus.smi_gaps
    calls = [case for case in run.cases if "test_the_answer_to" in case.test]
    assert len(calls) > 50
    assert all(len(case.details["observations"]) == 1 for case in calls)
    assert sys.prefix not in leaky_survey.read_text()
    assert "site-packages" not in leaky_survey.read_text()


def test_nothing_private_is_in_the_file(monkeypatch):
    for name, value in {
        "USER": "marisol",
        "HOSTNAME": "h100",
        "MY_TOKEN": "hunter2-hunter2",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("COMPUTERNAME", "rig-seven")
    library, uuid = "/srv/thesis/lib/libcuda.so.1", "GPU-5f3a9c01d2e47b68"
    text = (
        f"marisol at rig-seven: hunter2-hunter2 in /home/marisol/plans.txt, {library}, {uuid[4:]}"
    )
    card = Card(name="NVIDIA H100", total_bytes=1, pci_address="0000:01:00.0", uuid=uuid)
    gpus = Gpus(vendor="cuda", platform="linux", virtual=False, cards=[card], smi_gaps=[text])
    gpus.driver_path = library
    details = {"observed": text, "observations": {"name": text}, "steps": [text]}
    place = {"id": "t@driver", "test": "t", "target": "driver", "virtual": False, "cell": {}}
    case = Case(
        **place, outcome="failed", message=text, rerun=text, traceback=text, details=details
    )
    run = Run(notes=[text], environment=Environment(system=text, gpus=[gpus]), cases=[case])

    shared = shareable(run, virtual=False, doctor=text).as_text()

    for private in ("marisol", "rig-seven", "hunter2", "plans", "thesis", "5f3a9c01"):
        assert private not in shared
    assert '"name": "NVIDIA H100"' in shared
    assert '"driver_path": "libcuda.so.1"' in shared


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("--out notes.txt", "was not written by vramlab"),
        ("--out notes.txt/s.json", "a file is in the way"),
        ("--out .", "is a folder"),
        ("--time-limit 5s", "give it more"),
        ("--vendor intel", "unknown vendor"),
    ],
)
def test_bad_usage_is_refused_before_any_work(tmp_path, arguments, problem):
    (tmp_path / "notes.txt").write_text("mine")
    command = [*VRAMLAB, "survey", *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (2, "")
    assert problem in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.slow
def test_a_whole_survey_agrees_with_the_machine_that_it_was_made_on(tmp_path, inside):
    with inside(shipped("suite")):
        done = subprocess.run([*VRAMLAB, "survey"], cwd=tmp_path, capture_output=True, text=True)
    path = tmp_path / "vramlab-survey.json"

    assert done.returncode == 0, done.stdout + done.stderr
    passing = {case.target for case in load_run(path).cases if case.outcome == "passed"}
    assert {"driver", "driver-pool", "reference", "reference-offload"} <= passing
    assert path.stat().st_size < 100_000
    assert subprocess.run([*VRAMLAB, "compare", path]).returncode == 0
