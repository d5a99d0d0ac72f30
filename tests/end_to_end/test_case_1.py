"""The published comfy-aimdo wheel, unmodified, shows the reported bug and passes its controls."""

import pytest

GENERAL_TEST = "conformance/test_devices.py::test_a_free_is_booked_on_its_owner[large]"
REPORTED_TEST = "cases/test_cross_device_free.py::test_three_blocks_freed_leave_the_books_clear"


def row(case):
    return case["target"], case["cell"]["devices"], case["cell"]["current_device"]


@pytest.mark.parametrize(("vendor", "platform"), [("cuda", "linux"), ("rocm", "windows")])
def test_the_books_drift_only_with_the_other_device_current(run_suite, vendor, platform):
    run = run_suite(
        *("--virtual", "--strict", "--vendor", vendor, "--only", f"platform={platform}"),
        *("-k", "booked or three_blocks"),
        *("--target", "comfy-aimdo", "--target", "reference"),
    )

    assert run.status == 1, run.output
    for test in (GENERAL_TEST, REPORTED_TEST):
        outcomes = {row(case): case["outcome"] for case in run.cases if case["test"] == test}
        assert outcomes == {
            ("comfy-aimdo", 2, "other"): "failed",
            ("comfy-aimdo", 2, "owner"): "passed",
            ("comfy-aimdo", 1, "owner"): "passed",
            ("reference", 2, "other"): "passed",
            ("reference", 2, "owner"): "passed",
            ("reference", 1, "owner"): "passed",
        }
    (reported,) = [case for case in run.having("failed") if case["test"] == REPORTED_TEST]
    assert reported["details"]["observed"].startswith("192 MiB")
