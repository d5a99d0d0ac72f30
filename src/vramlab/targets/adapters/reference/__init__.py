"""vramlab's own allocator and offloader."""

from vramlab.targets.functions import EXTRA_SHAPES
from vramlab.targets.spec import TargetSpec

TARGETS = [
    TargetSpec("reference", "allocator", ".raw:allocator", ("vramlab",), ("mapped-pages",)),
    TargetSpec("reference-mapped", "allocator", ".raw:mapped", ("vramlab",), ("mapped-pages",)),
    TargetSpec("reference-segments", "allocator", ".raw:segments", ("vramlab",)),
    TargetSpec("reference-offload", "offloader", ".raw:offloader", ("vramlab",)),
    TargetSpec(
        "reference-torch",
        "offloader",
        ".module:ReferenceTorch",
        ("vramlab", "torch"),
        ("vramlab.offload",),
    ),
    TargetSpec(
        "reference-model",
        "model",
        ".model:offload",
        ("vramlab", "torch"),
        declares={"accepts": EXTRA_SHAPES},
    ),
]
