"""How a target is named does not change what the suite says of it."""

import shutil
from pathlib import Path

import pytest

CELL = ("vendor=cuda", "platform=linux", "devices=2", "current_device=other")

# A sound design, its faulty twin, and a test that tells them apart.
TWINS = [
    ("power_of_two", "loses_one_in_a_thousand", "test_device_memory_does_not_grow"),
    ("small_slabs", "slab_loses_one_in_a_hundred", "test_device_memory_does_not_grow"),
    (
        "fixed_arena",
        "arena_waits_only_once",
        "test_a_block_that_changed_streams_follows_its_new_one",
    ),
]


@pytest.fixture
def verdicts(run_suite, library, library_path, tmp_path):
    """Each test's outcome on a library, which must be the same through the forwarder."""
    shutil.copy(Path(__file__).with_name("forwarder.py"), tmp_path)

    def verdicts(name, *arguments):
        (tmp_path / f"{name}.py").write_text(
            "from forwarder import Forwarder\n"
            "def make(setup):\n"
            f"    return Forwarder({str(library_path('cuda', name))!r}, {name!r}, setup)\n"
        )
        targets = [library("cuda", name), f"{name}:make"]
        options = [*(f"--target={each}" for each in targets), *(f"--only={each}" for each in CELL)]
        run = run_suite("--virtual", "-n1", *options, *arguments)
        pluggable, forwarded = (
            {case["test"]: case["outcome"] for case in run.cases if case["target"] == target}
            for target in targets
        )
        assert pluggable, run.output
        assert pluggable == forwarded
        return set(pluggable.values())

    return verdicts


@pytest.mark.parametrize(("sound", "faulty", "test"), TWINS, ids=[each[0] for each in TWINS])
def test_twins_are_told_apart_either_way(verdicts, sound, faulty, test):
    assert verdicts(sound, f"--test={test}") == {"passed"}
    assert "failed" in verdicts(faulty, f"--test={test}")


@pytest.mark.slow
@pytest.mark.parametrize(("sound", "faulty", "_"), TWINS, ids=[each[0] for each in TWINS])
def test_every_case_has_one_verdict_either_way(verdicts, sound, faulty, _):
    assert "failed" not in verdicts(sound)
    # Whether threads meet a race is chance, which two runs need not share.
    assert "failed" in verdicts(faulty, "-k", "not threads")
