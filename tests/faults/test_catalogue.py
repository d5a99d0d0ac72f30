"""Each fault is caught by the tests that it names, and each test is named by some fault."""

import pytest

from vramlab.errors import UsageError
from vramlab.runner.plan import matrix
from vramlab.targets import registry
from vramlab.targets.faults import MODELS, PREFIX, catalogue

FAULTS = list(catalogue().values())
PATIENCE_S = 0.25


def test_every_fault_is_caught(trials):
    """By hardware's means alone, unless the fault says that it needs more."""
    cells = {
        trials.Trial(PREFIX + fault.name, test, fault.exact): fault.cell
        for fault in FAULTS
        for test in fault.caught_by
    }
    verdicts = trials.judge(cells, patience_s=PATIENCE_S)
    assert verdicts.keys() == cells.keys()
    assert not {trial: verdict for trial, verdict in verdicts.items() if not verdict.is_a_catch}


@pytest.mark.slow
def test_the_largest_limits_are_caught_too(trials):
    """A share of what `nox -s score` tries."""
    names = ["serial-number-wraps", "free-list-overflows", "waiting-list-overflows"]
    names += ["room-for-four-recorded-streams", "stream-table-wraps", "layer-number-cut-to-8-bits"]
    names += ["loses-one-free-in-a-hundred", "huge-blocks-share-one-cache"]
    cells = {
        trials.Trial(PREFIX + fault.name, fault.caught_by[0], fault.exact, 16): fault.cell
        for fault in map(catalogue().get, names)
    }
    verdicts = trials.judge(cells, patience_s=PATIENCE_S)
    assert not {trial: verdicts[trial] for trial in cells if not verdicts[trial].is_a_catch}


def test_the_reference_passes_when_tried_in_the_same_way(trials):
    tests = ("test_a_free_is_booked_on_its_owner", "test_a_weight_outlasts_slow_compute")
    pairs = zip(("reference", "reference-offload"), tests, strict=True)
    verdicts = trials.judge({trials.Trial(*pair, False): FAULTS[0].cell for pair in pairs})
    assert [verdict.outcome for verdict in verdicts.values()] == ["passed", "passed"]


def test_every_test_catches_a_fault(trials):
    every = [*FAULTS, *catalogue(MODELS).values()]  # torch_targets/ tries the latter
    named = {test.partition("[")[0] for fault in every for test in fault.caught_by}
    assert named == set(trials.suite_tests())


def test_every_fault_shows_in_the_default_matrix(trials):
    points = matrix.load_matrix(matrix.DEFAULT_MATRIX).points(["reference"])
    for fault in FAULTS:
        cell = {axis.removesuffix("_copies"): value for axis, value in fault.cell.items()}
        assert any(cell.items() <= point.items() for point in points), fault.name
    depths = {
        fault.name: {trials.suite_tests()[test]["depth"] for test in fault.caught_by}
        for fault in FAULTS
    }
    assert not [name for name, found in depths.items() if "quick" not in found]


def test_a_fault_is_a_target(run_suite):
    run = run_suite(
        *("--virtual", "--vendor", "rocm", "--only", "platform=windows", "--only", "devices=2"),
        *("--target", "fault:free-booked-on-current-device", "-k", "three_blocks"),
    )
    assert run.status == 1, run.output
    outcomes = {case["cell"]["current_device"]: case["outcome"] for case in run.cases}
    assert outcomes == {"owner": "passed", "other": "failed"}


def test_a_mistake_ends_with_its_target(run_script):
    run_script("""
        from vramlab.targets.registry import resolve

        def second_address(name):
            target = resolve(name).open("cuda")
            address = [target.allocate(1, 0, 0) for _ in range(2)][1]
            target.close()
            return address

        assert second_address("fault:guard-bytes-break-alignment") % 256
        assert second_address("reference") % 256 == 0
    """)


def test_a_mistyped_fault_gets_the_nearest_name():
    with pytest.raises(UsageError, match="heap-has-no-lock"):
        registry.resolve("fault:heap-has-no-locks")
