"""No machine's accounting or company accuses a sound target, or hides a leak."""

import textwrap

import pytest

from vramlab.gpu.smi import CardReading
from vramlab.runner.plan.probe import usage_of
from vramlab.sizes import GiB, MiB

REFERENCE = ("--target", "reference", "--target", "reference-offload")
ONE_CELL = ("--only=current_device=owner", "--only=async=on")
LEAKING = ("--target", "fault:transfer-buffer-never-freed")
READING_TESTS = "agree_with_the_driver or test_the_budget_is_held or unloading_returns_device"


def outcomes(run, target):
    return {case["outcome"] for case in run.cases if case["target"] == target} - {"unsupported"}


def test_readings_clear_the_reference_and_convict_a_small_leak(rehearse, each_machine):
    run = rehearse(each_machine, *REFERENCE, *LEAKING, "-k", READING_TESTS, *ONE_CELL)
    assert outcomes(run, "reference") == outcomes(run, "reference-offload") == {"passed"}, (
        run.output
    )
    assert "failed" in outcomes(run, LEAKING[1])


@pytest.mark.slow
def test_the_whole_suite_passes_the_reference(rehearse, each_machine):
    run = rehearse(each_machine, *REFERENCE, "--target", "driver")
    assert run.status == 0, run.output
    assert len(run.having("passed")) > 2 * len(run.having("not-run"))


def test_noise_is_measured_and_reported(rehearse):
    run = rehearse("wsl-display", "--target", "reference", "--test", "test_trimming_returns*")
    assert [case["outcome"] for case in run.cases] == ["passed"]
    assert 0 < run.cases[0]["details"]["noise_bytes"] < 16 * MiB  # of a wander of 200 MiB
    assert "the leak tests worked longer" in run.output


def test_chunks_and_streams_are_measured(rehearse):
    run = rehearse("coarse-accounting", "--target", "driver", "--test", "test_destroyed_streams*")
    assert list(run.cases[0]["details"]["observations"].values()) == [64 * MiB, 4128 * 1024]


@pytest.mark.parametrize(
    ("used_bytes", "processes", "others", "unexplained_bytes"),
    [
        (300 * MiB, {}, 0, None),  # an idle MI300X
        (300 * MiB, {7: 2 * MiB}, 0, None),  # a worker of ours that has merely started HIP
        (300 * MiB, {7: 5 * GiB}, 0, None),  # one that is listed with another card's figure
        (5 * GiB, {7: 4 * GiB}, 1, None),
        (300 * MiB, {7: None}, 1, None),
        (5 * GiB, {}, 0, 5 * GiB),
        (5 * GiB, {7: 0}, 0, 5 * GiB),
        (None, {}, None, None),
        (5 * GiB, None, None, 5 * GiB),
    ],
)
def test_who_counts_as_another_user(used_bytes, processes, others, unexplained_bytes):
    usage = usage_of(CardReading(192 * GiB, used_bytes, processes, False), 192 * GiB)
    assert (usage["other_processes"], usage["unexplained_bytes"]) == (others, unexplained_bytes)


def test_a_process_that_is_listed_under_every_card_leaves_the_others_free(rehearse):
    machine = "base: rx7900xtx, neighbour: {cards: [0], memory: 2 GiB, listed: everywhere}"
    selection = "--target", "reference", "--test", "test_a_refusal_keeps_nothing"
    run = rehearse(machine, *selection, devices=2, cells=["--only=devices=1,2"])
    here = [case for case in run.cases if case["cell"]["platform"] == "linux"]
    by_count = {case["cell"]["devices"]: case["outcome"] for case in here}
    assert by_count == {1: "passed", 2: "not-run"}


# What a machine file cannot say: a desktop that moves with time, and an SMI whose figure is dead.
PLUGINS = {
    "falling": """
        from vramlab.harness.offloaders import OffloaderLab
        raw_bytes, load, closed = Gauge.raw_bytes, OffloaderLab._load, []
        OffloaderLab._load = lambda lab, model: closed.append(1) or load(lab, model)
        Gauge.raw_bytes = lambda gauge: raw_bytes(gauge) - (len(closed) << 24)
    """,
    "rising": """
        import time
        from vramlab.harness.offloaders import OffloaderLab
        raw_bytes, load, loads = Gauge.raw_bytes, OffloaderLab._load, []
        OffloaderLab._load = lambda lab, model: loads.append(time.monotonic()) or load(lab, model)
        opened = lambda: len(loads) + int((time.monotonic() - loads[0]) * 4) if loads else 0
        Gauge.raw_bytes = lambda gauge: raw_bytes(gauge) + (opened() << 24)
    """,
    "dead": "Gauge._own_bytes = lambda gauge: 0",
}


@pytest.mark.parametrize(
    ("plugin", "platform", "target", "outcome"),
    [
        ("falling", "wsl", LEAKING[1], "not-run"),
        ("rising", "wsl", "reference-offload", "not-run"),
        ("dead", "linux", LEAKING[1], "failed"),
    ],
)
def test_a_figure_that_misleads_decides_nothing(
    rehearse, tmp_path, monkeypatch, plugin, platform, target, outcome
):
    source = "from vramlab.harness.gauge import Gauge\n" + textwrap.dedent(PLUGINS[plugin])
    (tmp_path / "misleading.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    selection = "--target", target, "-k", "unloading_returns_device", *ONE_CELL
    machine = "base: rtx3060, display: [0]"
    run = rehearse(machine, *selection, "--", "-pmisleading", platform=platform)
    assert [case["outcome"] for case in run.cases] == [outcome], run.output


def test_what_is_spare_in_several_chunks_is_not_counted(run_script):
    script = """
    from vramlab import gpu
    from vramlab.harness.gauge import Gauge

    (driver := gpu.load("rocm")).set_device(0)
    (gauge := Gauge(driver, 0)).calibrate(exclusive=True, has_ledger=False)
    before_bytes = gauge.fine_bytes()
    for number, block in enumerate([driver.allocate(1 << 20) for _ in range(256)]):
        if number % 32:
            driver.free(block)
    assert gauge.fine_bytes() - before_bytes == 8 << 20
    """
    run_script(script, "rx9070xt", platform="windows")
