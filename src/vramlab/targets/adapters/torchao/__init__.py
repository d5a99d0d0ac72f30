"""PyTorch's torchao."""

from vramlab.targets.functions import EXTRA_SHAPES
from vramlab.targets.spec import TargetSpec

# It is "for single-GPU training": it is told no device, and makes its stream on the current one.
_DECLARES = {"declines": ["other-current"], "accepts": EXTRA_SHAPES}
TARGETS = [
    TargetSpec("torchao", "model", ".optimizer:offload", ("torchao", "torch"), declares=_DECLARES)
]
