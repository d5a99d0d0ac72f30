"""The short way through a call that was made before, on tensors of the same layouts.

It declares the same accesses and makes the same allocations as the first call. What it saves is
working them out, and for many operators the copy of the result to the device.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, Callable

import torch
from torch import Tensor
from torch._C import _get_deterministic_algorithms, get_default_dtype, is_inference_mode_enabled

from . import bindings, scratch
from .bindings import Binder, Binding, describe
from .driver import open_captures
from .launch import DeviceMismatchError
from .operators import Operator
from .outcomes import IntoOut, NewTensors, Outcome
from .results import out_variant_of
from .sites import Place, current_place
from .tensors import is_plain

Kernel = Callable[..., Any]

_MOST_OUTCOMES, _MOST_KEY_ITEMS = 1024, 1 << 19
_GENERATORS: frozenset[type] = frozenset({torch.Generator})
_NUMBERS = frozenset({bool, int, float, complex})


def added_to(kernels: dict[str, Kernel], with_scratch: dict[str, Kernel]) -> dict[str, Kernel]:
    """`with_scratch`, in which each of `kernels` that is an Operator's remembers its calls."""
    return with_scratch | {
        name: remembering(name, kernel, with_scratch[name])
        for name, kernel in kernels.items()
        if hasattr(kernel, "operator")
    }


def remembering(name: str, kernel: Any, with_scratch: Kernel | None = None) -> Kernel:
    """`kernel` is from `cuda_kernel`."""
    repeats: _Repeats | None = None

    def run(*args: Any, **kwargs: Any) -> Any:
        nonlocal repeats
        if repeats is None:  # most operators are never called
            repeats = _Repeats(name, kernel.operator(), with_scratch or kernel)
        return repeats.run(args, kwargs)

    return run


class _Repeats:
    def __init__(self, name: str, operator: Operator, first_call: Kernel) -> None:
        self._operator, self._first_call = operator, first_call
        self._scratch = scratch.of(name)
        returns = operator.op._schema.returns
        self._returns_first = len(returns) == 1 and returns[0].alias_info is not None
        self._out = out_variant_of(operator.op)
        # A learning rate changes at every step.
        is_elementwise = torch.Tag.pointwise in operator.op.tags or name.startswith("_foreach_")
        self._by_type = _GENERATORS | _NUMBERS if is_elementwise else _GENERATORS
        if not returns:  # as a fused optimizer
            self._by_type |= {float}
        self._outcomes: dict[Any, Outcome | None] = {}
        self._key_items = 0

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if open_captures.value or not self._operator.may_repeat:
            return self._first_call(*args, **kwargs)
        key, addresses = self._describe(args, kwargs)
        outcome = self._outcomes.get(key)
        if outcome is None:
            return self._learn(key, args, kwargs)
        place, where = current_place(2), (outcome, *addresses)
        binding = bindings.find(where) or self._bind(where, args, kwargs, place)
        if binding is None:
            return self._first_call(*args, **kwargs)
        if self._scratch and self._scratch.comes_first:
            binding.scratch = binding.scratch or self._scratch.needs(args, kwargs, None)
            binding.scratch.take(self._scratch.written(args, kwargs))
        aliases = list(args)
        for position, alias in binding.positional.items():
            aliases[position] = alias
        try:
            result = outcome.launch(binding, aliases, kwargs | binding.named, place)
        except (RuntimeError, ValueError) as error:
            self._operator.explain_if_cpu_lacks(error)
            raise
        if self._returns_first:
            return args[0]
        if self._scratch and not self._scratch.comes_first:
            binding.scratch = binding.scratch or self._scratch.needs(args, kwargs, result)
            binding.scratch.take(result)
        return result

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, list[int]]:
        strictness = _get_deterministic_algorithms() and torch.get_deterministic_debug_mode()
        layouts = [get_default_dtype(), is_inference_mode_enabled(), strictness, *kwargs]
        addresses: list[int] = []
        describe((*args, *kwargs.values()) if kwargs else args, layouts, addresses, self._by_type)
        return tuple(layouts), addresses

    def _learn(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self._first_call(*args, **kwargs)
        if key not in self._outcomes:
            self._key_items += len(key)
            if len(self._outcomes) >= _MOST_OUTCOMES or self._key_items > _MOST_KEY_ITEMS:
                self._outcomes, self._key_items = {}, len(key)
            self._outcomes[key] = self._outcome_of(key, args, kwargs, result)
        return result

    def _outcome_of(
        self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> Outcome | None:
        """None for a call that must always take the long way."""
        operator = self._operator
        if operator.does_wait(args, kwargs):
            return None
        if operator.op._schema.is_mutable and self._describe(args, kwargs)[0] != key:
            return None  # it resized an argument
        if self._returns_first:
            return Outcome(operator) if result is args[0] else None
        if result is None:
            return Outcome(operator)
        given = set(map(id, _tensors_in([*args, *kwargs.values()])))
        for part in result if isinstance(result, (list, tuple)) else [result]:
            is_new = is_plain(part) and not part.is_quantized and id(part) not in given
            if not (is_new or part is None or isinstance(part, int)):
                return None
        # A substitute differs from the out= variant only in its treatment of 16-bit types.
        is_same = not operator.is_substituted or (self._out and args[0].element_size() > 2)
        if self._out and is_same and result.numel():
            return IntoOut(operator, self._out, result)
        return NewTensors(operator, result)

    def _bind(
        self, where: Any, args: tuple[Any, ...], kwargs: dict[str, Any], place: Place
    ) -> Binding | None:
        launch, moved, named = Binder(self._operator.name, place), list(args), dict(kwargs)
        try:
            self._operator.move_arguments_to_cpu(launch, moved, named)
            launch.check_devices()
        except DeviceMismatchError:  # a `_foreach_` operator then takes them one by one
            return None
        uses = Counter(map(id, _tensors_in([*moved, *named.values()])))
        if any(uses[id(alias)] > 1 for _, alias in launch.written):
            return None  # equal views share an alias, and a kernel tells them from one view twice
        positional = {at: new for at, new in enumerate(moved) if new is not args[at]}
        named = {name: new for name, new in named.items() if new is not kwargs[name]}
        binding = Binding(launch, positional, named)
        # Anything else is the host's, was a number, or is empty and may be resized.
        aliases = {id(alias) for alias in launch.aliases.values() if alias.data_ptr()}
        if aliases.issuperset(uses):
            launch.keep(where, binding)
        return binding


def _tensors_in(values: list[Any]) -> list[Tensor]:
    flat = (
        each
        for value in values
        for each in (value if isinstance(value, (list, tuple)) else [value])
    )
    return [each for each in flat if isinstance(each, Tensor)]
