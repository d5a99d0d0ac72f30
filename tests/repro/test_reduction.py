"""What reduction drops, and what it keeps even though the failure would show without it."""

from vramlab.repro import record
from vramlab.repro.reduce import switches
from vramlab.repro.reduce.reduction import reduce


def step(action, made=None, **args):
    args = {k: {"ref": v} if k in ("stream", "held", "block") else v for k, v in args.items()}
    return {"do": action, "args": args} | ({"as": made} if made else {})


def expect(reading):
    claim = {"op": "==", "left": {"ref": reading}, "right": 0}
    return step("expect", claim=claim, rule="a rule")


def allocate(name, size_bytes=1):
    return step("allocate", name, size_bytes=size_bytes, stream="s")


def reduced(steps, shows=lambda _: True, **options):
    return reduce(
        [step("start"), step("stream", "s", device=0), *steps], shows, lambda: True, **options
    )


def outline(steps):
    return " ".join(step["do"] for step in record.walk(steps))


def has_block(name):
    return lambda steps: any(step.get("as") == name for step in record.walk(steps))


def test_hundreds_of_steps_come_down_to_those_that_matter_in_few_trials():
    churn = [s for n in range(300) for s in (allocate(f"b{n}"), step("write", held=f"b{n}"))]
    trials = []

    def shows(steps):
        trials.append(steps)
        return has_block("b17")(steps) and has_block("b250")(steps)

    steps = reduced([*churn, step("overlaps", "r"), expect("r")], shows)

    assert outline(steps) == "start stream allocate allocate overlaps expect"
    assert len(trials) < 80
    for trial in trials:
        made = {step.get("as") for step in trial}
        assert {name for step in trial for name in record.references(step["args"])} <= made


def test_a_reading_keeps_its_frees_waits_and_trims():
    steps = [allocate("b"), step("free", held="b"), step("synchronize"), step("trim")]
    steps += [step("counted", "r", device=0), expect("r")]

    kept = "start stream allocate free synchronize trim counted expect"
    assert outline(reduced(steps, has_block("b"))) == kept
    unsettled = reduced(steps, has_block("b"), keep_settling=False)
    assert outline(unsettled) == "start stream allocate free counted expect"


def test_a_baseline_keeps_its_warm_up_while_the_measured_loop_shrinks():
    def loop(name, times):
        return {"do": "rounds", "times": times, "steps": [allocate(name), step("free", held=name)]}

    def leaks(steps):
        return any(has_block("b")([step]) and step.get("times", 1) >= 10 for step in steps)

    growth = {"do": "growth", "args": {"device": 0, "since": {"ref": "u"}}, "as": "r"}
    steps = [loop("a", 5), step("used", "u", device=0), loop("b", 100), growth, expect("r")]

    assert [step["times"] for step in reduced(steps, leaks) if "times" in step] == [5, 13]


def test_queued_work_keeps_its_gate():
    steps = [allocate("b"), step("gate", "g", stream="s"), step("write", held="b")]
    steps += [step("damage", "r"), expect("r")]

    assert "gate" in outline(reduced(steps, lambda steps: "write" in outline(steps)))


def test_exhausting_keeps_the_ballast_that_bounds_it():
    steps = [step("leave_free", "ballast", device=0, room_bytes=1)]
    steps += [step("exhaust", "batch", size_bytes=1, stream="s")]

    assert outline(reduced(steps)) == "start stream leave_free exhaust"


def test_threads_go_if_the_failure_does_not_need_them():
    threads = {"do": "together", "threads": [[allocate("a")], [allocate("b")]]}
    steps = reduced([threads, step("overlaps", "r"), expect("r")], has_block("b"))

    assert outline(steps) == "start stream allocate overlaps expect"


def test_nothing_is_tried_once_the_time_is_up():
    steps = [step("start"), step("trim"), step("finish")]

    assert reduce(steps, lambda _: 1 / 0, lambda: False) == steps


def test_every_switch_leaves_the_failing_variant_as_it_was():
    model = step("model", "m", sizes_bytes=[1], device=1, pinned=True, async_copies=False)
    steps = [step("start"), step("stream", "s", device=1, default=True), model]
    steps += [step("set_device", device=0), step("switch_thread", number=1)]
    steps += [step("inject", kind="any"), step("gate", "g", stream="s")]
    steps += [step("run", "p", stream="s", interrupt_at=0), step("trim")]

    for switch in switches.SWITCHES:
        assert record.variant(switch.mark(steps), "failing") == steps, switch.words
    assert step("set_device", device=1) in switches.OWNER_CURRENT.control(steps)
    controls = {switch.words: switch.control(steps) for switch in switches.SWITCHES}
    assert controls["pinning is on"] is None
    assert controls["pinning is off"][2]["args"]["pinned"] is False
    assert controls["no layer raises an exception"][-2]["args"]["interrupt_at"] is None
