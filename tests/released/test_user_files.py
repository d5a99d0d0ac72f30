"""Each key of format 1's matrix, machine, known-failure and runner files keeps its effect."""

import json
import shutil
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "0.1.0" / "programs"
MiB = 1 << 20


@pytest.fixture(autouse=True)
def _among_the_files(_as_at_a_desk, stored):
    stored("files")


def test_a_matrix_plans_the_same_cells(vramlab, tmp_path):
    runners = "runners: {name: all, virtual: true, runs_on: any, matrix: matrix.yaml}"
    Path("all.yaml").write_text(runners)

    done = vramlab("plan", "--github", "--runners", "all.yaml", "--out", tmp_path / "plan")

    assert done.status == 0, done.output
    plan = json.loads((tmp_path / "plan" / "results.json").read_text())["plan"]
    cells = {
        group["id"]: {(c["current_device"], c["pinned"], c["async"]) for c in group["cells"]}
        for group in plan["groups"]
    }
    owner = {("owner", True, False), ("owner", False, False)}
    three = {*owner, ("other", True, False)}
    four = {*three, ("other", False, False)}
    included = {("other", True, True)}
    assert cells == {
        "reference,vendor=cuda,machine=desktop,devices=2,platform=linux": four,
        "reference,vendor=cuda,machine=desktop,devices=2,platform=windows": four,
        "reference,vendor=cuda,machine=desktop,devices=1,platform=wsl": owner,
        "reference,vendor=rocm,machine=rx7900xtx,devices=2,platform=linux": three,
        "reference,vendor=rocm,machine=rx7900xtx,devices=2,platform=windows": three,
        "driver,vendor=cuda,machine=desktop,devices=2,platform=linux": four,
        "driver,vendor=cuda,machine=desktop,devices=1,platform=wsl": owner,
        "driver,vendor=rocm,machine=rx7900xtx,devices=2,platform=linux": three,
        "reference-offload,vendor=rocm,machine=leaky,devices=4,platform=linux": included,
        "reference-offload,vendor=rocm,machine=leaky,devices=8,platform=linux": included,
    }
    assert "depth full" in vramlab("plan", "--virtual", "--matrix", "matrix.yaml").stdout


@pytest.mark.parametrize(
    ("matrix", "module", "test", "limit"),
    [
        # A soak test gets the duration on top of the time limit.
        ("matrix-time-limit.yaml", "hangs_in_a_case", "test_an_allocator_shows_no_trend", "1.5 s"),
        ("matrix-start-up-limit.yaml", "hangs_at_import", "start-up", "0.5 s"),
    ],
    ids=["case", "start-up"],
)
def test_a_matrixs_times_end_a_target_that_hangs(run, matrix, module, test, limit):
    shutil.copy(PROGRAMS / f"{module}.py", ".")

    [case] = run("--virtual", "--matrix", matrix, "--target", f"{module}:Allocator").cases

    assert (case["test"].rpartition("::")[2], case["outcome"]) == (test, "failed")
    assert limit in case["message"]


def test_known_failures_give_each_case_the_outcome_that_the_release_gave(run):
    old = json.loads((PROGRAMS.parent / "results" / "allocator" / "results.json").read_text())
    tests = [f"--test={case['test']}" for case in old["cases"]]

    new = run("--virtual", "--matrix", "matrix-known-failures.yaml", "--seed", "7", *tests)

    def verdicts(cases):
        return {
            case["id"]: (
                case["outcome"],
                *map((case["known_failure"] or {}).get, ("reason", "link")),
            )
            for case in cases
        }

    assert verdicts(new.cases) == verdicts(old["cases"])
    assert (new.status, new.seed, new.notes) == (1, 7, [])


def test_a_machine_file_makes_the_same_cards(spawn):
    machine = ["--machine", "machine.yaml", "--devices", "2", "--platform", "wsl"]

    done = spawn("vramlab", "exec", *machine, "--", sys.executable, PROGRAMS / "survey_cards.py")

    assert done.status == 0, done.output
    seen = json.loads(done.stdout)
    neighbours = seen.pop("neighbour_bytes")
    assert seen == {
        "device_name": "Desktop card",
        "architecture": [8, 9],
        "multiprocessors": 46,
        "memory": 1024 * MiB,
        "context_cost": 32 * MiB,
        "peer_access": 1,
        "vmm": 0,
        "pools": 0,
        "pinned_limit": 96 * MiB,
        "memory_and_spill": (1024 - 32 + 256) * MiB,
        "host_backing": 1792 * MiB,
        "link_bandwidth": pytest.approx(2e9, rel=0.02),
        "pageable_bandwidth": pytest.approx(5e8, rel=0.02),
    }
    # Each reading adds 8 MiB for good, and less than 4 MiB for the moment.
    wanders = [held - (128 + 8 * number) * MiB for number, held in enumerate(neighbours, 1)]
    assert all(0 <= wander < 4 * MiB for wander in wanders), wanders
    assert any(wanders)


def with_only_the_keys_of(old, new):
    """A format may gain optional keys, at any depth."""
    if not isinstance(old, dict):
        return new
    return {key: with_only_the_keys_of(old[key], new[key]) for key in old}


def test_machine_files_are_read_whole_and_their_defects_show(run):
    machines = ["--only=machine=machine.yaml", "--only=machine=machine-with-base.yaml"]
    cell = ["--only=devices=2", "--only=platform=linux"]
    copies = "driver/test_peers.py::test_every_ordered_pair_copies_exactly[direct]"
    fills = "driver/test_exhaustion.py::test_free_memory_can_be_had"

    new = run("--target=driver", *machines, *cell, "--test", copies, "--test", fills)

    old = json.loads(Path("profiles.json").read_text())
    profiles = new.environment["machines"]
    assert with_only_the_keys_of(old, profiles) == old
    assert {(c["cell"]["machine"], c["test"]): c["outcome"] for c in new.cases} == {
        ("desktop", copies): "failed",
        ("desktop", fills): "not-run",  # it drives a display
        ("leaky", copies): "passed",
        ("leaky", fills): "failed",
    }


def test_a_runners_file_gives_the_same_jobs(vramlab):
    old = json.loads(Path("jobs.json").read_text())["include"]

    done = vramlab("plan", "--github", "--runners", "runners.yaml")

    new = json.loads(done.stdout)["include"]
    assert [{key: job[key] for key in was} for was, job in zip(old, new, strict=True)] == old
