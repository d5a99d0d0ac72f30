"""torchao's `CPUOffloadOptimizer`, which keeps its state on the host and steps there."""

from typing import Any

from torchao.optim import CPUOffloadOptimizer


def offload(model: Any, device: Any, *, make_optimizer: Any) -> Any:
    return CPUOffloadOptimizer(model.to(device).parameters(), make_optimizer)
