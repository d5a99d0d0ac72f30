"""Knowing an operator's result before it is computed, so that its memory can be taken first."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

LARGE_ELEMENTS = 1 << 26
_PRODUCTS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm")


def reserve_if_large(compute: Any, args: Any, kwargs: Any, device: torch.device) -> list[Tensor]:
    """Let a large result run out of device memory before it can exhaust the host's."""
    shapes = [reversed(value.shape) for value in args if isinstance(value, Tensor)]
    # This bounds the result of broadcasting and of matrix products alike.
    bound = math.prod(max(sizes) for sizes in itertools.zip_longest(*shapes, fillvalue=1))
    if bound < LARGE_ELEMENTS:
        return []
    try:
        args, kwargs = tree_map_only(Tensor, lambda value: value.to("meta"), (args, kwargs))
        results = tree_leaves(compute(*args, **kwargs))
    except Exception:  # no meta kernel, or bad arguments, which the CPU kernel will report
        return []
    return [torch.empty_like(part, device=device) for part in results if isinstance(part, Tensor)]


def out_variant_of(op: Any) -> Any:
    """For an operator whose result is laid out according to its arguments' layouts alone."""
    schema = op._schema
    if torch.Tag.pointwise not in op.tags and schema.name not in _PRODUCTS:
        return None
    if schema.is_mutable or torch.Tag.nondeterministic_seeded in op.tags:
        return None
    for name in op.overloadpacket.overloads():
        if name == "default" or not torch._C._dispatch_has_kernel(f"{schema.name}.{name}"):
            continue
        other = getattr(op.overloadpacket, name)
        *inputs, last = other._schema.arguments
        has_cpu_kernel = other.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU)
        if last.is_out and _signature(inputs) == _signature(schema.arguments) and has_cpu_kernel:
            return other
    return None


def _signature(arguments: list[Any]) -> list[tuple[str, str, Any]]:
    return [(each.name, str(each.type), each.default_value) for each in arguments]
