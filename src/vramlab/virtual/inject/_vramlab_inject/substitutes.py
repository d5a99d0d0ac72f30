"""CPU code for operators whose own CPU kernel is missing or behaves unlike the CUDA one.

Each function gets the operator's arguments, as CPU tensors.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Callable, TypeVar

import torch
from torch import Tensor

from .operators import find_operator

aten = torch.ops.aten
Function = TypeVar("Function", bound=Callable[..., Any])

SUBSTITUTES: dict[str, Callable[..., Any]] = {}
_REDUCED = (torch.float16, torch.bfloat16)


def replaces(*names: str, random: bool = False) -> Callable[[Function], Function]:
    """A `random` substitute also gets a `generator` that follows the device's."""

    def register(function: Function) -> Function:
        function.wants_generator = random  # type: ignore[attr-defined]
        SUBSTITUTES.update(dict.fromkeys(names, function))
        return function

    return register


def widened(value: Any) -> Any:
    """CUDA kernels compute in 32 bits whatever is stored in 16."""
    return value.float() if isinstance(value, Tensor) and value.dtype in _REDUCED else value


def narrowed(value: Tensor | None, like: Tensor | None) -> Tensor | None:
    return value if value is None or like is None else value.to(like.dtype)


# Matrix products. Most CPUs have no 16-bit arithmetic, and emulating it is many times slower.


def _in_32_bits(name: str, /, *args: Any, **kwargs: Any) -> Any:
    op, dtype = find_operator(name), args[0].dtype
    # Mixed types go through as they are, for the kernel to refuse.
    if dtype not in _REDUCED or any(a.dtype != dtype for a in args if isinstance(a, Tensor)):
        return op(*args, **kwargs)
    result = op(*map(widened, args), **kwargs)
    if isinstance(result, Tensor):
        return result.to(dtype)
    return tuple(narrowed(part, args[0]) for part in result)


def _product_with_dtype(name: str, /, *args: Any, out: Tensor | None = None, **kwargs: Any) -> Any:
    result = find_operator(name)(*map(widened, args[:-1]), **kwargs).to(args[-1])
    return result if out is None else out.resize_(result.shape).copy_(result)


for _name in ("mm", "bmm", "addmm", "baddbmm"):
    replaces(_name)(partial(_in_32_bits, _name))
    replaces(f"{_name}.dtype", f"{_name}.dtype_out")(partial(_product_with_dtype, _name))
# These have 16-bit kernels for CUDA alone.
for _name in ("avg_pool3d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"):
    replaces(_name)(partial(_in_32_bits, _name))
    replaces(f"{_name}_backward")(partial(_in_32_bits, f"{_name}_backward"))


# Results that CUDA lays out in its own way, which decides what has to be copied later.


def _format_of(*tensors: Tensor) -> torch.memory_format:
    """Channels last if any of them is."""
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensors[0].dim())
    if last and any(aten.is_strides_like_format.default(each, last) for each in tensors):
        return last
    return torch.contiguous_format


# Not `convolution`, which calls this: torch.jit.trace records only the inner call.
@replaces("_convolution")
def _convolution(values: Tensor, weight: Tensor, *rest: Any) -> Any:
    result = _in_32_bits("_convolution", values, weight, *rest)
    return result.contiguous(memory_format=_format_of(values, weight))


@replaces("convolution_backward")
def _convolution_backward(grad: Tensor, values: Tensor, weight: Tensor, *rest: Any) -> Any:
    *grads, grad_bias = _in_32_bits("convolution_backward", grad, values, weight, *rest)
    layout = _format_of(values, weight)
    return *(it if it is None else it.contiguous(memory_format=layout) for it in grads), grad_bias


def _contiguous(name: str, /, *args: Any) -> Any:
    return find_operator(name)(*args).contiguous()


for _name in ("reflection_pad2d", "replication_pad2d", "reflection_pad3d", "replication_pad3d"):
    replaces(_name)(partial(_contiguous, _name))
    replaces(f"{_name}_backward")(partial(_contiguous, f"{_name}_backward"))


# Softmax and norms, whose CUDA kernels mix 16-bit data with 32-bit results or statistics.


def _softmax(name: str, values: Tensor, dim: int, half_to_float: bool) -> Any:
    return find_operator(name)(values.float() if half_to_float else values, dim, False)


def _softmax_backward(name: str, grad: Tensor, output: Tensor, dim: int, dtype: torch.dtype) -> Any:
    return find_operator(name)(grad, output, dim, grad.dtype).to(dtype)


for _name in ("_softmax", "_log_softmax"):
    replaces(_name)(partial(_softmax, _name))
    replaces(f"{_name}_backward_data")(partial(_softmax_backward, f"{_name}_backward_data"))


@replaces("native_layer_norm")
def _layer_norm(values: Tensor, *rest: Any) -> Any:
    if values.dtype not in _REDUCED:
        return aten.native_layer_norm.default(values, *rest)
    output, mean, rstd = aten.native_layer_norm.default(*map(widened, (values, *rest)))
    return output.to(values.dtype), mean, rstd


@replaces("native_layer_norm_backward")
def _layer_norm_backward(grad: Tensor, values: Tensor, *rest: Any) -> Any:
    grads = aten.native_layer_norm_backward.default(*map(widened, (grad, values, *rest)))
    return tuple(narrowed(part, values) for part in grads)


@replaces("native_batch_norm")
def _batch_norm(values: Tensor, *rest: Any) -> Any:
    output, mean, inverse_deviation = aten.native_batch_norm.default(values, *rest)
    output = output.contiguous(memory_format=_format_of(values))
    *_, is_training, _, _ = rest
    if not is_training:  # as from cuDNN's kernel and the CPU's, though not from the meta one
        mean, inverse_deviation = mean.new_empty(0), mean.new_empty(0)
    return output, widened(mean), widened(inverse_deviation)


