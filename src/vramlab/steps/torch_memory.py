"""Reading PyTorch's memory, giving it back, and running out of it without filling a card."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any

import torch

from vramlab.sizes import MiB
from vramlab.steps.networks import Probe
from vramlab.targets.adapters.pytorch.allocator import empty_both_caches


def idle_cache_bytes(device: int) -> int:
    return int(torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device))


def allocated_bytes(device: Any) -> int:
    return int(torch.cuda.memory_allocated(device))


def take_peak_bytes(device: int) -> int:
    torch.cuda.init()
    peak_bytes = int(torch.cuda.max_memory_allocated(device))
    torch.cuda.reset_peak_memory_stats(device)
    return peak_bytes


def empty_torch_caches() -> None:
    gc.collect()  # hooks and their modules refer to each other
    if torch.cuda.is_initialized():
        torch._C._cuda_clearCublasWorkspaces()
        empty_both_caches()


@contextlib.contextmanager
def shortage(device: Any, from_block: int, is_early: bool) -> Iterator[Probe]:
    """A probe under which the backward pass fails, at this block, by a request of the model's.

    If `is_early`, PyTorch instead refuses every request above 1 MiB from there on, which is meant
    for the target's own. One that makes none fails by the model's, at the first block.
    """
    held = []
    # Until one is set, cudaMallocAsync reports a fraction far above 1, which cannot be set again.
    fraction = min(torch.cuda.get_per_process_memory_fraction(device), 1.0)

    def probe(phase: str, block: int, _tensor: Any) -> None:
        if phase == "backward" and block == from_block:
            # PyTorch now refuses by itself, so no card is filled, which Windows may not survive.
            torch.cuda.set_per_process_memory_fraction(1e-9, device)
            with contextlib.suppress(torch.OutOfMemoryError):
                for _ in range(idle_cache_bytes(device) // MiB if is_early else 0):
                    held.append(torch.empty(MiB + 1, dtype=torch.uint8, device=device))
        if phase == "backward" and block == (0 if is_early else from_block):
            torch.empty(1 << 40, dtype=torch.uint8, device=device)

    try:
        yield probe
    finally:
        held.clear()
        torch.cuda.set_per_process_memory_fraction(fraction, device)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, (torch.OutOfMemoryError, MemoryError))


def outlast_backward(device: Any) -> None:
    """Autograd's thread holds on to the last pass, or its failure, until it has other work."""
    torch.ones(1, device=device, requires_grad=True).sum().backward()
