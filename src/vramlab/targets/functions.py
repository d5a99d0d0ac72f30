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

# What a generated model has that the plain one lacks. steps/networks.py builds them.
SHAPES = (
    "bare",  # nothing outside its blocks
    "two-lists",  # its last two blocks in `late_blocks`
    "uneven",  # blocks of three sizes, some without a bias
    "other-layers",  # an embedding, layer norms and convolutions
    "buffers",  # persistent or not, in blocks and on the root
    "root-parameter",  # a parameter on the root module
    "tied",  # a weight that two blocks share, and one that its first and last layers share
    "strided-weights",  # stored transposed
    "flat-weights",  # views of one storage
    "structured-calls",  # blocks that take a dict by keyword, and return a tuple
    "reordered",  # blocks called out of their listed order
    "skipped-at-first",  # a block that is left out of the first pass
    "skipped-later",  # or of every second pass
    "repeated",  # a block that is called three times
)
TRAINING_SHAPES = (
    "trained-weights",  # blocks whose own weights train, all but the first
    "statistics",  # batch norm
    "dropout",
    "attention",  # fused
    "in-place",  # operators that work in place
    "unused-branch",  # tensors that are saved and never asked for
    "saved-slices",  # autograd saves views with offsets and gaps
    "saved-transposes",  # or the same bytes in three layouts
    "saved-broadcasts",  # or views with a stride of 0
    "fused-loss",  # a loss whose backward function returns its saved tensor
)
"""These differ from the plain model only in a step that trains."""
EXTRA_SHAPES = (
    "bfloat16",  # its weights
    "autocast",  # its forward pass
    "borrowed-weight",  # a block that reads a layer's weight without calling the layer
    "other-entry",  # a caller that enters by `decode`, not `forward`
)
"""Many sound offloaders cannot have these, so a target gets them only if it `accepts` them."""
CHECKPOINTING = (
    "no-checkpointing",
    "checkpointed-blocks",  # each block
    "reentrant",  # each block, in the reentrant way
    "checkpointed-whole",  # all blocks as one
)
"""A test that is not about these takes the first that is not declined."""
HABITS = (
    "accumulation",  # two backward passes to an update, each after its forward pass
    "two-graphs",  # both after both forward passes
    "retained-graph",  # both over one graph
    "evaluation",  # a pass without gradients between steps
    "abandoned-graph",  # a graph that is dropped unused
)
CONDITIONS = (
    "training",  # all that trains
    "side-stream",  # the model computes on a stream of its own
    "other-current",  # another device is current
    "two-models",  # several models take turns
)

_VOCABULARY = {
    "offloads": OFFLOADABLE,
    "declines": (*SHAPES, *TRAINING_SHAPES, *EXTRA_SHAPES, *CHECKPOINTING, *HABITS, *CONDITIONS),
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
