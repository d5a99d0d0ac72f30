"""Reading and rewriting recorded steps, whose format is in harness/recording.py.

Steps that carry a control hold two variants at once, by means of three marks:

    {"failing": VALUE, "control": VALUE}    a value that differs
    "only": "failing" | "control"           a step that one variant lacks
    "in_turn": true                         threads that the control runs one after another
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Literal

from vramlab.harness.recording import Step as Step
from vramlab.sizes import GiB
from vramlab.steps.declaration import DECLARATIONS, Trait

Variant = Literal["failing", "control"]

CRASH_RULE = "the process survives"
HANG_LIMIT_S = 10
HANG_RULE = f"each step returns within {HANG_LIMIT_S} s"


def error_type(observed: str) -> str:
    """The name of the exception that a failure observed, if it observed one."""
    found = re.match(r"(\w+)(?:: |\()", observed)
    return found[1] if found else ""


def has(step: Step, traits: Trait) -> bool:
    """Whether the step is declared with any of these."""
    return step["do"] in DECLARATIONS and bool(DECLARATIONS[step["do"]].traits & traits)


def any_has(steps: list[Step], traits: Trait) -> bool:
    return any(has(step, traits) for step in leaves(steps))


def may_fill_a_card(steps: list[Step]) -> bool:
    sizes = [step["args"]["size_bytes"] for step in leaves(steps) if step["do"] == "allocate"]
    return any_has(steps, Trait.FILLS) or any(
        isinstance(size, int) and size >= GiB for size in sizes
    )


def bodies(step: Step) -> list[list[Step]]:
    """The steps inside a loop, or of each thread."""
    return [step["steps"]] if step["do"] == "rounds" else list(step.get("threads", ()))


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in bodies(step):
            yield from walk(body)


def leaves(steps: list[Step]) -> list[Step]:
    return [step for step in walk(steps) if "args" in step]


def actions(steps: list[Step]) -> set[str]:
    return {step["do"] for step in walk(steps)}


def references(value: Any) -> list[str]:
    """The handles that a value, or a step's arguments, name."""
    if isinstance(value, dict) and "ref" in value:
        return [value["ref"]]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for item in items for name in references(item)]


def rewrite(steps: list[Step], change: Callable[[Step], list[Step]]) -> list[Step]:
    """Replace each step, innermost first, with any number of others."""
    changed = []
    for step in steps:
        if step["do"] == "rounds":
            step = step | {"steps": rewrite(step["steps"], change)}
        elif step["do"] == "together":
            step = step | {"threads": [rewrite(body, change) for body in step["threads"]]}
        changed += change(step)
    return changed


def differing(failing: Any, control: Any) -> Any:
    return failing if failing == control else {"failing": failing, "control": control}


def variant(steps: list[Step], which: Variant) -> list[Step]:
    """One of the two variants, as plain steps."""

    def chosen(value: Any) -> Any:
        if isinstance(value, list):
            return [chosen(item) for item in value]
        if isinstance(value, dict):
            return value[which] if which in value else {k: chosen(v) for k, v in value.items()}
        return value

    def unmarked(step: Step) -> list[Step]:
        if step.get("only", which) != which:
            return []
        if step.get("in_turn") and which == "control":
            return [inner for body in step["threads"] for inner in body]
        plain = {key: value for key, value in step.items() if key not in ("only", "in_turn")}
        return [plain | {"args": chosen(step["args"])} if "args" in step else plain]

    return rewrite(steps, unmarked)


def owners(steps: list[Step]) -> dict[str, int]:
    """The device of each stream, block and model."""
    devices: dict[str, int] = {}
    for step in leaves(steps):
        known = [devices[name] for name in references(step["args"]) if name in devices]
        if step["do"] in ("stream", "model"):
            devices[step["as"]] = step["args"]["device"]
        elif known and "as" in step:
            devices[step["as"]] = known[0]
    return devices


def devices_used(steps: list[Step]) -> list[int]:
    """Only these are ever waited for, so that the others stay without a context."""
    naming = (step for step in leaves(variant(steps, "failing")) if has(step, Trait.USES_DEVICE))
    return sorted({int(step["args"].get("device", 0)) for step in naming})


def claimed_rules(steps: list[Step]) -> set[str]:
    return {step["args"]["rule"] for step in leaves(steps) if step["do"] == "expect"}


def outputs(steps: list[Step]) -> dict[tuple[str, int], list[str]]:
    """The handles that stand for a raw call's results, by that call and the result's index."""
    handles = defaultdict(list)
    for step in leaves(steps):
        if step["do"] == "output":
            handles[step["args"]["call"]["ref"], step["args"].get("index", 0)].append(step["as"])
    return handles


def is_well_formed(steps: Any) -> bool:
    """Results are a file that anyone may have edited, and their steps become source code."""

    def is_step(step: Any) -> bool:
        if not isinstance(step, dict) or not _is_name(step.get("do")):
            return False
        if step["do"] == "rounds":
            return isinstance(step.get("times"), int) and is_well_formed(step.get("steps"))
        if step["do"] == "together":
            threads = step.get("threads")
            return isinstance(threads, list) and all(map(is_well_formed, threads))
        args = step.get("args")
        return isinstance(args, dict) and all(map(_is_name, [*args, step.get("as", "none")]))

    return isinstance(steps, list) and all(map(is_step, steps))


def _is_name(word: Any) -> bool:
    return isinstance(word, str) and word.isascii() and word.isidentifier()
