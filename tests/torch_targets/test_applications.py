"""The applications' real code, for each checkout that a variable names."""

import pytest

from vramlab.targets import registry

pytestmark = pytest.mark.slow

ONE_CELL = ("--virtual", "--vendor", "cuda", "--only", "platform=linux", "--only", "devices=2")
GRADIENTS = "test_gradients_equal_the_resident_models"
PLAIN = f"{GRADIENTS}[plain]"


@pytest.mark.parametrize(
    ("target", "failing", "symptom"),
    [
        ("comfyui-lora", "test_the_backward_pass_stays_in_budget[no-checkpointing]", "budget"),
        ("comfyui-lora-async", PLAIN, "free-under-pending-work"),
        ("comfyui-lora-bypass", PLAIN, "the gradient of"),
        ("musubi-tuner", "test_an_exception_in_a_block_leaves_the_model_usable", "same device"),
        ("musubi-tuner-pinned", f"{GRADIENTS}[uneven]", "IndexError"),
        ("musubi-tuner-h2d", f"{GRADIENTS}[tied]", "same device"),
        ("ai-toolkit", f"{GRADIENTS}[trained-weights+tied]", "the gradient of"),
    ],
)
def test_it_trains_a_plain_model_and_fails_as_is_known(run_suite, target, failing, symptom):
    """Where the plain model is what fails, it passes with asynchronous copies off."""
    if lack := registry.resolve(target).cannot_run("cuda", virtual=True):
        pytest.skip(lack)
    run = run_suite(*ONE_CELL, "-n", "1", "--target", target, "--test", PLAIN, "--test", failing)

    assert run.status == 0, run.output
    assert any(case["test"].endswith(PLAIN) for case in run.having("passed")), run.output
    known = run.having("known-failure")
    assert known, run.output
    assert all(case["test"].endswith(failing) and symptom in case["message"] for case in known)
