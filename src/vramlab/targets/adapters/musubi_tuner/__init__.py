"""kohya-ss's musubi-tuner, from a checkout."""

from vramlab.targets.checkouts import Checkout
from vramlab.targets.spec import TargetSpec

CHECKOUT = Checkout(
    "musubi-tuner",
    "kohya-ss/musubi-tuner",
    "pyproject.toml",
    "src/musubi_tuner/modules/custom_offloading_utils.py",
    import_folder="src",
)

_DECLINES = [
    # A model's loop reports each block once, in order, and the swaps follow from the numbers.
    *("reordered", "skipped-at-first", "skipped-later", "repeated", "checkpointed-whole"),
    # A forward pass swaps one way, and only its backward pass swaps back.
    *("two-graphs", "retained-graph", "abandoned-graph"),
    # By docs/zimage.md this needs a fused or patched optimizer step, which only its scripts have.
    "trained-weights",
]
# docs/block_swap.md requires checkpointing, and an assertion requires equal blocks.
_H2D_DECLINES = [*_DECLINES, "no-checkpointing", "uneven"]


def _target(name: str, function: str, declines: list[str]) -> TargetSpec:
    declares = {"declines": declines, "accepts": ["bfloat16", "autocast", "borrowed-weight"]}
    factory = f".block_swap:{function}"
    return TargetSpec(name, "model", factory, ("torch",), checkout=CHECKOUT, declares=declares)


TARGETS = [
    _target("musubi-tuner", "exchange", _DECLINES),
    _target("musubi-tuner-pinned", "exchange_pinned", _DECLINES),
    _target("musubi-tuner-h2d", "upload_only", _H2D_DECLINES),
]
