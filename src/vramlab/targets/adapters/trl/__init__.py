"""Hugging Face trl."""

from vramlab.targets.functions import EXTRA_SHAPES
from vramlab.targets.spec import TargetSpec

# It is told no device, and works on the current one.
_DECLARES = {"declines": ["other-current"], "accepts": EXTRA_SHAPES}
TARGETS = [TargetSpec("trl", "model", ".activations:offload", ("trl", "torch"), declares=_DECLARES)]
