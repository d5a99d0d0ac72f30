"""vramlab's own allocator and offloader."""

from vramlab.targets.adapters.pytorch import NATIVE_ALLOCATOR
from vramlab.targets.spec import TargetSpec

_OWN = ("vramlab",)
_MAPS = ("mapped-pages",)

TARGETS = [
    TargetSpec("reference", "allocator", f"{__name__}.raw:allocator", _OWN, offers=_MAPS),
    TargetSpec("reference-mapped", "allocator", f"{__name__}.raw:mapped", _OWN, offers=_MAPS),
    TargetSpec("reference-segments", "allocator", f"{__name__}.raw:segments", _OWN),
    TargetSpec("reference-offload", "offloader", f"{__name__}.raw:offloader", _OWN),
    TargetSpec(
        "reference-torch",
        "offloader",
        f"{__name__}.module:ReferenceTorch",
        (*_OWN, "torch"),
        NATIVE_ALLOCATOR,
        offers=("vramlab.offload",),
    ),
]
