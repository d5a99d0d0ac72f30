"""What the labs do and leave undone on the driver."""

import pytest

PRELUDE = """
    from vramlab.harness import LABS, Conditions, gates
    from vramlab.targets.registry import resolve

    def open_target():
        target = resolve("driver").open("cuda")
        target.trim = None
        return target

    lab = LABS["allocator"](open_target, Conditions(vendor="cuda", exact=True))
    lab.start()
"""


def test_naming_a_default_stream_leaves_its_device_for_the_target_to_start(run_script):
    script = """
    lab.stream(1, default=True)
    assert lab.control.ledger().contexts == (1, 0)
    """
    run_script(PRELUDE + script, devices=2)


def test_a_method_that_is_none_is_not_offered(run_script):
    script = """
    lab.trim()
    lab.close()
    assert lab.closing_error is None
    """
    run_script(PRELUDE + script)


@pytest.mark.parametrize("gate_class", ["Semaphore", "Event"])
def test_a_gate_holds_its_stream_until_it_is_opened(run_script, gate_class):
    script = f"""
    stream = lab.stream(0).raw
    gate = gates.{gate_class}(lab.driver, stream, 3600)
    assert not lab.driver.stream_is_done(stream)
    gate.open()
    lab.driver.synchronize_stream(stream)
    """
    run_script(PRELUDE + script)
