"""On hardware a race test passes only if it could have failed."""

import pytest

RACES = ("-k", "a_third_stream_waits or (outlasts_slow_compute and not other)")
# The first takes no notice of a gate, the second waits for it, the third has a stream wait.
SOUND = ("reference", "driver", "driver-pool", "reference-offload")


def targets(*names):
    return [word for name in names for word in ("--target", name)]


def test_with_queues_enough_the_sound_pass_and_the_racy_fail(rehearse):
    racy = "fault:one-cache-for-all-streams"
    run = rehearse("base: rx9070xt, hardware_queues: 4", *targets(*SOUND, racy), *RACES)
    expected = {(name, "passed") for name in SOUND} | {(racy, "failed")}
    assert {(case["target"], case["outcome"]) for case in run.cases} == expected, run.output


def test_with_one_queue_nothing_passes(rehearse):
    racy = "fault:one-cache-for-all-streams", "fault:copy-does-not-wait-for-compute"
    cell = "--only", "pinned=on", "--only", "async=on"
    run = rehearse("base: rx9070xt, hardware_queues: 1", *targets(*racy), *RACES, *cell)
    assert [case["outcome"] for case in run.cases] == ["not-run"] * 2, run.output
    assert all("share a hardware queue" in case["message"] for case in run.cases)


def test_streams_are_chosen_apart_from_the_gated_one(rehearse):
    sound, faulty = "reference", "fault:room-for-four-recorded-streams"
    selection = "-k", "recorded_stream_delays and small and side", "--only=current_device=owner"
    run = rehearse("base: rx9070xt, hardware_queues: 4", *targets(sound, faulty), *selection)
    outcomes = {case["target"]: case["outcome"] for case in run.cases}
    assert outcomes == {sound: "passed", faulty: "failed"}, run.output


@pytest.mark.parametrize(
    ("wait", "reason"),
    [("lab.trim()", None), ("lab.driver.synchronize(0)", "a gate ended early")],
    ids=["by-the-target", "by-the-test"],
)
def test_a_gate_may_end_only_while_the_target_waits(run_script, wait, reason):
    script = f"""
    from vramlab.harness import LABS, Conditions
    from vramlab.targets.registry import resolve

    conditions = Conditions(vendor="cuda", exact=False, race_patience_s=0.2)
    lab = LABS["allocator"](lambda: resolve("reference").open("cuda"), conditions)
    lab.start()
    blocks = lab.allocate_many(3, 256, stream := lab.stream(0))
    lab.gate(stream)
    lab.write(blocks)
    lab.free(blocks)
    {wait}
    assert lab.driver.stream_is_done(stream.raw)
    lab.finish()
    print(lab.doubt)
    """
    assert str(reason) in run_script(script)
