"""`vramlab compare FILE`."""

import json
import os
import subprocess
import sys

import pytest

from vramlab.errors import UsageError
from vramlab.results import load_run
from vramlab.results.model import Card, Gpus
from vramlab.results.survey import MAX_CASES
from vramlab.sizes import GiB
from vramlab.survey.differences import compare_gpus
from vramlab.survey.rerun import compare_with_virtual, nearest_machine
from vramlab.virtual.machines import load_machine


def edited(survey, folder, edit):
    stored = json.loads(survey.read_text())
    edit(stored)
    (folder / "edited.json").write_text(json.dumps(stored))
    return folder / "edited.json"


def test_behaviour_is_listed_apart_from_figures(tmp_path, leaky_survey, small_suite):
    def answer_otherwise(stored):
        for answer in stored["answers"]:
            if answer["test"].endswith("[free-null]"):
                answer["details"]["observations"]["free(null)"] = 1

    path = edited(leaky_survey, tmp_path, answer_otherwise)
    done = subprocess.run(
        [sys.executable, "-m", "vramlab", "compare", path],
        env=os.environ | {"_VRAMLAB_SUITE": str(small_suite)},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 1, done.stderr
    heading, behaviour, figures, facts, not_compared, total = done.stdout.split("\n\n")
    assert "on virtual GPUs\nAgainst: the virtual rx9070xt" in heading
    assert "free(null): 1; virtual: 0" in behaviour
    assert "outcome: failed (unmap and release return the memory" in behaviour
    assert "the granularity of mappings: 65536; virtual: 4096" in figures
    assert "SMI gaps" in facts
    assert "test_the_process_survives" in not_compared
    assert total.startswith("2 differences in behaviour")


@pytest.mark.parametrize(
    ("surveyed", "virtual", "differs", "compared"),
    [
        (("known-failure", "a: 1"), ("failed", "a: 2"), False, 1),
        (("failed", "a: 1"), ("failed", "b: 1"), True, 1),
        (("unexpected-pass", "known"), ("passed", ""), False, 1),
        (("passed", ""), ("unsupported", "no peers"), True, 0),
        (("not-run", "no time"), ("passed", ""), False, 0),
        (("failed", "a: 1"), ("not-run", "no room"), False, 0),
    ],
)
def test_outcomes_are_held_against_each_other(leaky_survey, surveyed, virtual, differs, compared):
    run = load_run(leaky_survey)
    here, there = (
        run.cases[0].model_copy(update={"outcome": outcome, "message": message})
        for outcome, message in (surveyed, virtual)
    )
    rerun = run.model_copy(update={"cases": [there]})

    result = compare_gpus(run.environment.gpus[0], [here], [], "any", rerun)

    assert (bool(result.behaviour), result.compared) == (differs, compared)
    assert bool(result.not_compared) == ("not-run" in (surveyed[0], virtual[0]))


def test_a_crash_at_exit_is_a_difference(leaky_survey):
    run = load_run(leaky_survey)
    crash = {"id": "shut-down@driver", "test": "shut-down", "outcome": "failed", "message": "died"}
    cases = [run.cases[0].model_copy(update=crash)]

    (difference,) = compare_gpus(run.environment.gpus[0], cases, [], "any", run).behaviour

    assert str(difference) == "outcome: failed (died); virtual: passed"


@pytest.mark.parametrize(
    ("vendor", "name", "size_gib", "nearest"),
    [
        ("cuda", "NVIDIA H200", 140, "h100"),
        ("cuda", "NVIDIA GeForce RTX 3060", 30, "rtx3060"),
        ("rocm", "AMD Radeon RX 7800 XT", 16, "rx9070xt"),
    ],
)
def test_the_nearest_machine_is_chosen_by_name_and_then_size(vendor, name, size_gib, nearest):
    card = Card(name=name, total_bytes=size_gib * GiB, pci_address="", uuid="")
    gpus = Gpus(vendor=vendor, platform="linux", virtual=False, cards=[card])
    assert nearest_machine(gpus).name == nearest


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (lambda s: s.update(format=2), "format 2 is newer"),
        (lambda s: s.pop("places"), "places: Field required"),
        (lambda s: s["answers"][0].update(at=[-1]), "a place that the file does not list"),
        (lambda s: s["answers"][0].update(at=[0] * MAX_CASES), "more than the 100,000 cases"),
        (lambda s: s["answers"][0].update(outcome="fine"), "answers.0.outcome"),
        (lambda s: s.update(answers=[]), "holds no driver tests"),
        (lambda s: s["environment"]["gpus"][0].update(platform="beos"), "unknown platform"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, leaky_survey, edit, problem):
    with pytest.raises(UsageError, match=problem):
        compare_with_virtual(load_run(edited(leaky_survey, tmp_path, edit)))


def test_a_machine_of_the_other_vendor_is_refused(leaky_survey):
    with pytest.raises(UsageError, match="h100 is a cuda machine"):
        compare_with_virtual(load_run(leaky_survey), load_machine("h100"))
