"""comfy-aimdo."""

from vramlab.targets.spec import TargetSpec

TARGETS = [
    TargetSpec("comfy-aimdo", "allocator", ".books:OverDriver", ("comfy-aimdo",)),
    TargetSpec("comfy-aimdo-torch", "allocator", ".over_torch:OverTorch", ("comfy-aimdo", "torch")),
    TargetSpec("comfy-aimdo-vbar", "offloader", ".offloader:AimdoVbar", ("comfy-aimdo",)),
]
