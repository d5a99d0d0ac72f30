"""Leases, device masks and the Windows paths."""

import ctypes
import subprocess
import sys
import threading
from unittest import mock

import pytest

from vramlab.errors import UsageError
from vramlab.results.model import Card
from vramlab.runner.execute import leases
from vramlab.runner.execute.options import command_line
from vramlab.runner.execute.processes import describe_status
from vramlab.runner.plan.discovery import exclusive, visibility
from vramlab.runner.worker.lifetime import JobLimits, WindowsJob

CARDS = {n: Card(name="c", total_bytes=1, pci_address=f"0:{n}", uuid=str(n)) for n in range(3)}


@pytest.fixture(autouse=True)
def _private_leases(tmp_path, monkeypatch):
    monkeypatch.setenv("VRAMLAB_LEASE_DIR", str(tmp_path / "leases"))


def impatient_run():
    stop = threading.Event()
    return leases.CardLeases(stop, on_wait=stop.set)


def test_two_runs_never_share_a_card_nor_keep_half_a_lease():
    with impatient_run().lease(CARDS, 2) as first:
        with pytest.raises(leases.StoppedError), impatient_run().lease(CARDS, 2):
            pass
        with impatient_run().lease(CARDS, 1) as second:
            assert (first, second) == ([0, 1], [2])
    with impatient_run().lease(CARDS, 3) as everything:
        assert everything == [0, 1, 2]


def test_a_lease_ends_with_its_holder(tmp_path):
    hold = (
        "import pathlib, sys; from vramlab.runner.execute.leases import output_folder\n"
        "with output_folder(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    command = [sys.executable, "-c", hold, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(UsageError, match="another run"), leases.output_folder(tmp_path):
            pass
        holder.kill()
    with leases.output_folder(tmp_path):
        pass


@pytest.mark.parametrize(
    ("vendor", "inherited", "mask"),
    [
        ("cuda", {}, {"CUDA_VISIBLE_DEVICES": "1"}),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "GPU-a, GPU-b"}, {"CUDA_VISIBLE_DEVICES": "GPU-b"}),
        ("rocm", {"ROCR_VISIBLE_DEVICES": "4,5"}, {"HIP_VISIBLE_DEVICES": "1"}),
        (
            "rocm",
            {"CUDA_VISIBLE_DEVICES": "6,7"},
            {"HIP_VISIBLE_DEVICES": "7", "CUDA_VISIBLE_DEVICES": "7"},
        ),
    ],
)
def test_a_lease_subdivides_the_inherited_mask(vendor, inherited, mask):
    assert visibility(vendor, [1], inherited) == mask


@pytest.mark.parametrize(
    ("display", "others", "verdict"),
    [(False, 0, True), (True, None, False), (False, 1, False), (False, None, None)],
)
def test_cards_are_exclusive_only_if_smi_says_so_of_each(display, others, verdict):
    def card(display, others):
        return CARDS[0].model_copy(update={"drives_display": display, "other_processes": others})

    assert exclusive([card(False, 0), card(display, others)]) is verdict


def test_a_windows_job_kills_its_processes_when_it_closes():
    kernel32 = mock.Mock(**{"CreateJobObjectW.return_value": 11, "OpenProcess.return_value": 22})
    WindowsJob(kernel32, pid=5).close()
    _, information_class, limits, size = kernel32.SetInformationJobObject.call_args.args
    assert (information_class, limits._obj.limit_flags) == (9, 0x2000)
    assert (size, ctypes.sizeof(JobLimits), JobLimits.limit_flags.offset) == (144, 144, 16)
    assert [h.value for h in kernel32.AssignProcessToJobObject.call_args.args] == [11, 22]
    assert [call.args[0].value for call in kernel32.CloseHandle.call_args_list] == [22, 11]


def test_windows_commands_are_quoted_for_powershell():
    words = [r"C:\Comfy UI\python.exe", "--only", "devices=2", "a.py::test[$it's]"]
    expected = r"& 'C:\Comfy UI\python.exe' --only devices=2 'a.py::test[$it''s]'"
    assert command_line(words, windows=True) == expected


def test_a_windows_crash_has_a_name():
    assert describe_status(0xC0000005) == "an access violation"
