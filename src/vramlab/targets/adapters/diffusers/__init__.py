"""Hugging Face diffusers."""

from vramlab.targets.spec import TargetSpec

# diffusers installs without accelerate, but its group offloading does not work without it.
_PACKAGES = ("diffusers", "accelerate", "torch")
TARGETS = [TargetSpec("diffusers", "offloader", ".offloader:Diffusers", _PACKAGES)]
