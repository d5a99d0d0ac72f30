"""Hugging Face diffusers."""

from vramlab.targets.spec import TargetSpec

TARGETS = [TargetSpec("diffusers", "offloader", ".offloader:Diffusers", ("diffusers", "torch"))]
