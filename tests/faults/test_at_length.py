"""What takes minutes to show. docs/evidence.md has the figures."""

import pytest

pytestmark = pytest.mark.slow
vendors = pytest.mark.parametrize("vendor", ["cuda", "rocm"])

SHORT_SOAK = ("--virtual", "--matrix", "soak", "--duration", "1s")


@vendors
def test_the_reference_passes_a_million_generated_operations(on_gpu, vendor):
    found = on_gpu(vendor, "generate", "reference", "1000000")
    assert "rule" not in found, found
    assert sum(found["operations"].values()) >= 1_000_000


@vendors
def test_the_reference_passes_the_whole_sweep(run_suite, vendor):
    names = ("reference-mapped", "reference-segments", "reference-offload")
    targets = [word for name in names for word in ("--target", name)]
    only = ("--vendor", vendor, "--only", "platform=linux", "--only", "devices=2")
    run = run_suite("--virtual", "--matrix", "full", *only, *targets, "-k", "a_fault_while")
    assert run.status == 0, run.output
    assert len(run.having("passed")) == len(run.cases) >= 12


@vendors
def test_a_soak_catches_one_block_in_a_thousand_cycles(run_suite, vendor):
    target = ("--target", "fault:loses-one-block-in-a-thousand-cycles")
    run = run_suite(*SHORT_SOAK, "--vendor", vendor, *target)
    assert run.status == 1, run.output
    assert "device memory stops growing" in run.having("failed")[0]["message"]


@vendors
@pytest.mark.parametrize("seed", range(10))
def test_a_soak_raises_no_false_alarm(run_suite, vendor, seed):
    run = run_suite(*SHORT_SOAK, "--vendor", vendor, "--seed", str(seed))
    assert run.status == 0, run.output
    assert len(run.having("passed")) == 2


def test_ten_runs_of_the_default_matrix_agree(run_suite):
    def outcomes(seed):
        run = run_suite("--virtual", "--seed", str(seed), "-n", str(1 + seed % 4))
        assert run.status == 0, run.output
        return {case["id"]: case["outcome"] for case in run.cases}

    first = outcomes(0)
    for seed in range(1, 10):
        assert outcomes(seed) == first, f"seed {seed}"
