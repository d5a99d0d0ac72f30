"""The heap's lock, with other threads let in before any of its lines."""

import random
import sys
import threading
import time

import pytest

from vramlab.reference import lock as lock_module
from vramlab.reference.lock import Lock, takes_lock


@takes_lock
def holding(lock, work):
    with lock:
        return work()


@pytest.mark.parametrize("seed", range(3))
def test_one_thread_holds_it_at_a_time_and_no_waiter_is_forgotten(seed):
    lock, inside, crowds = Lock(), [], []

    def work():
        inside.append(None)
        time.sleep(0)  # gives way, and waits for nothing
        crowds.append(len(inside))
        inside.pop()

    def contend(rng, together):
        def give_way(frame, *_):
            if frame.f_code.co_filename != lock_module.__file__:
                return None
            if rng.random() < 0.3:
                time.sleep(0)
            return give_way

        sys.settrace(give_way)
        for _ in range(100):
            together.wait()  # so that no later holder rescues a forgotten waiter
            holding(lock, work)

    together = threading.Barrier(3)
    threads = [
        threading.Thread(target=contend, args=(random.Random(3 * seed + n), together), daemon=True)
        for n in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(10)
    assert crowds == [1] * 300


def test_its_holder_is_refused_and_keeps_it():
    lock = Lock()

    def ask_again():
        with pytest.raises(RuntimeError, match="may only free"):
            holding(lock, list)
        return len(lock.keys)

    assert holding(lock, ask_again) == 0
    assert len(lock.keys) == 1


def test_a_key_that_was_kept_for_a_waiter_who_left_goes_to_the_next():
    lock = Lock()
    holding(lock, lambda: lock.waiters.append(None))
    lock.waiters.clear()
    assert not lock.keys
    assert holding(lock, lambda: "held") == "held"
    assert len(lock.keys) == 1
