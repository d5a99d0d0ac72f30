"""The tests at PyTorch's level catch the faults that name them, and pass sound designs."""

from pathlib import Path

import pytest

from vramlab.targets.faults import MODELS, PREFIX, catalogue

HERE = Path(__file__).parent
ONE_CELL = ("--virtual", "--vendor", "cuda", "--only", "platform=linux", "--only", "devices=2")


def test_every_fault_is_caught(trials):
    """By hardware's means alone, unless the fault says that it needs more."""
    cells = {
        trials.Trial(PREFIX + fault.name, test, fault.exact): fault.cell
        for fault in catalogue(MODELS).values()
        for test in fault.caught_by
    }
    verdicts = trials.judge(cells, patience_s=0.25)
    assert verdicts.keys() == cells.keys()
    assert not {trial: verdict for trial, verdict in verdicts.items() if not verdict.is_a_catch}


@pytest.mark.slow
@pytest.mark.parametrize("design", ["weights", "activations", "optimizer"])
def test_the_designs_behind_the_faults_pass(run_suite, design):
    run = run_suite(*ONE_CELL, "--target", f"sound_offloaders:{design}", cwd=HERE)
    assert run.status == 0, run.output
    assert not run.having("not-run"), run.output
