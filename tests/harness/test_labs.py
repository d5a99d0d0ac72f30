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


GATED = """
    import ctypes, threading, time

    driver, held, other = lab.driver, lab.stream(0), lab.stream(0)
    block = lab.allocate(256, held)

    def shut(patience_s):
        gates.PATIENCE_S = patience_s
        lab.gate(held)
        lab.write(block)

    def new_event():
        driver.record_event(event := driver.create_event(), held.raw)
        return event

    def is_held(stream):
        return not any(driver.stream_is_done(stream.raw) for _ in range(4))
"""


def test_neither_time_nor_a_long_queue_nor_looking_ends_an_exact_gate(run_script):
    script = """
    shut(patience_s=0)
    event = new_event()
    for _ in range(1500):
        lab.write(block)
        assert not driver.event_is_done(event)
    assert not any(driver.event_is_done(new_event()) for _ in range(50))
    lab.synchronize(other)
    assert is_held(held)
    lab.synchronize()
    assert lab.damage(block).value == 0
    """
    run_script(PRELUDE + GATED + script)


@pytest.mark.parametrize(
    "wait",
    [
        "driver.synchronize_stream(held.raw)",
        "lab.wait(third := lab.stream(0), held); lab.synchronize(third)",
        "lab.damage(block)",
        "driver.calls.check('call_on_stream', held.raw, libc.getpid, None); lab.synchronize(held)",
    ],
    ids=["stream", "later-stream", "copy", "callback"],
)
def test_a_wait_ends_the_exact_gates_in_its_way_and_no_others(run_script, wait):
    script = f"""
    libc = ctypes.CDLL(None)
    lab.gate(other)
    shut(patience_s=3600)
    {wait}
    assert not is_held(held) and is_held(other)
    """
    run_script(PRELUDE + GATED + script)


def test_another_thread_has_to_wait_for_an_exact_gate(run_script):
    script = """
    shut(patience_s=3600)
    waiter = threading.Thread(target=driver.synchronize_stream, args=[held.raw], daemon=True)
    waiter.start()
    waiter.join(0.1)
    assert waiter.is_alive() and is_held(held)
    lab.synchronize()
    waiter.join()
    """
    run_script(PRELUDE + GATED + script)


def test_an_exact_gate_gives_way_to_a_wait_that_the_driver_cannot_see(run_script):
    script = """
    def spin():
        while not driver.stream_is_done(held.raw):
            pass

    def sleep_and_poll():
        event = new_event()
        while not driver.event_is_done(event):
            time.sleep(0.001)

    def poll_fresh_events():
        while not driver.event_is_done(new_event()):
            time.sleep(0.001)

    def await_a_callback_with_the_gil():
        libc, semaphore = ctypes.PyDLL(None), (ctypes.c_void_p * 4)()
        libc.sem_init(semaphore, 0, 0)
        driver.calls.check("call_on_stream", held.raw, libc.sem_post, ctypes.addressof(semaphore))
        libc.sem_wait(semaphore)

    for wait in (
        spin,
        sleep_and_poll,
        poll_fresh_events,
        await_a_callback_with_the_gil,
        lambda: lab.together(spin),
        lambda: lab.together(lambda: driver.synchronize_stream(held.raw)),
    ):
        shut(gates.PATIENCE_S)
        wait()
        assert lab.damage(block).value == 0
    """
    run_script(PRELUDE + GATED + script)


POLLER = """
class Poller:
    def __init__(self, setup):
        from vramlab.gpu import load

        self.driver, self.owners = load(setup.vendor), {}

    def allocate(self, size_bytes, device, stream):
        with self.driver.using(device):
            address = self.driver.calls.get("allocate", size_bytes)
        self.owners[address] = device, stream
        return address

    def free(self, address):
        device, stream = self.owners.pop(address)
        with self.driver.using(device):
            while not self.driver.stream_is_done(stream):
                pass
            self.driver.calls.check("free", address)
"""


def test_a_target_that_waits_by_polling_passes(run_suite, tmp_path):
    (tmp_path / "poller.py").write_text(POLLER)
    cell = ("--only=vendor=cuda", "--only=platform=linux", "--only=devices=1")
    tests = ("-k", "test_a_busy_block_is_not_given_to_another_stream")
    run = run_suite("--virtual", "-n1", "--target=poller:Poller", *cell, *tests, cwd=tmp_path)
    assert run.status == 0, run.output
    assert run.having("passed")


def test_a_wait_behind_an_exact_gate_in_a_shared_queue_ends_it(run_script, tmp_path):
    machine = tmp_path / "one-queue.yaml"
    machine.write_text("name: one-queue\nbase: rtx5090\nhardware_queues: 1\n")
    script = """
    shut(patience_s=3600)
    lab.write(lab.allocate(256, other))
    assert is_held(other)
    lab.synchronize(other)
    assert not is_held(held)
    """
    run_script(PRELUDE + GATED + script, str(machine))
