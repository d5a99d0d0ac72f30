"""The protocol at PyTorch's level: one function that offloads a model. See docs/targets.md."""

import functools
import gc
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from vramlab.errors import UsageError, unknown_word

OPTIONS = ("budget_bytes", "pinned", "async_copies", "make_optimizer")
"""A function gets those that it names."""
OFFLOADABLE = ("weights", "activations", "optimizer")

SHAPES = (
    *("bare", "two-lists", "uneven", "other-layers", "buffers", "root-parameter", "tied"),
    *("strided-weights", "flat-weights", "structured-calls"),
    *("reordered", "skipped-at-first", "skipped-later", "repeated"),
)
TRAINING_SHAPES = (
    *("trained-weights", "statistics", "dropout", "attention", "in-place", "unused-branch"),
    *("saved-slices", "saved-transposes", "saved-broadcasts", "fused-loss"),
)
"""These differ from the plain model only in a step that trains."""
EXTRA_SHAPES = ("bfloat16", "autocast", "borrowed-weight", "other-entry")
"""Many sound offloaders cannot have these, so a target gets them only if it `accepts` them."""
CHECKPOINTING = ("no-checkpointing", "checkpointed-blocks", "reentrant", "checkpointed-whole")
HABITS = ("accumulation", "two-graphs", "retained-graph", "evaluation", "abandoned-graph")
_CONDITIONS = ("training", "side-stream", "other-current", "two-models")

_VOCABULARY = {
    "offloads": OFFLOADABLE,
    "declines": (*SHAPES, *TRAINING_SHAPES, *EXTRA_SHAPES, *CHECKPOINTING, *HABITS, *_CONDITIONS),
    "accepts": EXTRA_SHAPES,
}


def takes_a_model(factory: Callable[..., Any]) -> bool:
    """As opposed to a `Setup`, which is all that a factory of the other protocols is given."""
    try:
        parameters = inspect.signature(factory).parameters.values()
    except ValueError:  # it is written in C
        return False
    names = [each.name for each in parameters]
    if names[:1] in (["setup"], ["model"], ["module"]):
        return names[0] != "setup"
    is_variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return sum(p.default is p.empty and p.kind not in is_variable for p in parameters) > 1


class ModelTarget:
    """A function, and what it declares."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Collection[str] = (),
        declared: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        self.offload = functools.partial(function, *arguments)
        signature = inspect.signature(self.offload)
        named = [option for option in OPTIONS if option in signature.parameters]
        try:
            signature.bind("model", "device", **dict.fromkeys(named))
        except TypeError as error:
            raise UsageError(
                f"an offloading function takes a model, a device, and any of {', '.join(OPTIONS)} "
                f"by name; this one takes {signature}: {error}"
            ) from None
        self.ignores = [option for option in OPTIONS if option not in named]
        words = {
            name: _checked(name, (declared or {}).get(name) or getattr(function, name, ()))
            for name in _VOCABULARY
        }
        self.offloads, self.declines, self.accepts = words.values()
        self.granularity_bytes = getattr(function, "granularity_bytes", 0)
        if not isinstance(self.granularity_bytes, int):
            raise UsageError(f"granularity_bytes is a number, not {self.granularity_bytes!r}")
        self.call_cost = getattr(function, "call_cost", None)
        _freeze_imports()


def _checked(declaration: str, value: Any) -> list[Any]:
    words = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
    for word in words:
        if word not in _VOCABULARY[declaration]:
            valid = _VOCABULARY[declaration]
            raise UsageError(unknown_word(f"word in {declaration}", str(word), valid))
    return words


@functools.cache
def _freeze_imports() -> None:
    """Or each collection, of which a case needs several, would walk all of PyTorch."""
    gc.freeze()