@replaces("native_batch_norm_backward")
def _batch_norm_backward(grad: Tensor, values: Tensor, weight: Any, *rest: Any) -> Any:
    first, *others = aten.native_batch_norm_backward.default(
        *map(widened, (grad, values, weight, *rest))
    )
    if first is not None:
        first = first.to(values.dtype).contiguous(memory_format=_format_of(values))
    return first, *(narrowed(part, weight) for part in others)


def _like_input(name: str, at: int, /, *args: Any) -> Any:
    first, *others = find_operator(name)(*args)
    if first is not None:
        first = first.contiguous(memory_format=_format_of(args[at]))
    return first, *others


replaces("native_group_norm")(partial(_like_input, "native_group_norm", 0))
replaces("native_group_norm_backward")(partial(_like_input, "native_group_norm_backward", 1))


@replaces("_fused_rms_norm")
def _rms_norm(values: Tensor, shape: list[int], weight: Tensor | None, eps: float | None) -> Any:
    wide = widened(values)
    dims = list(range(-len(shape), 0))
    eps = torch.finfo(wide.dtype).eps if eps is None else eps
    rstd = wide.square().mean(dims, keepdim=True).add_(eps).rsqrt_()
    output = wide * rstd
    return (output if weight is None else output.mul_(weight)).to(values.dtype).contiguous(), rstd


@replaces("_fused_rms_norm_backward")
def _rms_norm_backward(
    grad: Tensor, values: Tensor, shape: list[int], rstd: Tensor, weight: Any, wanted: list[bool]
) -> Any:
    grad, normed = widened(grad), widened(values) * rstd
    grad_values = grad_weight = None
    if wanted[0]:
        scaled = grad if weight is None else grad * weight
        along = (scaled * normed).mean(list(range(-len(shape), 0)), keepdim=True)
        grad_values = ((scaled - normed * along) * rstd).contiguous()
    if wanted[1] and weight is not None:
        grad_weight = (grad * normed).reshape(-1, *shape).sum(0)
    return narrowed(grad_values, values), narrowed(grad_weight, weight)


@replaces("native_dropout", random=True)
def _dropout(values: Tensor, p: float, train: bool | None, *, generator: Any) -> Any:
    mask = torch.ones_like(values, dtype=torch.bool)
    if train is False:
        return values.clone(), mask
    mask.bernoulli_(1 - p, generator=generator)
    return (values * mask).mul_(0 if math.isclose(p, 1) else 1 / (1 - p)), mask


# Recurrent cells. The workspace keeps for backward what CUDA's keeps, so that memory matches.


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return widened(gates) if bias is None else widened(gates) + bias


@replaces("_thnn_fused_lstm_cell")
def _lstm_cell(x: Tensor, h: Tensor, cell: Tensor, x_bias: Any = None, h_bias: Any = None) -> Any:
    enter, forget, new, leave = (_biased(x, x_bias) + _biased(h, h_bias)).chunk(4, 1)
    gates = enter, forget, new, leave = (
        enter.sigmoid(),
        forget.sigmoid(),
        new.tanh(),
        leave.sigmoid(),
    )
    next_cell = forget * cell + enter * new
    results = leave * next_cell.tanh(), next_cell, torch.cat(gates, 1)
    return tuple(narrowed(part, cell) for part in results)


@replaces("_thnn_fused_lstm_cell_backward_impl")
def _lstm_cell_backward(
    grad_h: Any, grad_cell: Any, cell: Tensor, next_cell: Tensor, gates: Tensor, has_bias: bool
) -> Any:
    if grad_h is None and grad_cell is None:
        return None, None, None
    enter, forget, new, leave = widened(gates).chunk(4, 1)
    squashed = widened(next_cell).tanh()
    grad_h = 0 if grad_h is None else grad_h
    total = grad_h * leave * (1 - squashed.square()) + (0 if grad_cell is None else grad_cell)
    parts = (
        total * new * enter * (1 - enter),
        total * cell * forget * (1 - forget),
        total * enter * (1 - new.square()),
        grad_h * squashed * leave * (1 - leave),
    )
    grad_gates = torch.cat(parts, 1)
    results = grad_gates, total * forget, grad_gates.sum(0) if has_bias else None
    return tuple(narrowed(part, cell) for part in results)


@replaces("_thnn_fused_gru_cell")
def _gru_cell(x: Tensor, h: Tensor, state: Tensor, x_bias: Any = None, h_bias: Any = None) -> Any:
    x_reset, x_keep, x_new = _biased(x, x_bias).chunk(3, 1)
    h_reset, h_keep, h_new = _biased(h, h_bias).chunk(3, 1)
    reset, keep = (x_reset + h_reset).sigmoid(), (x_keep + h_keep).sigmoid()
    new = (x_new + reset * h_new).tanh()
    workspace = torch.cat((reset, keep, new, widened(state), h_new), 1)
    return narrowed(new + keep * (state - new), state), narrowed(workspace, state)


@replaces("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> Any:
    reset, keep, new, state, h_new = widened(workspace).chunk(5, 1)
    grad_keep = grad * (state - new) * keep * (1 - keep)
    grad_new = grad * (1 - keep) * (1 - new.square())
    grad_reset = grad_new * h_new * reset * (1 - reset)
    grad_x = torch.cat((grad_reset, grad_keep, grad_new), 1)
    grad_h = torch.cat((grad_reset, grad_keep, grad_new * reset), 1)
    biases = (grad_x.sum(0), grad_h.sum(0)) if has_bias else (None, None)
    return tuple(narrowed(part, grad) for part in (grad_x, grad_h, grad * keep, *biases))
