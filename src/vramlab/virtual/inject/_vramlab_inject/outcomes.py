"""How a repeated call gets its results, given what the first call returned."""

from __future__ import annotations

import ctypes
from functools import partial
from typing import Any

from torch import Tensor

from . import bindings
from .bindings import Binder, Binding
from .driver import WRITE, declare_packed, packed
from .launch import Launch
from .loans import Turns
from .operators import Operator
from .sites import Place
from .tensors import layout_of, new_tensor


class Outcome:
    """That of a call which gives nothing new. It stands for the layouts in bindings' keys."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def launch(
        self, binding: Binding, args: list[Any], kwargs: dict[str, Any], place: Place
    ) -> Any:
        """The arguments are the binding's."""
        declare_packed(binding.device, self._operator.name, place.site, binding.ranges)
        self._operator.compute_on_cpu(binding.device, args, kwargs)


class IntoOut(Outcome):
    """The quickest way, for an operator whose `out=` variant is known to do the same."""

    def __init__(self, operator: Operator, out_variant: Any, result: Tensor) -> None:
        super().__init__(operator)
        self._compute, self._out = out_variant._op, out_variant._schema.arguments[-1].name
        self._layout = layout_of(result)

    def launch(
        self, binding: Binding, args: list[Any], kwargs: dict[str, Any], place: Place
    ) -> Any:
        name, device = self._operator.name, binding.device
        result = new_tensor(self._layout, device, place.holder)
        out = bindings.find(key := (self, self._out, result.data_ptr()))
        if out is None:
            binder = Binder(name, place)
            binder.keep(key, out := Binding(binder, {}, {self._out: binder.use(result, WRITE)}))
        declare_packed(device, name, place.site, binding.ranges + out.ranges)
        self._compute(*args, **kwargs, **out.named)
        return result


class NewTensors(Outcome):
    """They are allocated first and lent to the kernel. Any that it computes elsewhere is copied."""

    def __init__(self, operator: Operator, result: Any) -> None:
        super().__init__(operator)
        self._container = type(result) if isinstance(result, (list, tuple)) else None
        parts = result if self._container else [result]
        self._positions = [at for at, part in enumerate(parts) if isinstance(part, Tensor)]
        self._layouts = [layout_of(parts[at]) for at in self._positions]
        self._sizes_bytes = [parts[at].nbytes for at in self._positions]
        self._turns = Turns(self._sizes_bytes)

    def launch(
        self, binding: Binding, args: list[Any], kwargs: dict[str, Any], place: Place
    ) -> Any:
        operator, device, turns = self._operator, binding.device, self._turns
        results = [new_tensor(layout, device, place.holder) for layout in self._layouts]
        addresses = list(map(Tensor.data_ptr, results))
        ranges: list[int] = []
        for address, size_bytes in zip(addresses, self._sizes_bytes):
            if size_bytes:
                ranges += address, size_bytes, WRITE
        declare_packed(device, operator.name, place.site, binding.ranges + packed(ranges))
        computed, book = turns.run(
            partial(operator.compute_on_cpu, device, args, kwargs), addresses
        )
        whole = list(computed) if self._container else [computed]
        parts = [whole[at] for at in self._positions]
        sources = list(map(_address_if_laid_out, parts, self._layouts))
        if turns.is_learning:
            self._turns = turns.learnt_from(book, sources)
        elif any(sources[part] != addresses[part] for part in turns.turn_of):
            # One result may now lie in another's block.
            self._turns, parts = turns.forgotten(), [part.clone() for part in parts]
            sources = [0] * len(parts)
        for index, position in enumerate(self._positions):
            if not sources[index]:
                results[index] = self._copied(parts[index], results[index], device, place)
            elif sources[index] != addresses[index]:
                ctypes.memmove(addresses[index], sources[index], self._sizes_bytes[index])
            whole[position] = results[index]
        return self._container(whole) if self._container else whole[0]

    def _copied(self, part: Tensor, result: Tensor, device: int, place: Place) -> Any:
        launch = Launch(self._operator.name, place)
        launch.device = device
        if part.shape != result.shape:  # the data decide, though PyTorch's tags do not say so
            return launch.finish(part)
        launch.use(result, 0).copy_(part)
        return result


def _address_if_laid_out(part: Tensor, layout: Any) -> int:
    """0 unless its bytes are just what the device's tensor must hold."""
    if (part.shape, part.stride(), part.dtype) != layout or part.is_conj() or part.is_neg():
        return 0
    return int(part.data_ptr())
