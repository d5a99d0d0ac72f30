"""Hugging Face accelerate."""

from vramlab.targets.spec import TargetSpec

_PACKAGES = ("accelerate", "torch")
# Its manual calls these Big Model Inference.
_DECLARES = {"declines": ["training"], "accepts": ["bfloat16", "autocast"]}


def _mode(name: str, function: str) -> TargetSpec:
    return TargetSpec(name, "model", f".big_models:{function}", _PACKAGES, declares=_DECLARES)


TARGETS = [
    TargetSpec("accelerate", "offloader", ".offloader:Accelerate", _PACKAGES),
    _mode("accelerate-cpu", "weights"),
    _mode("accelerate-buffers", "weights_and_buffers"),
    _mode("accelerate-dispatch", "dispatched"),
]
