"""`python -m vramlab.repro.trial.trials`: replays steps on request, each time in a fresh process.

Requests and answers are lines of JSON on the standard streams. This process never touches a GPU,
so on Linux it can import the target once and then fork, and a trial takes milliseconds.
"""

import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

from vramlab.harness import LABS, Conditions, replay
from vramlab.outcomes import NotRun, Unsupported, Violation
from vramlab.repro import record
from vramlab.runner.execute.processes import describe_status
from vramlab.runner.worker.lifetime import die_with_parent
from vramlab.targets.registry import resolve

Message = dict[str, Any]
_START_UP_LIMIT_S = 180.0  # the target may have to import PyTorch


def _trial(request: Message, before_step: Callable[[int], None]) -> Message:
    conditions = Conditions(**request["conditions"])
    steps = request["steps"]
    handles: dict[str, Any] = {}
    if "together" in record.actions(steps):
        sys.setswitchinterval(1e-6)
    try:
        open_target = functools.partial(resolve(request["target"]).open, conditions.vendor)
        lab = LABS[request["kind"]](open_target, conditions)
        for place, step in enumerate(steps):
            before_step(place)
            replay([step], lab, handles)
    except Violation as broken:
        found = {"rule": broken.rule, "expected": broken.expected, "observed": broken.observed}
        return {"outcome": "failed", **found}
    except (Unsupported, NotRun) as refusal:
        return {"outcome": "not-run", "observed": str(refusal)}
    except Exception as error:
        return {"outcome": "not-run", "observed": f"{type(error).__name__}: {error}"}
    return {"outcome": "passed"}


def _answer(request: Message, pipe: Any, parent_pid: int) -> None:
    """Sends the place of each step before taking it, and then the outcome."""
    die_with_parent(parent_pid)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash may be replayed many times
    pipe.send(_trial(request, pipe.send))
    # Nothing is cleaned up: a gate may be shut and the target broken, and the driver reclaims all.
    os._exit(0)


def _in_fresh_process(request: Message) -> Message:
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    receiving, sending = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(request, sending, os.getpid()))
    process.start()
    sending.close()
    place, limit_s = 0, _START_UP_LIMIT_S
    try:
        while receiving.poll(limit_s):
            if isinstance(message := receiving.recv(), dict):
                return message | {"place": place}
            place = message
            is_start = request["steps"][place]["do"] == "start"
            limit_s = _START_UP_LIMIT_S if is_start else request["step_limit_s"]
        death = {"rule": record.HANG_RULE, "expected": "a return", "observed": "a hang"}
    except EOFError:
        process.join(_START_UP_LIMIT_S)
        ending = describe_status(process.exitcode or 0)
        death = {"rule": record.CRASH_RULE, "expected": "no crash", "observed": ending}
    finally:
        process.kill()
        process.join()
        receiving.close()
    return {"outcome": "failed", "place": place, **death}


def _import_ahead(target: str, kind: str) -> None:
    """Not a user's module or an application, either of which may start the driver as it loads."""
    with contextlib.suppress(Exception):  # the trial will meet the same error, and report it
        spec = resolve(target)
        if kind == "model":
            importlib.import_module("torch._dynamo")  # which optimizers and checkpointing import
        if spec.factory.startswith("vramlab.") and not spec.checkout:
            importlib.import_module(spec.factory.partition(":")[0])


def serve(parent_pid: int) -> None:
    die_with_parent(parent_pid)
    # Targets and drivers print, so the answers get the real standard output to themselves.
    with os.fdopen(os.dup(1), "w", encoding="ascii") as answers:
        os.dup2(2, 1)
        for line in sys.stdin:
            request = json.loads(line)
            _import_ahead(request["target"], request["kind"])
            print(json.dumps(_in_fresh_process(request)), file=answers, flush=True)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
