"""suite/driver passes on a sound driver, and each of its tests fails on a wrong one."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from vramlab.paths import shipped
from vramlab.sizes import MiB
from vramlab.virtual import launch
from vramlab.virtual.machines import DEFECTS, load_machine

pytestmark = pytest.mark.skipif(launch.why_unavailable() is not None, reason="needs virtual GPUs")

CYCLES = "test_freed_addresses_can_be_reserved_again"
REVERSED_MASK = "test_smi_follows_a_reversed_visibility_mask"

# For each defect: the machine and the number of cards to try it on, and the tests that it fails.
CAUGHT_BY = {
    "unmap-keeps-memory": ("rx9070xt", 1, ["test_memory_returns_while_its_range_stays_reserved"]),
    "release-leaks": ("rx9070xt", 1, ["test_memory_returns_once_everything_is_freed"]),
    "failed-async-keeps-memory": (
        "rx7900xtx",
        1,
        ["test_a_refused_request_keeps_nothing[allocate_async]"],
    ),
    "fresh-mappings-lose-writes": (
        "rx9070xt",
        1,
        [
            "test_a_fresh_mapping_holds_its_first_write[copy]",
            "test_a_fresh_pooled_block_holds_its_first_write[copy]",
        ],
    ),
    "handles-alias": ("rx7900xtx", 1, ["test_distinct_handles_never_alias[copy]"]),
    "set-access-rejects-sizes": (
        "rx9070xt",
        1,
        ["test_access_can_be_set_on_mappings_of_unequal_sizes"],
    ),
    "peer-copies-corrupt": (
        "h100",
        2,
        [
            "test_every_ordered_pair_copies_exactly[direct]",
            "test_every_ordered_pair_copies_exactly[enabled]",
        ],
    ),
    "address-space-runs-out": ("rx9070xt", 1, [CYCLES]),
    "free-memory-overstated": (
        "rx7900xtx",
        1,
        ["test_free_memory_can_be_had", "test_the_driver_reports_no_more_free_than_smi"],
    ),
    "second-gpu-breaks-pinned-copies": (
        "rtx5090",
        2,
        ["test_an_idle_second_gpu_does_not_affect_copies[registered]"],
    ),
    "wide-unmap-breaks-address-free": ("rx9070xt", 1, ["test_one_unmap_can_take_several_mappings"]),
    "create-ignores-device": ("mi300x", 2, ["test_physical_memory_is_taken_from_the_device_named"]),
    "early-threshold-ignored": ("mi300x", 1, ["test_a_new_pool_heeds_its_release_threshold"]),
}
CRASH = "stream-on-full-card-crashes"
FULL_CARD = "test_a_stream_on_a_full_card_is_made_or_refused"


def run_in(environment, *options):
    """Each case of one pytest process, by the name of its test."""
    command = [sys.executable, "-m", "pytest", shipped("suite") / "driver", "--target=driver"]
    command += ["-p", "verdicts", "-p", "no:cacheprovider", "--tb=no", *options]
    variables = {"PYTHONPATH": str(Path(__file__).parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        command, env=environment | variables, capture_output=True, text=True, timeout=120
    )
    cases = json.loads(done.stdout.splitlines()[-1])
    assert cases, done.stdout + done.stderr
    return cases


@functools.cache
def run(machine, devices, *options):
    return run_in(os.environ, f"--machine={machine}", f"--devices={devices}", *options)


def having(outcome, cases):
    return {name for name, case in cases.items() if case["outcome"] == outcome}


def full_runs(*options):
    """Three machines that between them run every test."""
    return [
        run("mi300x", 2, *options),
        run("h100", 2, *options, "--depth=full", "-k", REVERSED_MASK),
        run("rtx5090", 1, *options, "--depth=full", "--platform=wsl", "-k", "not fresh_memory"),
    ]


def test_every_defect_is_tried():
    assert (*CAUGHT_BY, CRASH) == DEFECTS


@pytest.mark.parametrize("defect", CAUGHT_BY)
def test_a_defect_is_detected(tmp_path, defect):
    base, devices, tests = CAUGHT_BY[defect]
    machine = tmp_path / "machine.yaml"
    machine.write_text(f"name: defective\nbase: {base}\ndefects: {defect}\n")
    names = " or ".join(test.partition("[")[0] for test in tests)

    cases = run(machine, devices, "--depth=full", "-k", names)

    assert having("failed", cases) == set(tests), cases
    for test in tests:
        details = cases[test]["details"]
        assert details["kind"] == "driver"
        assert "call" in json.dumps(details["steps"])


@pytest.mark.slow
@pytest.mark.parametrize(("defects", "outcome"), [(CRASH, "failed"), ("[]", "passed")])
def test_a_crash_on_a_full_card_is_detected(tmp_path, run_suite, defects, outcome):
    machine = tmp_path / "machine.yaml"
    machine.write_text(f"name: defective\nbase: mi300x\ndefects: {defects}\n")

    done = run_suite(
        *("--virtual", "--target=driver", "--matrix=full", f"--only=machine={machine}"),
        *("--only=platform=linux", "--only=devices=1", f"--test={FULL_CARD}"),
    )

    assert {case["outcome"] for case in done.cases} == {outcome}, done.output
    assert ("Segmentation fault" in done.output) == (defects == CRASH)


def test_every_test_passes_on_a_sound_driver_and_fails_on_a_wrong_one():
    everything, passed, failed = set(), set(), set()
    for cases in full_runs():
        assert having("failed", cases) | having("broken", cases) == set(), cases
        everything |= cases.keys()
        passed |= having("passed", cases)
    for cases in full_runs("-p", "wrong_drivers"):
        assert having("passed", cases) | having("broken", cases) == set()
        failed |= having("failed", cases)
    failed |= {test for *_, tests in CAUGHT_BY.values() for test in tests}

    assert everything == passed == failed


def test_an_answer_with_no_source_is_recorded():
    details = full_runs()[2]["test_the_answer_to[free-inside_block]"]["details"]
    assert details["observations"] == {"free(inside_block)": 1}


def test_on_hardware_a_difference_from_what_is_assumed_is_listed_and_passes():
    """With --hardware these GPUs are taken for real ones. Their pool has little room to grow."""
    environment = launch.environment(load_machine("rtx5090"), memory_bytes=32 * MiB)

    (case,) = run_in(environment, "--hardware", "--vendor=cuda", "-k", "a_pool_returns").values()

    assert case["outcome"] == "passed"
    assert case["details"]["differences"] == [
        "a pool's first growth is 2097152; virtual GPUs assume 33554432"
    ]
