"""Learning that PyTorch has run out of memory, which may happen far from any of a model's hooks."""

import functools
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.optim import optimizer

from vramlab.sizes import MiB

_POOL_CHUNK_BYTES = 32 * MiB  # the driver's pool grows and shrinks by this much
_REMEMBERED_BACKWARDS = 4


def observe_ooms(recover: Callable[[int], None]) -> bool:
    """Have `recover` called with the device of each OOM. False if the allocator cannot do that."""
    try:
        torch._C._cuda_attach_out_of_memory_observer(lambda device, *_: recover(device))
    except RuntimeError:
        return False
    return True


class Symptoms:
    """What a failed step leaves behind. cudaMallocAsync neither reports nor counts its failures.

    A false alarm costs some copies, and never a wrong result.
    """

    def __init__(self, device: int) -> None:
        self._device = device
        self._unfinished: set[object] = set()
        self._awaiting_backward = 0
        self._forwards_per_backward: deque[int] = deque(maxlen=_REMEMBERED_BACKWARDS)
        self._reserved_bytes = self._peak_bytes = 0
        self._was_trimmed = self._is_trimmed = False
        optimizer.register_optimizer_step_pre_hook(self._begin_update)
        optimizer.register_optimizer_step_post_hook(lambda *_: self._unfinished.discard("update"))

    def forget(self) -> None:
        """After the offloader has answered an OOM, or has itself emptied PyTorch's cache."""
        self._look_at_pool()
        self._unfinished.clear()
        self._awaiting_backward, self._is_trimmed = 0, False

    def has_last_step_failed(self) -> bool:
        """Asked once, as each step begins."""
        self._look_at_pool()
        lacks_backward = self._awaiting_backward == min(self._forwards_per_backward, default=1)
        # PyTorch trims its pool before it gives up. So does `empty_cache`, but that is a habit.
        has_failed = bool(self._unfinished) or (self._is_trimmed and not self._was_trimmed)
        self._was_trimmed, self._is_trimmed = self._is_trimmed, False
        self._unfinished.clear()
        self._awaiting_backward += torch.is_grad_enabled()
        return has_failed or (lacks_backward and torch.is_grad_enabled())

    def end_forward(self, error: BaseException | None) -> None:
        if isinstance(error, torch.OutOfMemoryError):
            self._unfinished.add("forward")
        if not torch.is_grad_enabled() and self._look_at_pool() < _POOL_CHUNK_BYTES:
            with suppress(torch.OutOfMemoryError):  # leave the pool something to trim
                torch.empty(_POOL_CHUNK_BYTES, dtype=torch.uint8, device=self._device)
        self._look_at_pool()

    def begin_backward(self, task: int) -> Callable[[], None]:
        """The result is to be called if it completes."""
        if self._awaiting_backward:
            self._forwards_per_backward.append(self._awaiting_backward)
            self._awaiting_backward = 0
        self._unfinished.add(task)
        return functools.partial(self._unfinished.discard, task)

    def _begin_update(self, _optimizer: Any, args: Any, kwargs: Any) -> None:
        if not any(map(callable, (*args, *kwargs.values()))):  # a closure runs steps of its own
            self._unfinished.add("update")

    def _look_at_pool(self) -> int:
        """How many of its bytes are idle."""
        stats = torch.cuda.memory_stats_as_nested_dict(self._device)
        reserved = stats["reserved_bytes"]["all"]
        if reserved["peak"] > self._peak_bytes:
            self._reserved_bytes = reserved["peak"]
        self._is_trimmed |= reserved["current"] < self._reserved_bytes
        self._reserved_bytes, self._peak_bytes = reserved["current"], reserved["peak"]
        return int(reserved["current"] - stats["allocated_bytes"]["all"]["current"])
