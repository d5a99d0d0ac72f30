"""What an operator would leave behind, without its values."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import driver
from ..driver import READ, WRITE
from ..launch import Launch, Rehearsal, shape_alone
from ..tensors import is_plain
from .contents import LARGE_BYTES, Extent, tensors_in


class Plan(NamedTuple):
    result: Any
    """With meta tensors. One that is also in `written` stands for that argument."""
    written: list[Tensor]
    is_large: bool = True

    @classmethod
    def of(cls, result: Any, pairs: list[tuple[Tensor, Tensor]], to_meta: Any) -> Plan:
        """From what a rehearsal returned, and its `written`."""
        written = [alias for _, alias in pairs]
        shapes = {id(each): to_meta(each) for each in tensors_in([result, written])}
        result, written = tree_map_only(
            Tensor, lambda it: shapes.get(id(it), it), (result, written)
        )
        return cls(result, written, any(each.nbytes > LARGE_BYTES for each in shapes.values()))

    @property
    def tells_of_data(self) -> bool:
        """Whether the result has more than a layout: it is a number, say, or a sparse tensor."""
        return not all(each is None or is_plain(each) for each in tree_leaves(self.result))


class Skipped(Launch):
    """A kernel that is declared to the driver and not run."""

    def __init__(self, name: bytes) -> None:
        super().__init__(name)
        self.overwritten: list[Tensor] = []

    def use(self, tensor: Tensor, access: int) -> Tensor:
        if access == WRITE:
            self.overwritten.append(tensor)
        return super().use(tensor, access)

    def follow(self, plan: Plan) -> tuple[Any, list[Tensor]]:
        """The result on the device, and the tensors that got new memory for it."""
        moves: list[tuple[Tensor, Tensor]] = []
        for (tensor, _), planned in zip(self.written, plan.written):
            self._originals[id(planned)] = tensor
            if tensor.shape != planned.shape:
                tensor.resize_(planned.shape).as_strided_(planned.shape, planned.stride())
                moves.append((tensor, planned))
        return self._result(plan.result, moves), [tensor for tensor, _ in moves]

    def _alias(self, tensor: Tensor) -> Tensor:
        if tensor.numel() and not tensor.untyped_storage().nbytes():
            raise driver.illegal_address(self.name.decode())
        return tensor


class Guess(Rehearsal):
    """A run on what is small and present, and on made-up contents for the rest."""

    def _alias(self, tensor: Tensor) -> Tensor:
        extent = Extent.on_device(tensor)
        if extent.is_large or extent.is_absent():
            return super()._alias(tensor)
        return Launch._alias(self, tensor).clone()


class Miniature(Launch):
    """A run of the CPU's kernel on two elements a side.

    Meta kernels check few types, and do not always order dimensions as the real ones do.
    """

    def __init__(self, name: bytes) -> None:
        super().__init__(name)
        self._inputs: list[Tensor] = []
        self._updated: list[Tensor] = []

    def use(self, tensor: Tensor, access: int) -> Tensor:
        if access & READ:
            self._inputs.append(shape_alone(tensor))
        if access == READ | WRITE:
            self._updated.append(tensor)
        return super().use(tensor, access)

    def _alias(self, tensor: Tensor) -> Tensor:
        shape = [min(size, 2) for size in tensor.shape]
        ones = torch.ones(math.prod(shape), dtype=tensor.dtype, device="cpu")
        return ones.as_strided_(shape, _strides_like(tensor, shape))

    def plan(self, result: Any) -> Plan:
        """For an elementwise operator."""
        shape = torch.broadcast_tensors(*self._inputs)[0].shape
        if any(each.shape != shape for each in self._updated):
            raise ValueError("the result does not fit in place")

        def enlarged(small: Tensor) -> Tensor:
            strides = _strides_like(small, shape)
            return torch.empty_strided(shape, strides, dtype=small.dtype, device="meta")

        return Plan.of(result, self.written, enlarged)


def _strides_like(tensor: Tensor, shape: Any) -> list[int]:
    strides, elements = [0] * tensor.dim(), 1
    for stride, _, dim in sorted(zip(tensor.stride(), tensor.shape, range(tensor.dim()))):
        if stride:
            strides[dim], elements = elements, elements * max(shape[dim], 1)
    return strides


def call_key(args: list[Any], kwargs: dict[str, Any], floats_may_size: bool) -> Any:
    """Equal for calls that have the same plan. A learning rate changes at every step."""

    def part(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.shape, value.stride(), value.dtype, value.is_cuda
        if isinstance(value, (list, tuple)):
            return tuple(map(part, value))
        if isinstance(value, torch.Generator) or (type(value) is float and not floats_may_size):
            return type(value)
        return type(value), value

    return torch.get_default_dtype(), *kwargs, part(args), part(list(kwargs.values()))
