"""CuPy's ROCm wheel, on virtual HIP and on a real HIP 7. Only this folder's session installs it."""

import os
import subprocess
import sys

import pytest

from vramlab.targets.registry import resolve

pytestmark = pytest.mark.skipif(
    resolve("cupy").built_for != "rocm" or bool(resolve("cupy").missing()),
    reason="needs CuPy for ROCm",
)

CELL = ("--vendor=rocm", "--target=cupy", "--only=platform=linux", "--only=devices=2")
LARGEST = "test_an_impossible_request_is_refused[largest]"
PASSING = [
    "test_a_busy_block_is_not_given_to_another_stream[side-stream]",
    "test_freed_memory_returns_to_its_owner",
    "test_a_refusal_keeps_nothing",
    "test_a_budget_is_held",
]


@pytest.mark.parametrize("runtime", ["virtual", "real"])
def test_its_pool_fails_just_where_it_is_known_to(run_suite, runtime):
    where = ["--virtual"]
    if runtime == "real":
        if not (named := os.environ.get("VRAMLAB_HIP_RUNTIME")):
            pytest.skip("VRAMLAB_HIP_RUNTIME names no HIP runtime")
        where = ["--hip-runtime", named]
    run = run_suite(*where, *CELL, *(f"--test={test}" for test in [LARGEST, *PASSING]))
    if runtime == "real" and "libamdhip64.so.7: cannot open" in run.output:
        pytest.skip("the wheel is for HIP 7")
    assert run.status == 0, run.output
    outcomes = {(case["test"].partition("::")[2], case["outcome"]) for case in run.cases}
    assert outcomes == {(LARGEST, "known-failure"), *((test, "passed") for test in PASSING)}


def test_an_array_makes_a_round_trip_in_a_process_that_chose_its_machine_itself():
    source = """if True:
        from vramlab.virtual import launch, machines
        launch.activate(machines.load_machine("mi300x"))
        import cupy, numpy
        assert cupy.asarray(numpy.arange(1000)).get().tolist() == list(range(1000))
    """
    subprocess.run([sys.executable, "-c", source], check=True, timeout=120)
