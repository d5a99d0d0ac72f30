"""A pytest plugin that runs each case of a list of trials in a fork.

The process that collects never starts the driver, and a fork costs milliseconds. So a crash ends
one case, and no fault leaves anything behind for which another would be credited.
"""

import gc
import json
import os
import signal
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest

from vramlab.axes import ATTRIBUTES, TEST_AXES
from vramlab.harness import gates
from vramlab.outcomes import NotRun, Unsupported
from vramlab.runner.worker.collection import CASE
from vramlab.runner.worker.reporting import failure_message
from vramlab.targets import faults

TIME_LIMIT_S = 120

_tests = {}


def pytest_addoption(parser):
    parser.addoption("--trials", help="a file of trials, which is replaced by their verdicts")


def pytest_itemcollected(item):
    for kind in ("allocator", "offloader", "model"):
        if item.get_closest_marker(kind):
            depth = item.get_closest_marker("depth")
            entry = {"kind": kind, "depth": depth.args[0] if depth else "quick"}
            entry["promise"] = item.function.__doc__.partition("\n")[0]
            entry["exact"] = bool(item.get_closest_marker("exact"))
            _tests.setdefault(item.originalname, entry)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    assert not session.testsfailed, "the suite could not be collected"
    exchange = Path(session.config.option.trials)
    order = json.loads(exchange.read_text())
    trials, gates.PATIENCE_S = order.get("trials"), order.get("patience_s") or gates.PATIENCE_S
    answer = _tests if trials is None else list(_verdicts(session.items, trials))
    exchange.write_text(json.dumps(answer))
    return True


def _verdicts(items, trials):
    cases = defaultdict(list)
    for item in items:
        case = item.stash[CASE]
        for name in {item.originalname, case.test.partition("::")[2]}:  # also with its parameters
            cases[case.group.target, name].append(item)
    if any(item.get_closest_marker("model") for item in items):
        import torch._dynamo  # noqa: F401 (once, not in every fork)
    if any("generated" in test for _, test, *_ in trials):
        import vramlab.harness.generated  # noqa: F401 (once, not in every fork)
    gc.freeze()
    for target, test, exact, factor, cell in trials:
        verdicts = []
        for item in cases[target, test]:
            its = item.stash[CASE].cell
            if all(getattr(its, a) in (None, cell[a]) for a in map(ATTRIBUTES.get, TEST_AXES)):
                verdicts.append(_in_a_fork(item, exact, factor))
                if verdicts[-1][0] == "failed":
                    break
        if verdicts:
            outcome, message = min(verdicts)  # failed, then passed, then skipped
            # A pass says why some of its cases were skipped.
            yield (target, test, exact, factor), (outcome, message or max(verdicts)[1])


def _in_a_fork(item, exact, factor):
    with tempfile.TemporaryFile("w+") as answer:
        sys.stdout.flush()
        if (pid := os.fork()) == 0:
            try:
                json.dump(_run(item, exact, factor), answer)
                answer.flush()
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        answer.seek(0)
        if text := answer.read():
            return tuple(json.loads(text))
        assert status, f"{item.nodeid} ended without a verdict"
        return "failed", f"crashed or hung: {signal.strsignal(abs(status))}"


def _run(item, exact, factor):
    from vramlab.runner.plugin import _WORKER  # pytest has to import that plugin first

    signal.alarm(TIME_LIMIT_S)
    item.config.stash[_WORKER].exact = exact
    if factor != 1:
        fault = faults.catalogue()[item.stash[CASE].group.target.removeprefix(faults.PREFIX)]
        for name, value in fault.constants.items():
            setattr(fault.subclass, name, value * factor)
    for phase in (item.ihook.pytest_runtest_setup, item.ihook.pytest_runtest_call):
        try:
            phase(item=item)
        except (Unsupported, NotRun) as reason:
            return "skipped", str(reason)
        except Exception as error:
            return "failed", failure_message(error)
    return "passed", ""
