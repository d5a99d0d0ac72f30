"""A verdict is right, wrong or could not tell, and the third is never shown as another."""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from vramlab.paths import shipped

HERE = Path(__file__).parent
CELL = ("--only=vendor=cuda", "--only=devices=1")


@pytest.fixture
def judge(run_suite):
    def judge(target, *tests, platform="linux"):
        chosen = [f"--target={target}", *(f"--test={test}" for test in tests)]
        run = run_suite("--virtual", "-n1", *CELL, f"--only=platform={platform}", *chosen, cwd=HERE)
        assert run.cases, run.output
        run.outcomes = {case["outcome"] for case in run.cases}
        return run

    return judge


@pytest.mark.parametrize("platform", ["linux", "wsl"])
def test_a_leak_is_seen_inside_an_arena_and_roaming_is_not_taken_for_one(judge, platform):
    test = "test_device_memory_does_not_grow[small]"
    [leak] = judge("variants:LeakingArena", test, platform=platform).cases
    assert (leak["outcome"], leak["details"]["rule"]) == ("failed", "device memory does not grow")
    assert judge("variants:RoamingArena", test, platform=platform).outcomes == {"passed"}


def test_a_rare_loss_is_seen_in_an_arena_that_has_no_new_address(judge):
    test = "test_a_rare_loss_adds_up"
    [leak] = judge("variants:RarelyLeakingArena", test).cases
    assert (leak["outcome"], leak["details"]["rule"]) == ("failed", "device memory does not grow")
    assert judge("variants:RoamingArena", test).outcomes == {"passed"}


@pytest.mark.parametrize("platform", ["linux", "wsl"])
def test_a_delayed_free_is_told_from_a_lost_one(judge, platform):
    test = "test_freed_memory_returns_to_its_owner"
    [leak] = judge("variants:LeakingBatches", test, platform=platform).cases
    assert (leak["outcome"], leak["details"]["rule"]) == ("failed", "nothing is stranded")
    for sound in ("designs.delayed:Batched", "variants:UntrimmedReaped"):
        assert judge(sound, test, platform=platform).outcomes == {"passed"}


def test_no_case_inherits_a_budget(judge):
    run = judge("designs.watermark:watermark", "test_a_budget_can*", "test_a_refusal_spares*")
    assert [case["outcome"] for case in run.cases] == ["passed"] * 2, run.output


def test_a_free_may_refuse_if_its_block_stays_live(judge):
    test = "test_a_fault_while_freeing_does_no_harm"
    assert judge("designs.watermark:Watermark", test).outcomes == {"passed"}
    rules = {case["details"]["rule"] for case in judge("variants:RefusesAndReuses", test).cases}
    assert rules == {"a block whose free was refused is still live"}


@pytest.mark.parametrize(
    ("target", "outcome"),
    [("DeclaredSmallArena", "unsupported"), ("SmallArena", "not-run"), ("ShyArena", "failed")],
)
def test_a_refusal_is_excused_only_by_a_capacity(judge, target, outcome):
    assert judge(f"variants:{target}", "test_a_block_above_4_gib_is_whole").outcomes == {outcome}


def test_a_small_arena_is_put_through_an_oom_of_its_own_size(judge):
    tests = ("test_idle_memory_is_used_before_refusing", "test_what_fitted_once_fits_again")
    assert judge("variants:SmallArena", *tests).outcomes == {"passed"}


@pytest.mark.parametrize(
    ("target", "outcome"), [("SteppingArena", "not-run"), ("UnmergingArena", "failed")]
)
def test_an_undeclared_arena_owes_only_what_its_slabs_hold(judge, target, outcome):
    tests = ("test_idle_memory_is_used_before_refusing[larger]", "test_another_threads_idle*")
    run = judge(f"variants:{target}", *tests)
    assert [case["outcome"] for case in run.cases] == [outcome] * 2, run.output


def test_no_case_inherits_what_another_left(judge):
    run = judge("variants:Greedy", "test_a_block*", "test_blocks_a*", "test_every_short_sequence")
    assert len(run.cases) > 4
    assert run.outcomes == {"passed"}


def test_nor_under_plain_pytest(tmp_path):
    report, tests = tmp_path / "junit.xml", shipped("suite") / "conformance" / "test_blocks.py"
    options = ["--virtual", "--target=variants:Greedy", "-k", "aligned or overlap or every_byte"]
    command = [sys.executable, "-m", "pytest", tests, *options, f"--junitxml={report}"]
    done = subprocess.run([*command, "-pno:cacheprovider"], cwd=HERE, capture_output=True)
    assert done.returncode == 0, done.stdout
    counts = dict(re.findall(r'(tests|skipped|failures)="(\d+)"', report.read_text()))
    assert counts == {"failures": "0", "skipped": "0", "tests": "6"}


def test_only_a_declared_cost_cuts_a_test_and_the_run_says_so(judge):
    test = "test_a_long_run_changes_nothing"
    cut, whole = judge("variants:Costly", test), judge("designs.arenas:GrowingArena", test)
    assert [run.cases[0]["details"].get("cut_to_one_in") for run in (cut, whole)] == [8, None]
    assert [f"cut to 1/8: {test}" in run.output for run in (cut, whole)] == [True, False]


def test_a_sweep_that_made_no_call_fail_did_not_pass(judge):
    run = judge("variants:UpFront", "test_a_fault_while_allocating_does_no_harm")
    assert run.outcomes == {"not-run"}


def test_a_slip_in_the_error_path_is_no_refusal(judge):
    run = judge("variants:Misspelt", "test_a_fault_while_allocating_does_no_harm")
    assert run.outcomes == {"failed"}
    assert all(case["details"]["observed"].startswith("AttributeError") for case in run.cases)


@pytest.mark.parametrize(
    ("target", "if_pinned", "if_async"),
    [
        ("designs.on_demand:OnDemand", "unsupported", "unsupported"),
        ("variants:NeverPins", "not-run", "passed"),
        ("designs.ring:Ring", "passed", "passed"),
    ],
)
def test_an_axis_that_is_ignored_is_not_passed(judge, target, if_pinned, if_async):
    run = judge(target, "test_every_layer_finds_its_weight", "test_a_loaded_model_does_not_grow")
    outcomes = defaultdict(set)
    for case in run.cases:
        outcomes[case["cell"].get("pinned"), case["cell"].get("async")].add(case["outcome"])
    assert outcomes == {
        (None, None): {"passed"},
        (False, False): {"passed"},
        (False, True): {if_async},
        (True, False): {if_pinned},
        (True, True): {if_pinned},
    }
