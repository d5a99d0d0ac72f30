"""Single changes that might make failing steps pass, nearest first.

Each marks the steps with its control (see record.py). One that changes nothing does not apply.
"""

import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from vramlab.repro import record
from vramlab.repro.record import Step, differing, has
from vramlab.steps.declaration import Trait

Marking = Callable[[list[Step]], list[Step]]


@dataclass(frozen=True)
class Switch:
    words: str
    mark: Marking

    def control(self, steps: list[Step]) -> list[Step] | None:
        changed = record.variant(self.mark(steps), "control")
        return None if changed == steps else changed


def _with_argument(step: Step, name: str, control: Any) -> Step:
    failing = step["args"].get(name, False)
    return step | {"args": step["args"] | {name: differing(failing, control)}}


def _owner_current(steps: list[Step]) -> list[Step]:
    """Each change of device goes to the owner of what is used next, or else of what was last."""
    owners, leaves, wanted = record.owners(steps), record.leaves(steps), {}
    for place, step in enumerate(leaves):
        if step["do"] == "set_device":
            later = itertools.takewhile(lambda s: s["do"] != "set_device", leaves[place + 1 :])
            named = [*later, *reversed(leaves[:place])]
            handles = (name for other in named for name in record.references(other["args"]))
            device = next((owners[name] for name in handles if name in owners), None)
            wanted[id(step)] = step["args"]["device"] if device is None else device
    return record.rewrite(
        steps, lambda s: [_with_argument(s, "device", wanted[id(s)]) if id(s) in wanted else s]
    )


def _setting(actions: str, name: str, control: Any) -> Marking:
    def change(step: Step) -> list[Step]:
        unset = None if control is None else False
        applies = step["do"] in actions.split() and step["args"].get(name, unset) != control
        return [_with_argument(step, name, control) if applies else step]

    return lambda steps: record.rewrite(steps, change)


def _without(is_left_out: Callable[[Step], bool]) -> Marking:
    def change(step: Step) -> list[Step]:
        return [step | {"only": "failing"} if is_left_out(step) else step]

    return lambda steps: record.rewrite(steps, change)


def _waiting_before(applies: Callable[[Step], bool]) -> Marking:
    def change(step: Step) -> list[Step]:
        wait = {"do": "synchronize", "args": {}, "only": "control"}
        return [wait, step] if applies(step) else [step]

    def mark(steps: list[Step]) -> list[Step]:
        return record.rewrite(steps, change) if record.any_has(steps, Trait.QUEUES) else steps

    return mark


def _gives_back(step: Step) -> bool:
    return has(step, Trait.GIVES_BACK) or step["do"] == "trim"


def _in_turn(steps: list[Step]) -> list[Step]:
    return record.rewrite(steps, lambda s: [s | {"in_turn": True} if "threads" in s else s])


OWNER_CURRENT = Switch("the owner is the current device", _owner_current)
SWITCHES = (
    OWNER_CURRENT,
    Switch("one thread takes every step", _setting("switch_thread", "number", 0)),
    Switch("the threads take turns", _in_turn),
    Switch("no driver call is made to fail", _without(lambda step: step["do"] == "inject")),
    Switch("pinned memory is not used up", _without(lambda step: step["do"] == "use_up_pinned")),
    Switch("no layer raises an exception", _setting("run", "interrupt_at", None)),
    Switch("pinning is off", _setting("model offload", "pinned", False)),
    Switch("pinning is on", _setting("model offload", "pinned", True)),
    Switch("copies are blocking", _setting("model offload", "async_copies", False)),
    Switch("copies are asynchronous", _setting("model offload", "async_copies", True)),
    Switch("a side stream replaces the default stream", _setting("stream", "default", False)),
    Switch("no stream is held back", _without(lambda step: step["do"] == "gate")),
    Switch("queued work ends before memory is given back", _waiting_before(_gives_back)),
    Switch(
        "each pass ends before the next begins", _waiting_before(lambda step: step["do"] == "run")
    ),
    Switch("all work is on the default stream", _setting("stream", "default", True)),
    Switch("the model has the plain shape", _setting("offload", "shapes", [])),
    Switch("model.to(device) stands in for the target", _setting("offload", "resident", True)),
)


def omissions(steps: list[Step]) -> Iterator[Switch]:
    """For steps that are already few: leave out one, the latest first."""
    if "rounds" in record.actions(steps):  # a leak that shows late would only be outrun
        return
    leaves = record.leaves(steps)
    used = {name for step in leaves for name in record.references(step["args"])}
    for step in reversed(leaves[1:-1]):
        if step.get("as") not in used and step["do"] not in ("expect", "switch_thread", "output"):
            name = step["args"].get("function", step["do"])
            yield Switch(f"one `{name}` is left out", _without(partial(operator.is_, step)))
