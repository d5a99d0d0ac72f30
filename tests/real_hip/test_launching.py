"""--hip-runtime with one of AMD's runtimes, as a user gives it."""

import json
import os
import shlex
import subprocess
import sys

import pytest

VRAMLAB = [sys.executable, "-m", "vramlab"]
CROSS_DEVICE_FREE = ["--target", "comfy-aimdo", "-k", "three_blocks", "-n1"]
CROSS_DEVICE_FREE += ["--only", "current_device=other"]
ASK = """
import ctypes, json, os
hip, count = ctypes.CDLL("libamdhip64.so.7"), ctypes.c_int()
hip.hipGetDeviceCount(ctypes.byref(count))
names = ("libamdhip64.so", "libamdhip64.so.6", os.environ["ROCM_PATH"] + "/lib/libamdhip64.so")
[ctypes.CDLL(name) for name in names]
mapped = {line.split(None, 5)[5].strip() for line in open("/proc/self/maps") if "amdhip64" in line}
print(json.dumps([count.value, sorted(mapped)]))
"""
LINKED = """
int hipMalloc(void**, unsigned long), hipMemset(void*, int, unsigned long), hipFree(void*);
int main(void) {
  void* block;
  return hipMalloc(&block, 1 << 22) || hipMemset(block, 1, 1 << 22) || hipFree(block);
}
"""


def vramlab(*words, cwd=None):
    return subprocess.run([*VRAMLAB, *words], cwd=cwd, capture_output=True, text=True, timeout=600)


def machine(runtime):
    return ["--machine", "mi300x", "--devices", "3", "--hip-runtime", runtime.path]


def test_descendants_get_amds_library_until_a_nested_exec(runtime):
    ask = [sys.executable, "-c", ASK]
    nested = [*VRAMLAB, "exec", "--machine", "mi300x", "--", *ask]
    script = f"{shlex.join(ask)} && {shlex.join(nested)}"
    done = vramlab("exec", *machine(runtime), "--", "sh", "-c", script)
    assert done.returncode == 0, done.stderr
    real, (count, virtual) = map(json.loads, done.stdout.splitlines())
    assert real == [3, [os.path.realpath(runtime.path)]]
    assert count == 1
    assert all("/virtual/lib/rocm/" in path for path in virtual)


def test_check_sees_a_linked_program(runtime, tmp_path):
    (tmp_path / "linked.c").write_text(LINKED)
    script = 'cc linked.c -L"$ROCM_PATH/lib" -lamdhip64 -Wl,--allow-shlib-undefined && ./a.out'
    done = vramlab("exec", *machine(runtime), "--check", "--", "sh", "-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr  # it would be 3 had no process been seen at work
    assert f"AMD's real HIP {runtime.version}" in done.stderr


def test_a_known_failure_follows_the_version_and_a_pack_needs_the_runtime(
    runtime, run_suite, tmp_path
):
    entry = {"target": "fault:*", "test": "*", "reason": "it", "driver_versions": runtime.version}
    (tmp_path / "known.yaml").write_text(json.dumps({"known_failures": [entry]}))
    faulty = ["--target", "fault:free-booked-on-current-device", *CROSS_DEVICE_FREE[2:]]
    run = run_suite("--hip-runtime", runtime.path, *faulty, "--known-failures", "known.yaml")
    [case] = run.cases
    assert (case["outcome"], case["virtual"]) == ("known-failure", True), run.output
    assert case["hip_runtime"] == f"{runtime.version}+{runtime.build}"
    assert f"--hip-runtime {shlex.quote(runtime.path)}" in case["rerun"]

    results = run.out / "results.json"
    results.write_text(results.read_text().replace(runtime.path, str(tmp_path / "gone")))
    done = vramlab("repro", run.out, cwd=tmp_path)
    assert done.returncode == 3
    assert f"HIP {runtime.version}; give a copy of it with --hip-runtime" in done.stderr
    assert not (tmp_path / "vramlab-repro").exists()


@pytest.mark.slow
def test_a_run_inside_exec_reports_the_runtime(runtime, run_suite):
    run = run_suite("--target", "reference", *CROSS_DEVICE_FREE[2:], inside=machine(runtime))
    [case] = run.having("passed")
    assert case["hip_runtime"].startswith(runtime.version)
    assert case["rerun"].index("--hip-runtime") < case["rerun"].index(" -- ")
    assert "GPU_MAX_HW_QUEUES" not in run.output


@pytest.mark.slow
def test_a_pack_is_proven_on_the_runtime_and_hides_its_path(runtime, run_suite, tmp_path):
    run, pack = run_suite("--hip-runtime", runtime.path, *CROSS_DEVICE_FREE), tmp_path / "pack"
    options = ("--out", pack, "--time-limit", "1s", "--hip-runtime", runtime.path)
    done = vramlab("repro", run.out, "*three_blocks*", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    issue = (pack / "issue.md").read_text()
    assert f"AMD's real HIP {runtime.version} on virtual GPUs, not on hardware" in issue
    texts = [file.read_text() for file in pack.rglob("*") if file.is_file()]
    assert runtime.path.startswith(("/opt/rocm", "/usr/")) or runtime.path not in "".join(texts)

    words = json.loads((pack / "manifest.json").read_text())["exec"][1:]
    words[words.index("PATH_TO_HIP")] = runtime.path
    assert vramlab(*words, sys.executable, "repro.py", cwd=pack).returncode == 1
    assert vramlab(*words, sys.executable, "repro.py", "--control", cwd=pack).returncode == 0
