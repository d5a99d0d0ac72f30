"""Recording a test as plain data, and playing such a record again.

A record is a list of steps, each one of:

    {"do": STEP, "args": {NAME: VALUE}, "as": HANDLE}      "as" only if it made something
    {"do": "rounds", "times": N, "steps": [...]}
    {"do": "together", "threads": [[...], [...]]}

A value is JSON, {"ref": HANDLE}, or {"op": "<=", "left": VALUE, "right": VALUE}.
"""

import functools
import inspect
import itertools
import threading
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vramlab.errors import CannotRunError
from vramlab.outcomes import NotRun, Unsupported, Violation
from vramlab.steps.claims import OPERATORS, Claim, Reading, StepResult
from vramlab.steps.declaration import DECLARATIONS

__tracebackhide__ = True
Step = dict[str, Any]


class _Place(threading.local):
    """Where the calling thread's steps are written, and on which thread they run."""

    record: list[Step] | None = None
    executor: ThreadPoolExecutor | None = None
    in_step = False


class StepLog:
    """In a subclass, every method that is declared a step is recorded when a test calls it."""

    def __init_subclass__(cls) -> None:
        for name, declared in DECLARATIONS.items():
            if method := getattr(cls, declared.method, None):
                setattr(cls, declared.method, _recorded(name, inspect.unwrap(method)))

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._place = _Place()
        self._place.record = self.steps
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._threads: dict[int, ThreadPoolExecutor] = {}

    def switch_thread(self, number: int) -> None:
        """Take the next steps on another thread. 0 is the test's own; the others start fresh."""
        self._write({"do": "switch_thread", "args": {"number": number}})
        if number and number not in self._threads:
            self._threads[number] = ThreadPoolExecutor(max_workers=1)
        self._place.executor = self._threads.get(number)

    def rounds(self, times: int) -> Iterator[int]:
        """Loop over a body that takes the same steps each time, and is recorded once."""
        outer = self._place.record
        loop: Step = {"do": "rounds", "times": 0, "steps": []}
        self._write(loop)
        try:
            for number in range(times):
                loop["times"] = number + 1
                self._place.record = loop["steps"] if number == 0 and outer is not None else None
                yield number
        finally:
            self._place.record = outer

    def drop_last_round(self) -> bool:
        """Take the round that has just raised out of the record, unless it was its loop's first."""
        loop = (self._place.record or [{}])[-1]
        if loop.get("do") != "rounds" or loop["times"] < 2:
            return False
        loop["times"] -= 1
        return True

    def together(self, *bodies: Callable[[], object]) -> None:
        """Run each body on a fresh thread, all at once."""
        records: list[list[Step]] = [[] for _ in bodies]
        self._write({"do": "together", "threads": records})
        start = threading.Barrier(len(bodies))

        def run(body: Callable[[], object], record: list[Step]) -> None:
            self._place.record = record
            start.wait()
            body()

        with ThreadPoolExecutor(max_workers=len(bodies)) as threads:
            list(threads.map(run, bodies, records))

    def _take(self, name: str, action: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Take a step, on the thread that it belongs to."""
        self._place.in_step = True
        try:
            return action(self, **arguments)
        finally:
            self._place.in_step = False

    def _stop_recording(self) -> None:
        """From here on a step is a plain call, on the caller's thread."""
        self._place.in_step = True
        while self._threads:
            self._threads.popitem()[1].shutdown()

    def _write(self, entry: Step) -> None:
        if self._place.record is not None:
            self._place.record.append(entry)


def _recorded(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """Whatever a step raises unasked is the target's violation."""
    parameters = list(inspect.signature(method).parameters)[1:]

    @functools.wraps(method)
    def recorded(self: StepLog, /, *args: Any, **kwargs: Any) -> Any:
        place = self._place
        if place.in_step:
            return method(self, *args, **kwargs)
        record, executor = place.record, place.executor
        given = {parameters[number]: arg for number, arg in enumerate(args)}
        given |= kwargs
        if record is not None:
            entry: Step = {"do": name, "args": {key: _encode(arg) for key, arg in given.items()}}
            record.append(entry)
        try:
            if executor is None:
                result = self._take(name, method, given)
            else:
                result = executor.submit(self._take, name, method, given).result()
        except (Violation, Unsupported, NotRun):
            raise
        except CannotRunError as lack:
            raise NotRun(str(lack)) from lack
        except Exception as error:
            # A target that has handed a block out cannot decline to take it back.
            if isinstance(error, NotImplementedError) and name != "free":
                raise Unsupported(str(error)) from error
            observed = f"{type(error).__name__}: {error}"
            raise Violation(f"the step `{name}` succeeds", "no error", observed) from error
        if record is not None and isinstance(result, StepResult):
            stem = name if isinstance(result, Reading) else type(result).__name__.lower()
            result.name = entry["as"] = f"{stem}{next(self._numbers[stem])}"
        return result

    return recorded


def replay(
    steps: list[Step], lab: StepLog, handles: MutableMapping[str, Any] | None = None
) -> None:
    """Take recorded steps again. Raises what the test raised, if the target still does the same."""
    handles = {} if handles is None else handles
    for entry in steps:
        action = entry["do"]
        if action == "rounds":
            for _ in lab.rounds(entry["times"]):
                replay(entry["steps"], lab, handles)
        elif action == "together":
            scopes = [(body, lab, ChainMap({}, handles)) for body in entry["threads"]]
            lab.together(*(functools.partial(replay, *scope) for scope in scopes))
        else:
            declared = DECLARATIONS.get(action)
            method: Any = declared and getattr(lab, declared.method, None)
            if action == "switch_thread":
                method = lab.switch_thread
            elif method is None:
                raise ValueError(f"{action!r} is not a step")
            result = method(**{key: _decode(arg, handles) for key, arg in entry["args"].items()})
            if "as" in entry:
                handles[entry["as"]] = result


def _encode(value: object) -> Any:
    if type(value) is int:
        return value
    if isinstance(value, (StepResult, Claim)):
        return value.as_data()
    return [_encode(item) for item in value] if isinstance(value, (list, tuple)) else value


def _decode(data: Any, handles: MutableMapping[str, Any]) -> Any:
    if isinstance(data, list):
        return [_decode(item, handles) for item in data]
    if not isinstance(data, dict) or not data.keys() & {"ref", "op"}:
        return data
    if "ref" in data:
        return handles[data["ref"]]
    return OPERATORS[data["op"]](_decode(data["left"], handles), _decode(data["right"], handles))
