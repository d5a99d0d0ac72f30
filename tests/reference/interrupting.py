"""A real SIGINT before a chosen instruction of the code under test."""

import contextlib
import signal
import sys
import weakref

from vramlab.reference import interrupts

# A shell starts its background jobs with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

_LIBRARY_FILES = {contextlib.__file__, weakref.__file__, weakref.WeakSet.add.__code__.co_filename}


def _is_under_test(frame):
    is_ours = frame.f_globals.get("__name__", "").startswith(("vramlab.reference", "vramlab.gpu"))
    return is_ours or frame.f_code.co_filename in _LIBRARY_FILES


def run_interrupted(work, at=None):
    """How many instructions under test `work` began, and whether KeyboardInterrupt came out."""
    count = 0

    def trace(frame, event, _):
        nonlocal count
        if event == "call":
            frame.f_trace_opcodes, frame.f_trace_lines = True, False
            return trace if _is_under_test(frame) else None
        if event == "opcode" and (count := count + 1) == at:
            sys.settrace(None)
            signal.raise_signal(signal.SIGINT)
        return trace

    earlier = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 must know before tracing starts
    try:
        sys.settrace(trace)
        work()
        _look_for_signals()
    except KeyboardInterrupt:
        return count, True
    finally:
        sys.settrace(earlier)
    return count, False


def _look_for_signals():
    """Python does so as any function begins."""


def sweep(trial, most):
    """Call `trial(run)` for up to `most` places. It prepares, gives `run` its work, and checks."""
    counts = []

    def run(work, at=None):
        count, arrived = run_interrupted(work, at)
        counts.append(count)
        assert arrived == (at is not None and count >= at), f"at instruction {at}"
        assert not interrupts.held

    for _ in range(2):  # the first fills caches
        trial(run)
    total = counts[-1]
    assert total
    for at in sorted({1 + number * total // most for number in range(most)}):
        trial(lambda work, at=at: run(work, at))
