"""Which work on the host is skipped, for an input that is absent, and which is put off.

A model is often built or loaded on the host, to be uploaded without a glance. So past an allowance,
initialising weights and copying from checkpoints waits until something looks at the result.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ..accesses import OVERWRITERS
from ..launch import shape_alone
from ..tensors import is_plain
from . import checkpoints
from .contents import LARGE_BYTES, Extent, tensors_in
from .hooks import Call
from .recipes import Borrowed, Step, View, effort_of
from .withheld import (
    HostContents,
    can_withhold,
    extent_if_known,
    is_exposed,
    is_whole,
    out_of_sight,
    withhold,
)

_ALLOWANCE_BYTES = 256 << 20  # up to this much, the host does exactly what it does in a full run
_MOST_EFFORT = 32
_FILLS = ("copy_", "zero_", "fill_", "uniform_", "normal_")
_candidate_bytes = 0


def without_computing(call: Call, inputs: list[Tensor]) -> Tensor | None:
    """The result, unless the operator has to run now."""
    global _candidate_bytes
    if not _is_simple(call.op):
        return None
    target = call.args[0] if call.op._schema.is_mutable else None
    is_absent = any(each.is_absent() for each in map(extent_if_known, inputs) if each)
    # Even a small change to a tensor that is put off can wait, such as clearing a padding row.
    is_one_more_step = target is not None and _is_put_off(target) and not is_absent
    if target is not None and not (is_one_more_step or can_withhold(target)):
        return None
    if not is_absent and not all(_can_wait(call, each) for each in inputs):
        return None
    if not (is_absent or is_one_more_step or any(map(_is_put_off, inputs))):
        if target is None or not (inputs or _is_weight(call)):
            return None
        _candidate_bytes += target.nbytes
        if _candidate_bytes <= _ALLOWANCE_BYTES:
            return None
    if (shape := _shape_of_result(call)) is None:
        return None
    result = target
    if result is None:
        if shape.nbytes <= LARGE_BYTES:
            return None
        result = torch.empty_strided(shape.shape, shape.stride(), dtype=shape.dtype, device="cpu")
    if is_absent:
        withhold(result).mark(True)
    elif not _put_off(call, result):
        return None
    return result


def _put_off(call: Call, result: Tensor) -> bool:
    storage = result.untyped_storage()
    own = HostContents.of(storage)
    is_fresh = not call.op._schema.is_mutable
    starts_anew = is_whole(result) and (is_fresh or call.op._opname in OVERWRITERS)
    if not (starts_anew or own.steps):
        return False

    def stand_in(tensor: Tensor) -> Any:
        if _is_put_off(tensor):
            return View(tensor, HostContents.of(tensor.untyped_storage()).steps)
        return tensor.clone() if tensor.nbytes <= LARGE_BYTES else Borrowed(tensor)

    with out_of_sight():
        sources = call.args if is_fresh else call.args[1:]
        args, kwargs = tree_map_only(Tensor, stand_in, (sources, call.kwargs))
        view = View(result)
        step = Step(
            call.op, args if is_fresh else (view, *args), kwargs, view if is_fresh else None
        )
    steps = (step,) if starts_anew else (*own.steps, step)
    if effort_of(steps) > _MOST_EFFORT:
        return False
    if starts_anew:
        withhold(result)
    if call.op._opname in OVERWRITERS:
        Extent(result, own).mark(False)
    own.steps = steps
    return True


def _shape_of_result(call: Call) -> Any:
    """None if the operator would object, as it then must at once."""
    if any(each.is_conj() or each.is_neg() or not each.is_cpu for each in tensors_in(call.args)):
        return None
    try:
        with out_of_sight():
            args, kwargs = tree_map_only(Tensor, shape_alone, (call.args, call.kwargs))
            if call.op._opname not in _FILLS:
                return call.op(*args, **kwargs)
            for source in tensors_in(args[1:]):
                source.expand(args[0].shape)
            call.op(args[0].new_empty(0, device="cpu"), *_without_tensors(args[1:]), **kwargs)
            return args[0]
    except Exception:
        return None


def _without_tensors(args: Any) -> list[Any]:
    return [torch.zeros((), device="cpu") if isinstance(it, Tensor) else it for it in args]


def _is_put_off(tensor: Tensor) -> bool:
    contents = HostContents.if_any(tensor.untyped_storage())
    return bool(contents and contents.steps)


def _can_wait(call: Call, source: Tensor) -> bool:
    """Whether its present values can be had later, without keeping a large copy."""
    if call.op._opname != "copy_" and not source.is_floating_point():
        return False  # the result's type may follow the default one, which can change
    if _is_put_off(source) or source.nbytes <= LARGE_BYTES:
        return True
    return checkpoints.is_mapped(source) and not is_exposed(source)


def _is_weight(call: Call) -> bool:
    """Or about to be one, as in `nn.Parameter(torch.randn(size))`."""
    target, caller = call.args[0], call.caller
    if (
        isinstance(target, torch.nn.Parameter)
        or HostContents.of(target.untyped_storage()).is_weight
    ):
        return True
    return bool(caller and caller.co_name == "__init__" and "Parameter" in caller.co_names)


def note_weight(_module: Any, _name: str, parameter: Any) -> None:
    """It may be initialised through `.data`, which is no Parameter."""
    if type(parameter) is torch.nn.Parameter:
        with torch._C.DisableTorchFunction():
            if is_plain(parameter) and parameter.is_cpu and parameter.nbytes > LARGE_BYTES:
                HostContents.of(parameter.untyped_storage()).is_weight = True


@functools.cache
def _is_simple(op: Any) -> bool:
    """It has one result, whose every element is written."""
    schema = op._schema
    if len(schema.returns) != 1 or any(each.is_out for each in schema.arguments):
        return False
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return op._opname in (*_FILLS, "cat") or (torch.Tag.pointwise in op.tags and not is_random)
