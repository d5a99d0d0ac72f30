"""PyTorch's allocators, through its public API alone, so a ROCm build is served as it is."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from vramlab.targets.protocols import Setup


def torch_stream(stream: int, device: int) -> Any:
    if stream == 0:
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(stream, device=device)


@contextlib.contextmanager
def computing_on(stream: Any) -> Iterator[None]:
    """Choose a stream, and leave the current device to the work inside."""
    current = torch.cuda.current_device()
    with torch.cuda.stream(stream):
        torch.cuda.set_device(current)  # choosing the stream changed it
        yield
        left = torch.cuda.current_device()
    torch.cuda.set_device(left)


def empty_both_caches() -> None:
    torch.cuda.empty_cache()
    if hasattr(torch._C, "_host_emptyCache"):  # the only call that empties the pinned cache
        torch._C._host_emptyCache()


class Tensors:
    def __init__(self, setup: Setup) -> None:
        torch.cuda.init()
        self._tensors: dict[int, Any] = {}

    def allocate(self, size_bytes: int, device: int, stream: int) -> int:
        try:
            with torch.cuda.stream(torch_stream(stream, device)):
                tensor = torch.empty(size_bytes, dtype=torch.uint8, device=f"cuda:{device}")
        except torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None
        self._tensors[tensor.data_ptr()] = tensor
        return int(tensor.data_ptr())

    def free(self, address: int) -> None:
        self._tensors.pop(address, None)  # the last reference; empty tensors share address 0

    def record_stream(self, address: int, stream: int) -> None:
        tensor = self._tensors[address]
        tensor.record_stream(torch_stream(stream, tensor.device.index))

    def trim(self) -> None:
        torch.cuda.empty_cache()


class TorchAllocator(Tensors):
    capture_safe = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._budgeted: set[int] = set()

    def counted_bytes(self, device: int) -> int:
        return int(torch.cuda.memory_allocated(device))

    def reserved_bytes(self, device: int) -> int:
        return int(torch.cuda.memory_reserved(device))

    def set_budget(self, device: int, budget_bytes: int) -> None:
        _, total_bytes = torch.cuda.mem_get_info(device)
        torch.cuda.set_per_process_memory_fraction(budget_bytes / total_bytes, device)
        self._budgeted.add(device)

    def begin_capture(self, device: int, stream: int) -> Any:
        graph, own_stream = torch.cuda.CUDAGraph(), torch_stream(stream, device)
        with torch.cuda.stream(own_stream):
            graph.capture_begin()
        return graph, own_stream

    def end_capture(self, made: Any) -> None:
        with torch.cuda.stream(made[1]):
            made[0].capture_end()

    def launch_graph(self, made: Any) -> None:
        with torch.cuda.stream(made[1]):
            made[0].replay()

    def close(self) -> None:
        for device in self._budgeted:
            torch.cuda.set_per_process_memory_fraction(1.0, device)


@functools.cache
def segments_expand() -> bool:
    """Where PyTorch was built without them, it only warns, and uses its native allocator."""
    block = torch.empty(1, device="cuda")
    expands = any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    del block
    torch.cuda.empty_cache()
    return expands


class TorchExpandableAllocator(TorchAllocator):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if not segments_expand():
            raise NotImplementedError("this PyTorch ignores expandable_segments on this platform")


class TorchPoolAllocator(TorchAllocator):
    """Here the memory fraction limits the live tensors and not the pool, so it is no budget."""

    set_budget = None  # type: ignore[assignment]
