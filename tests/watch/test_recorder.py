"""`watch` leaves the application as it is, and its recording survives what happens to either."""

import json
import os
import signal
import subprocess
import sys

import pytest

from vramlab.diagnose.watch.files import is_recording
from vramlab.diagnose.watch.inject._vramlab_watch.journal import Journal
from vramlab.diagnose.watch.session import outline, watch
from vramlab.errors import UsageError

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals or a shell")


def test_output_options_and_exit_status_are_the_commands(vramlab, recording):
    program = "import sys; print(sys.argv[1:]); sys.exit(7)"
    done = vramlab("watch", "--out", recording, "--", sys.executable, "-c", program, "--out", "x")
    assert (done.returncode, done.stdout) == (7, "['--out', 'x']\n")
    assert "exit status 7" in vramlab("explain", recording).stdout


def test_the_application_gets_no_vramlab_no_torch_and_no_thread_to_join(watched):
    program = """
import sys, threading
assert "_vramlab_watch.recorder" in sys.modules
assert not {"vramlab", "torch", "psutil"} & sys.modules.keys()
assert threading.enumerate() == [threading.main_thread()]
"""
    assert watched(program) == 0


def test_the_users_own_sitecustomize_still_runs_once(watched, tmp_path, monkeypatch, capfd):
    (tmp_path / "sitecustomize.py").write_text("print('theirs'); MARK = 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert watched("import sitecustomize; sitecustomize.MARK") == 0
    assert capfd.readouterr() == ("theirs\n", "")


def test_a_child_of_the_application_is_recorded(watched, records, report):
    program = """
import subprocess, sys
subprocess.run([sys.executable, "-c", "bytearray(1 << 60)"])
"""
    assert watched(program) == 0
    assert len({process["pid"] for process in records("process")}) == 2
    (failure,) = report().as_json()["failures"]
    assert failure["verdict"] == "host-memory"
    assert "ended the process" in failure["notes"][-1]


def test_another_error_is_not_recorded(watched, records):
    assert watched("raise ValueError('something private')") == 1
    assert records("oom") == records("uncaught") == []


@posix_only
def test_a_forking_application_keeps_its_signals(watched):
    program = """
import os, signal
child = os.fork()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
os.kill(os.getpid(), signal.SIGUSR1)
assert signal.sigwait([signal.SIGUSR1]) == signal.SIGUSR1
assert child == 0 or os.waitpid(child, 0)[1] == 0
"""
    assert watched(program) == 0


def test_losing_the_recording_does_not_disturb_the_application(watched, recording, capfd):
    assert watched("import os, sys; os.remove(sys.argv[1])", str(recording)) == 0
    assert capfd.readouterr().err == ""
    assert not recording.exists()


@posix_only
@pytest.mark.parametrize("number", ["SIGTERM", "SIGKILL"])
def test_the_recording_survives_a_signal_to_the_recorder(number, recording, report):
    command = [sys.executable, "-m", "vramlab", "watch", "--out", recording, "cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as recorder:
        os.write(recorder.stdin.fileno(), b"ready\n")
        recorder.stdout.readline()
        recorder.send_signal(signal.Signals[number])
        status = recorder.wait(30)
    read = report().recording
    assert read.last_host.host_total_bytes > 0
    if number == "SIGTERM":
        assert status == read.end.status == 128 + signal.SIGTERM
    else:
        assert read.end is None


@posix_only
def test_a_signal_that_comes_as_the_command_starts_reaches_it(watched, records, monkeypatch):
    start = subprocess.Popen.__init__

    def start_and_signal(*arguments, **options):
        start(*arguments, **options)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(subprocess.Popen, "__init__", start_and_signal)
    monkeypatch.setenv("VRAMLAB_PLATFORM", "linux")  # under WSL, PowerShell would be started too
    assert watched("import signal; signal.alarm(30); signal.pause()") == 128 + signal.SIGTERM
    assert [end["signal"] for end in records("end")] == [signal.SIGTERM]


def test_only_a_recording_is_overwritten(watched, recording, records):
    recording.write_text('{"type": "my results"}\n')
    with pytest.raises(UsageError, match="is not a recording"):
        watched("pass")
    assert recording.read_text() == '{"type": "my results"}\n'
    recording.unlink()
    assert (watched("exit(1)"), watched("exit(2)")) == (1, 2)
    assert [end["status"] for end in records("end")] == [2]


def test_a_mistyped_command_does_not_cost_the_last_recording(watched, recording):
    watched("pass")
    before = recording.read_bytes()
    with pytest.raises(UsageError, match="cannot run 'no-such-program'"):
        watch(["no-such-program"], recording)
    assert recording.read_bytes() == before


def test_a_survivor_of_an_earlier_run_cannot_write_into_the_next(watched, recording, records):
    watched("pass")
    survivor = Journal(str(recording), json.loads(recording.read_text().splitlines()[0])["run"])
    survivor.gap("in time")
    assert len(records("gap")) == 1
    watched("pass")
    survivor.gap("too late")
    assert records("gap") == []


def test_nothing_private_is_recorded(watched, recording, records, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", "s3cret")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-s3cret-0")
    monkeypatch.setenv("PYTORCH_ALLOC_CONF", "backend:native")
    watched("raise OSError(12, 'Cannot allocate memory', '/home/s3cret/x.bin')", "--key", "s3cret")
    assert records("oom")
    assert records("process")[0]["environment"]["PYTORCH_ALLOC_CONF"] == "backend:native"
    assert "pytest" in records("process")[0]["packages"]
    assert "s3cret" not in recording.read_text()
    assert tmp_path.name not in recording.read_text()


def test_a_command_line_keeps_its_options_and_numbers_only():
    words = "/opt/me/python -m pkg.train /me/run.py --batch=4 --lr 0.1 --token 123 -pabc --n=me"
    expected = "python -m pkg.train run.py --batch=4 --lr 0.1 --token * -p* --n=*"
    assert outline(words.split()) == expected.split()


def test_is_recording_is_false_for_anything_else(watched, recording, tmp_path):
    watched("pass")
    assert is_recording(recording)
    assert not any(map(is_recording, (tmp_path, tmp_path / "app.py", tmp_path / "absent")))


@posix_only
@pytest.mark.parametrize(
    ("powershell", "awaited"),
    [
        (r"printf '67108864 2097152 1048576\r\n'; exec sleep 60", "windows_total_bytes"),
        ("exit 1", "could not be read through powershell.exe"),
    ],
)
def test_under_wsl_windows_is_read_or_missed(
    powershell, awaited, watched, recording, report, tmp_path, monkeypatch
):
    stand_in = tmp_path / "powershell.exe"
    stand_in.write_text(f"#!/bin/sh\n{powershell}\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("VRAMLAB_PLATFORM", "wsl")
    monkeypatch.setattr("vramlab.diagnose.watch.session.INTERVAL_S", 0.02)
    program = """
import signal, sys
signal.alarm(30)
while sys.argv[2] not in open(sys.argv[1]).read():
    pass
raise MemoryError
"""
    assert watched(program, str(recording), awaited) == 1
    (failure,) = report().as_json()["failures"]
    # The commit limit is the nearer one.
    assert failure["windows_available_bytes"] == (None if powershell == "exit 1" else 1 << 30)
