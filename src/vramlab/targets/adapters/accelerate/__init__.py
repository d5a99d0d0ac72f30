"""Hugging Face accelerate."""

from vramlab.targets.spec import TargetSpec

TARGETS = [TargetSpec("accelerate", "offloader", ".offloader:Accelerate", ("accelerate", "torch"))]
