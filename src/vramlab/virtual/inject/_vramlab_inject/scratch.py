"""Taking from PyTorch's allocator what a CUDA kernel takes beyond its results. None is written.

Blocks in a memory history are told apart by the names of the functions that take them.
"""

from __future__ import annotations

import contextlib
from functools import cache
from types import SimpleNamespace
from typing import Any, Callable, NamedTuple, cast

import torch
from torch import Tensor, UntypedStorage

from . import workspaces
from .needs import RULES, Estimate, Kept, Library, Need, Rule
from .operators import find_operator

Kernel = Callable[..., Any]

_WORKSPACES = {
    Library.CUBLAS: workspaces.take_for_cublas,
    Library.PREFERRED: workspaces.take_for_preferred,
    Library.CUBLASLT: workspaces.take_for_lt,
    Library.CUBLASLT_HANDLE: workspaces.take_handle_for_lt,
}


def added_to(kernels: dict[str, Kernel]) -> dict[str, Kernel]:
    """The same table, in which an operator that has no rule keeps its very kernel."""
    return kernels | {name: _with_scratch(name, kernels[name]) for name in filter(_rule, kernels)}


def _rule(name: str) -> Rule | None:
    base = name.partition(".")[0]
    return RULES.get(name) or RULES.get(base) or RULES.get(base.removesuffix("_"))


class Scratch:
    """One operator's."""

    def __init__(self, name: str, rule: Rule) -> None:
        arguments = find_operator(name)._schema.arguments
        written = (each.name for each in arguments if each.alias_info and each.alias_info.is_write)
        self._rule = rule
        self._defaults = {each.name: each.default_value for each in arguments}
        self._written = next(written, "")
        self.comes_first = bool(self._written)
        """Running out of memory must leave the data as they were. For other operators the results
        are allocated first, and the kernel has then accepted the arguments."""

    def written(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return kwargs.get(self._written, args[0] if args else None)

    def needs(self, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Needed:
        """`result` is ignored if the scratch comes first."""
        call = SimpleNamespace(**{**self._defaults, **dict(zip(self._defaults, args)), **kwargs})
        call.result = result = getattr(call, self._written) if self._written else result
        needs = [need for need in self._rule(call) if need]
        first = _first_part(result)
        if first is None or not first.is_cuda:
            return Needed([], None)
        return Needed(needs, first.device)


class Needed(NamedTuple):
    needs: list[Need]
    device: torch.device | None

    def take(self, result: Any) -> None:
        if self.needs and self.device is not None:
            _take(self.needs, self.device, result)


@cache
def of(name: str) -> Scratch | None:
    rule = _rule(name)
    return Scratch(name, rule) if rule else None


def _with_scratch(name: str, kernel: Kernel) -> Kernel:
    def run(*args: Any, **kwargs: Any) -> Any:
        scratch = cast(Scratch, of(name))
        if not scratch.comes_first:
            result = kernel(*args, **kwargs)
            scratch.needs(args, kwargs, result).take(result)
            return result
        try:
            needed = scratch.needs(args, kwargs, None)
        except (ArithmeticError, LookupError, RuntimeError, ValueError):
            kernel(*args, **kwargs)  # the arguments are bad, and it has the words for that
            raise
        needed.take(scratch.written(args, kwargs))
        return kernel(*args, **kwargs)

    return run


def _first_part(result: Any) -> Any:
    if isinstance(result, Tensor):
        return result
    return next((part for part in result if part is not None), None)


def _take(needs: list[Need], device: torch.device, result: Any) -> None:
    """Hold them all at once, and let go."""
    # Storages, since under deterministic algorithms PyTorch fills an empty tensor.
    blocks: list[UntypedStorage] = []
    try:
        for need in needs:
            if isinstance(need, Library):
                _WORKSPACES[need](device.index)
            elif isinstance(need, Estimate):
                _take_estimate(need.size_bytes, device, blocks)
            elif isinstance(need, Kept):
                rest = UntypedStorage(need.size_bytes, device=device)
                _first_part(result).untyped_storage()._vramlab_rest = rest
            else:
                blocks.append(UntypedStorage(need, device=device))
    finally:
        blocks.clear()  # or an OOM's traceback would hold them


def _take_estimate(size_bytes: int, device: torch.device, blocks: list[UntypedStorage]) -> None:
    # When cuDNN's workspace does not fit, PyTorch goes on to a plan that needs less.
    with contextlib.suppress(torch.OutOfMemoryError):
        blocks.append(UntypedStorage(size_bytes, device=device))
