"""The target `torchao` for the releases in which its optimizer was a prototype."""

from typing import Any

from torchao.prototype import low_bit_optim


def offload(model: Any, device: Any, *, make_optimizer: Any) -> Any:
    return low_bit_optim.CPUOffloadOptimizer(model.to(device).parameters(), make_optimizer)
