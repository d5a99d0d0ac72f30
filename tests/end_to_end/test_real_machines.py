"""The hardware path, rehearsed inside `vramlab exec`."""

import pytest

LEAK_AND_OOM = ("-k", "test_device_memory_does_not_grow or test_a_refusal_keeps_nothing")
REFERENCE = ("--hardware", "--target", "reference")

LEAKY_TARGET = """
from vramlab.targets.adapters.driver.allocators import PlainDriver

class Leaky(PlainDriver):
    frees = 0
    def free(self, address):
        self.frees += 1
        if self.frees % 100:
            super().free(address)
"""


@pytest.fixture
def shared_card(tmp_path):
    def machine(vendor, neighbour="{memory: 1 GiB, wander: 200 MiB, growth: 2 MiB}"):
        path = tmp_path / "shared.yaml"
        fields = f"name: shared\nvendor: {vendor}\ndevice_name: Shared\nmemory: 24 GiB\n"
        path.write_text(f"{fields}neighbour: {neighbour}\n")
        return ("--machine", path, "--devices", "1")

    return machine


def outcomes(run, word):
    return {case["outcome"] for case in run.cases if word in case["test"]} - {"not-run"}


@pytest.mark.parametrize("machine", [pytest.param("rtx3060", marks=pytest.mark.slow), "rx9070xt"])
def test_a_rehearsal_passes_without_the_ledger_and_is_marked_virtual(run_suite, machine):
    run = run_suite(*REFERENCE, inside=("--machine", machine, "--devices", "2"))
    assert run.status == 0, run.output
    assert all(case["virtual"] for case in run.having("passed"))
    assert outcomes(run, "test_a_refusal_keeps_nothing") == {"passed"}
    assert outcomes(run, "test_driver_objects_do_not_pile_up") == {"unsupported"}


@pytest.mark.parametrize("vendor", ["cuda", "rocm"])
def test_a_neighbour_is_no_leak_and_hides_none(run_suite, shared_card, tmp_path, vendor):
    (tmp_path / "leaky.py").write_text(LEAKY_TARGET)
    run = run_suite(
        *REFERENCE, "--target", "leaky:Leaky", *LEAK_AND_OOM, inside=shared_card(vendor)
    )

    judged = {(case["target"], case["outcome"]) for case in run.cases if "grow" in case["test"]}
    assert judged >= {("reference", "passed"), ("leaky:Leaky", "failed")}, run.output
    assert ("reference", "failed") not in judged
    assert outcomes(run, "refusal") == set()
    here = [c for c in run.cases if (c["cell"]["devices"], c["cell"]["platform"]) == (1, "linux")]
    assert {"--allow-shared" in c["message"] for c in here if "refusal" in c["test"]} == {True}


def test_a_neighbour_that_smi_cannot_see_is_no_leak_either(run_suite, shared_card):
    run = run_suite(*REFERENCE, *LEAK_AND_OOM, inside=(*shared_card("cuda"), "--platform", "wsl"))
    assert not run.having("failed"), run.output
    assert any("keeps moving" in case["message"] for case in run.having("not-run"))


def test_filling_stops_before_a_spill_grows(run_script):
    script = """
    import pytest
    from vramlab.harness.allocators import AllocatorLab, Conditions
    from vramlab.outcomes import Unsupported
    from vramlab.sizes import GiB, MiB
    from vramlab.targets.registry import resolve
    from vramlab.virtual.control import Control

    conditions = Conditions(vendor="cuda", exact=False)
    lab = AllocatorLab(lambda: resolve("driver").open("cuda"), conditions)
    lab.start()
    lab.leave_free(0, 0)
    assert lab.driver.memory_info(0).free_bytes >= 64 * MiB
    with pytest.raises(Unsupported, match="spills"):
        lab.exhaust(128 * MiB, lab.stream(0))
    assert 0 < Control().ledger().spilled_bytes[0] <= 256 * MiB
    """
    run_script(script, platform="windows")
