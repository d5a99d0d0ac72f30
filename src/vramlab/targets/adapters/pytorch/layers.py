"""The suite's model as an nn.Module, for every offloader that works on PyTorch models."""

import gc
from collections.abc import Callable, Sequence

import torch

from vramlab.targets.adapters.pytorch.allocator import computing_on, empty_both_caches, torch_stream
from vramlab.targets.protocols import Setup

Visit = Callable[[int, int], None]


class Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, number: int, weight: bytearray) -> None:
        super().__init__()
        self.number = number
        data = torch.frombuffer(weight, dtype=torch.uint8)
        self.weight = torch.nn.Parameter(data, requires_grad=False)

    def forward(self, visit: Visit) -> None:
        if not self.weight.is_cuda:
            raise RuntimeError(f"layer {self.number} found its weight on {self.weight.device}")
        visit(self.number, self.weight.data_ptr())


class Stack(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, weights: Sequence[bytearray]) -> None:
        super().__init__()
        self.blocks = torch.nn.ModuleList(Layer(*each) for each in enumerate(weights))

    def forward(self, visit: Visit) -> None:
        for block in self.blocks:
            block(visit)


class TorchModel:
    def __init__(self, stack: Stack, device: int, remove: Callable[[], object]) -> None:
        self._stack, self._device, self._remove = stack, device, remove

    def run(self, stream: int, visit: Visit) -> None:
        try:
            with torch.no_grad(), computing_on(torch_stream(stream, self._device)):
                self._stack(visit)
        except torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None

    def unload(self) -> None:
        self._remove()
        del self._stack, self._remove
        gc.collect()  # hooks and their modules refer to each other


class TorchOffloader:
    call_cost = "high"  # each unload collects garbage, and each layer is a module with hooks

    def __init__(self, setup: Setup) -> None:
        torch.cuda.init()

    def trim(self) -> None:
        empty_both_caches()
