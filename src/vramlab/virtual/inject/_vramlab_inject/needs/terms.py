"""What rules are written in."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from typing import Any, Callable, NamedTuple, Union

import torch
from torch import Tensor


class Library(enum.Enum):
    """Its workspace, which lasts."""

    CUBLAS = enum.auto()
    CUBLASLT = enum.auto()
    CUBLASLT_HANDLE = enum.auto()
    PREFERRED = enum.auto()
    """Whichever of the two the program has chosen."""

    __hash__ = object.__hash__  # Enum's own is written in Python


class Estimate(NamedTuple):
    """A block whose size cuDNN chooses, by rules that are not published."""

    size_bytes: int


class Kept(NamedTuple):
    """Part of the result's storage that the result does not use."""

    size_bytes: int


Need = Union[int, Library, Estimate, Kept]
Needs = Iterator[Need]
Rule = Callable[[Any], Iterable[Need]]

RULES: dict[str, Rule] = {}
INDEX_BYTES = 8
FLOAT_BYTES = 4


def rule(*names: str) -> Callable[[Rule], Rule]:
    """A name without an overload covers them all, and the in-place form."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def parts(count: int, part: int) -> int:
    return -(-count // part)


def round_up(count: int, part: int) -> int:
    return parts(count, part) * part


def accumulator_bytes(dtype: torch.dtype) -> int:
    return max(int(dtype.itemsize), FLOAT_BYTES)


def contiguous_copy(tensor: Tensor | None, layout: Any = torch.contiguous_format) -> int:
    return 0 if tensor is None or tensor.is_contiguous(memory_format=layout) else int(tensor.nbytes)


def is_dense(tensor: Tensor) -> bool:
    """Whether some order of its dimensions makes it contiguous."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def layout_of(*tensors: Tensor) -> Any:
    """Channels last if any of them is laid out so."""
    for tensor in tensors:
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
        if layout and contiguous_copy(tensor) and not contiguous_copy(tensor, layout):
            return layout
    return torch.contiguous_format


def card_of(tensor: Tensor) -> Any:
    return torch.cuda.get_device_properties(tensor.device)
