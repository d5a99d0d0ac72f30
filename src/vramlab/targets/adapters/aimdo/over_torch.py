"""Tensors from PyTorch's native allocator, judged by the books of comfy-aimdo underneath."""

from vramlab.targets.adapters.aimdo.books import Hooks
from vramlab.targets.adapters.pytorch.allocator import Tensors
from vramlab.targets.protocols import Setup


class OverTorch(Hooks, Tensors):
    def __init__(self, setup: Setup) -> None:
        Tensors.__init__(self, setup)
        Hooks.__init__(self, setup)
