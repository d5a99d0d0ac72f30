import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
# One machine has peer access and the others do not.
ALLOCATORS = {
    "backend:native": "h100",
    "expandable_segments:True": "rtx5090",
    "backend:cudaMallocAsync": "rtx5090",
}


def lines_to_blame():
    """For each hazard, the sites that its comments name."""
    path, hazards = PROGRAMS / "hazards.py", {}
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if marked := re.search(r"# (\w+): (first|second)$", line):
            hazards.setdefault(marked[1], []).append(rf"{re.escape(str(path))}:{number}\b")
    return hazards


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_check_blames_the_lines_of_every_hazard_every_time(vramlab_exec, allocator):
    options = f"--machine {ALLOCATORS[allocator]} --check"
    done = vramlab_exec(options, PROGRAMS / "hazards.py", "broken", allocator=allocator)
    findings = re.findall(r"^  (?:race|free-under-pending-work): .*", done.stderr, re.MULTILINE)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    for hazard, sites in lines_to_blame().items():
        if allocator == "backend:cudaMallocAsync" and hazard == "record_stream":
            sites = sites[:1]  # there the free itself is the other side
        found = [line for line in findings if all(re.search(site, line) for site in sites)]
        times = sum(int(n) for line in found for n in re.findall(r"\[(\d+) times\]$", line))
        assert times >= 3, f"{hazard} was caught {times} times in:\n{done.stderr}"


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_training_matches_the_cpu_and_check_finds_nothing(vramlab_exec, allocator):
    options = f"--machine {ALLOCATORS[allocator]} --devices 2 --check"
    done = vramlab_exec(options, PROGRAMS / "training.py", allocator=allocator)
    assert done.returncode == 0, done.stderr
    assert ("cudaMallocAsync" in done.stdout) == ("cudaMallocAsync" in allocator)
    assert re.search(r"device 1: peak [1-9]", done.stderr)
    assert "note:" not in done.stderr
    assert done.stderr.endswith("no findings in 1 process\n")


def test_check_reports_just_the_lines_with_mistakes(vramlab_exec, marked_and_reported):
    options = "--machine rtx3060 --memory 1GiB --devices 3 --check"
    done = vramlab_exec(options, PROGRAMS / "habits.py")
    marked, reported = marked_and_reported(PROGRAMS / "habits.py", done.stderr)
    assert (done.returncode, done.stdout, reported) == (1, "done\n", marked), done.stderr


def test_the_host_waits_in_the_operators_that_wait_on_hardware(vramlab_exec, marked_and_reported):
    done = vramlab_exec("--machine h100 --check", PROGRAMS / "waiting.py")
    marked, reported = marked_and_reported(PROGRAMS / "waiting.py", done.stderr)
    assert (done.stdout, reported) == ("done\n", marked), done.stderr


def test_a_mistake_inside_a_package_names_the_users_line(vramlab_exec, tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    (site / "layers.py").write_text(
        "def forward(batch):\n    doubled = batch * 2\n    return doubled, batch.repeat(2, 1)\n"
        "def download(batch): return batch.to('cpu', non_blocking=True)\n"
        "def read(values): return values.sum()\n"
    )
    done = vramlab_exec("--machine h100 --check", PROGRAMS / "through_a_package.py", site)
    site = r"\(\S*through_a_package.py:(\d+), through \S*layers.py:(\d+[^)]*)\)"
    entries = re.findall(r"^  (?:race|note): .*", done.stderr, re.MULTILINE)
    assert [re.findall(site, entry) for entry in entries] == [
        [("14", "5"), ("14", "4")],
        [("12", "3 and 1 more")],
    ], done.stderr


def test_torch_without_the_stand_in_runtime_is_not_passed(vramlab_exec):
    launcher = """if True:
        import ctypes, os, subprocess, sys
        assert ctypes.CDLL("libcudart.so.13").cudaMalloc(ctypes.byref(ctypes.c_void_p()), 8) == 0
        own_preload = os.environ | {"LD_PRELOAD": "libm.so.6"}
        subprocess.run([sys.executable, "-c", "import torch"], env=own_preload)
    """
    done = vramlab_exec("--machine h100 --check", "-c", launcher)
    assert done.returncode == 3, done.stderr
    assert "was LD_PRELOAD replaced?" in done.stderr


def test_the_manual_compares_with_pytorchs_sanitizer_truly(vramlab_exec):
    done = vramlab_exec("--machine h100 --check", PROGRAMS / "both_checkers.py")
    manual = " ".join((Path(__file__).parents[2] / "docs/virtual-gpus.md").read_text().split())
    assert done.returncode == 0, done.stderr
    rows = [row.strip("| ").split(" | ") for row in done.stdout.splitlines()]
    assert {ours for _, ours, _ in rows} == {"found"}
    assert f"Of [{len(rows)} mistakes]" in manual
    assert f"`--check` finds {len(rows)} and" in manual
    if version("torch").startswith("2.14."):  # the sanitizer's figure is for that release
        others = {mistake: theirs for mistake, _, theirs in rows if theirs != "found"}
        assert set(others.values()) == {"missed"}
        assert "Missing `record_stream`" in others
        assert f"sanitizer {len(rows) - len(others)}, missing a forgotten `record_stream`" in manual


def test_a_sample_of_operators_agrees_with_the_cpu(vramlab_exec):
    arguments = "--every", "8", "--samples", "4", "--at-least", "75"
    done = vramlab_exec("--machine h100", PROGRAMS / "opinfo.py", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_compute_layer_in_an_activated_process():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest"]
    files = PROGRAMS / "layer_tests.py", PROGRAMS / "repeat_tests.py"  # the first one activates
    done = subprocess.run([*command, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_program_may_end_before_autograds_thread_has_tidied_up(vramlab_exec):
    done = vramlab_exec("--machine h100", PROGRAMS / "hasty_exit.py")
    assert done.returncode == 0, done.stderr
