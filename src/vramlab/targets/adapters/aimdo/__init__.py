"""comfy-aimdo."""

from vramlab.targets.adapters.pytorch import NATIVE_ALLOCATOR
from vramlab.targets.spec import TargetSpec

_ALONE = ("comfy-aimdo",)

TARGETS = [
    TargetSpec("comfy-aimdo", "allocator", f"{__name__}.books:OverDriver", _ALONE),
    TargetSpec(
        "comfy-aimdo-torch",
        "allocator",
        f"{__name__}.over_torch:OverTorch",
        (*_ALONE, "torch"),
        NATIVE_ALLOCATOR,
    ),
    TargetSpec("comfy-aimdo-vbar", "offloader", f"{__name__}.offloader:AimdoVbar", _ALONE),
]
