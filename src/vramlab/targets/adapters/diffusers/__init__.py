"""Hugging Face diffusers."""

from vramlab.targets.adapters.pytorch import NATIVE_ALLOCATOR
from vramlab.targets.spec import TargetSpec

TARGETS = [
    TargetSpec(
        "diffusers",
        "offloader",
        f"{__name__}.offloader:Diffusers",
        ("diffusers", "torch"),
        NATIVE_ALLOCATOR,
    )
]
