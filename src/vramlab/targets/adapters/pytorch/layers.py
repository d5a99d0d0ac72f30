"""The suite's model as an nn.Module, for every offloader that works on PyTorch models."""

import gc
from collections.abc import Callable, Sequence

import torch

from vramlab.targets.adapters.pytorch.allocator import torch_stream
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
        current = torch.cuda.current_device()
        try:
            with torch.no_grad(), torch.cuda.stream(torch_stream(stream, self._device)):
                torch.cuda.set_device(current)  # choosing the stream changed it
                self._stack(visit)
                left = torch.cuda.current_device()
        except torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None
        torch.cuda.set_device(left)

    def unload(self) -> None:
        self._remove()
        del self._stack, self._remove
        gc.collect()  # hooks and their modules refer to each other


class TorchOffloader:
    call_cost = "high"  # each unload collects garbage, and each layer is a module with hooks

    def __init__(self, setup: Setup) -> None:
        torch.cuda.init()

    def trim(self) -> None:
        torch.cuda.empty_cache()
        if hasattr(torch._C, "_host_emptyCache"):  # the only call that empties the pinned cache
            torch._C._host_emptyCache()
