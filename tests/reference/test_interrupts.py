"""What the shield does with a program's own handling of Ctrl-C. It needs no GPU."""

import asyncio
import signal
import sys
import threading

import pytest

from vramlab.reference import interrupts


@pytest.fixture(autouse=True)
def _pythons_own_handler():
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)
    assert not interrupts.held


def press():
    signal.raise_signal(signal.SIGINT)


# The guard knows the reference's own work by the name of its module.
_inside = {"__name__": "vramlab.reference.example"}
exec("def work(*steps):\n    for step in steps: step()\n    return 'done'", _inside)
work = interrupts.shielded(_inside["work"])


def test_the_call_finishes_and_then_raises():
    log = []
    with pytest.raises(KeyboardInterrupt):
        work(press, press, lambda: work(press), lambda: log.append("finished"))
    assert log == ["finished"]


def test_an_error_does_not_hide_the_interrupt():
    with pytest.raises(KeyboardInterrupt) as caught:
        work(press, lambda: 1 / 0)
    assert isinstance(caught.value.__context__, ZeroDivisionError)


def test_outside_a_call_nothing_waits():
    work()
    with pytest.raises(KeyboardInterrupt):
        press()


def test_a_handler_set_later_runs_once_after_the_call_and_may_call_again():
    work()
    log = []
    signal.signal(signal.SIGINT, lambda number, _: log.append((number, work())))
    assert work(press, lambda: log.append("finished")) == "done"
    work()
    assert log == ["finished", (signal.SIGINT, "done")]


def test_a_handler_may_pass_the_signal_on_and_put_back_what_it_found():
    def note_and_pass_on(number, frame):
        log.append("noted")
        found(number, frame)

    work()
    log, found = [], signal.signal(signal.SIGINT, note_and_pass_on)
    with pytest.raises(KeyboardInterrupt):
        work(press)
    signal.signal(signal.SIGINT, found)
    with pytest.raises(KeyboardInterrupt):
        work(press)
    assert log == ["noted"]


def test_a_slow_handler_can_itself_be_interrupted():
    def handler(*_):
        log.append("began")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        work(press)
        log.append("ended")

    log = []
    signal.signal(signal.SIGINT, handler)
    with pytest.raises(KeyboardInterrupt):
        work(press)
    assert log == ["began"]


def test_an_ignored_signal_stays_ignored():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    assert work(press) == "done"
    assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


def test_another_thread_is_neither_interrupted_nor_takes_the_signal():
    results = []
    other = threading.Thread(target=lambda: results.append(work()))
    with pytest.raises(KeyboardInterrupt):
        work(press, other.start, other.join)
    assert results == ["done"]


def test_a_second_interrupt_ends_a_long_wait_and_the_first_does_not(monkeypatch):
    monkeypatch.setattr(interrupts, "PATIENCE_S", 3600)
    log, pass_time = [], lambda: monkeypatch.setattr(interrupts, "PATIENCE_S", -1)
    with pytest.raises(KeyboardInterrupt):
        work(press, pass_time, lambda: log.append("waiting"), press, lambda: log.append("ended"))
    assert log == ["waiting"]


def test_a_finalizer_that_never_ends_can_be_interrupted(monkeypatch):
    class Stuck:
        def __del__(self):
            press()
            monkeypatch.setattr(interrupts, "PATIENCE_S", -1)
            while True:
                pass

    dropped = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: dropped.append(report.exc_type))
    work()
    Stuck()
    assert dropped == [KeyboardInterrupt]


@pytest.mark.skipif(sys.platform == "win32", reason="its event loops take no signal handlers")
def test_an_event_loop_hears_of_a_signal_once():
    class Freeing:
        def __del__(self):
            work(press)

    async def main():
        loop, heard, ended = asyncio.get_running_loop(), [], asyncio.Event()
        loop.add_signal_handler(signal.SIGINT, heard.append, "Ctrl-C")
        loop.add_signal_handler(signal.SIGUSR1, ended.set)
        Freeing()
        signal.raise_signal(signal.SIGUSR1)
        await ended.wait()
        return heard

    assert asyncio.run(main()) == ["Ctrl-C"]
