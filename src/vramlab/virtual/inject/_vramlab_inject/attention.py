"""CUDA's three fused attention operators. Like them, these keep no score matrix on the device."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .substitutes import narrowed, replaces, widened

aten = torch.ops.aten


class _Attention(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    causal: bool
    scale: float | None
    dropout: float
    seed: int | Tensor
    keeps_layouts: bool = True
    """Or else results have their heads inside their tokens, whatever the inputs have."""

    def forward(self) -> tuple[Tensor, Tensor]:
        """The output, and the log of each row's softmax denominator."""
        query, key, value, bias = self._wide_inputs()
        if self._suits_cpu_kernel():
            output, log_sums = aten._scaled_dot_product_flash_attention_for_cpu.default(
                query, key, value, 0.0, self.causal, attn_mask=bias, scale=self.scale
            )
        else:
            scores = self._scores(query, key, bias)
            log_sums = scores.logsumexp(-1).nan_to_num(math.nan, neginf=0.0)  # wholly masked rows
            weights = (scores - log_sums[..., None]).exp()
            output = (weights * self._kept(weights)) @ value
        return self._in_cuda_layout(output, self.query), log_sums.contiguous()

    def backward(self, grad: Tensor, output: Tensor, log_sums: Tensor, of_bias: bool) -> Any:
        """Gradients of query, key, value and, if asked for, bias."""
        query, key, value, bias = self._wide_inputs()
        grad, output, grad_scores = widened(grad), widened(output), None
        if self._suits_cpu_kernel() and not of_bias:
            saved = query, key, value, output, log_sums.transpose(1, 2).contiguous().transpose(1, 2)
            grads = aten._scaled_dot_product_flash_attention_for_cpu_backward.default(
                grad, *saved, 0.0, self.causal, attn_mask=bias, scale=self.scale
            )
        else:
            weights = (self._scores(query, key, bias) - log_sums[..., None]).exp()
            kept = self._kept(weights)
            grad_scores = weights * (grad @ value.mT * kept - (grad * output).sum(-1, keepdim=True))
            scaled = grad_scores * self._scale()
            grads = scaled @ key, scaled.mT @ query, (weights * kept).mT @ grad
        for part, given in zip(grads, (self.query, self.key, self.value)):
            if part.size(1) != given.size(1):
                part = part.unflatten(1, (given.size(1), -1)).sum(2)
            yield self._in_cuda_layout(part, given)
        yield narrowed(grad_scores, self.bias) if of_bias else None

    def _wide_inputs(self) -> list[Any]:
        inputs = [widened(part) for part in (self.query, self.key, self.value, self.bias)]
        for index in (1, 2):
            if (group := self.query.size(1) // inputs[index].size(1)) > 1:
                inputs[index] = inputs[index].repeat_interleave(group, 1)
        return inputs

    def _suits_cpu_kernel(self) -> bool:
        return not self.dropout and self.query.size(-1) == self.value.size(-1)

    def _scale(self) -> float:
        return 1 / math.sqrt(self.query.size(-1)) if self.scale is None else self.scale

    def _scores(self, query: Tensor, key: Tensor, bias: Tensor | None) -> Tensor:
        scores = query @ key.mT * self._scale()
        if self.causal:
            scores += _future(query, key, 0)
        return scores if bias is None else scores + bias

    def _kept(self, weights: Tensor) -> Tensor | float:
        """Dropout's factor for each weight, the same in forward and backward."""
        if self.dropout in (0, 1) or weights.is_meta:
            return 1 - self.dropout
        generator = torch.Generator("cpu").manual_seed(int(self.seed))
        kept = weights.new_empty(weights.shape).bernoulli_(1 - self.dropout, generator=generator)
        return kept.div_(1 - self.dropout)

    def _in_cuda_layout(self, result: Tensor, like: Tensor) -> Tensor:
        if self.keeps_layouts and result.shape == like.shape:
            return torch.empty_like(like).copy_(result)
        return result.to(self.query.dtype).transpose(1, 2).contiguous().transpose(1, 2)


def _future(query: Tensor, key: Tensor, shift: int) -> Tensor:
    return query.new_full((query.size(2), key.size(2)), -math.inf).triu_(1 + shift)


def _flash(query: Tensor, key: Tensor, value: Tensor, causal: bool, *rest: Any) -> _Attention:
    # Flash attention alone puts the causal diagonal in the lower right corner.
    if causal and (shift := key.size(2) - query.size(2)):
        return _Attention(query, key, value, _future(query, key, shift), False, *rest)
    return _Attention(query, key, value, None, causal, *rest)


def _saved_seed(seed: Any) -> tuple[Tensor, Tensor]:
    return torch.tensor(seed, device="cpu"), torch.tensor(0, device="cpu")


def _with_bookkeeping(attention: _Attention, debug_mask: bool) -> Any:
    if debug_mask:
        raise NotImplementedError("vramlab's virtual GPUs cannot return attention's debug mask")
    query, key = attention.query, attention.key
    lengths = None, None, query.size(2), key.size(2)
    return *attention.forward(), *lengths, *_saved_seed(attention.seed), query.new_empty(0)


@replaces("_scaled_dot_product_efficient_attention", random=True)
def _efficient_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    wants_log_sums: bool,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    generator: Any,
) -> Any:
    seed = generator.initial_seed()
    attention = _Attention(query, key, value, bias, causal, scale, dropout, seed, False)
    output, log_sums = attention.forward()
    padding = -query.size(2) % 32 if wants_log_sums else -query.size(2)
    return output, aten.constant_pad_nd.default(log_sums, (0, padding)), *_saved_seed(seed)


@replaces("_scaled_dot_product_efficient_attention_backward")
def _efficient_backward(grad: Tensor, *saved: Any, scale: float | None = None) -> Any:
    query, key, value, bias, output, log_sums, seed, _, dropout, wanted, *causal = saved
    attention = _Attention(query, key, value, bias, any(causal), scale, dropout, seed, False)
    of_bias = wanted[3] and bias is not None
    return tuple(attention.backward(grad, output, log_sums[..., : query.size(2)], of_bias))


@replaces("_scaled_dot_product_flash_attention", random=True)
def _flash_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    debug_mask: bool = False,
    *,
    scale: float | None = None,
    generator: Any,
) -> Any:
    attention = _flash(query, key, value, causal, scale, dropout, generator.initial_seed())
    return _with_bookkeeping(attention, debug_mask)


@replaces("_scaled_dot_product_flash_attention_backward")
def _flash_backward(grad: Tensor, *saved: Any, scale: float | None = None) -> Any:
    query, key, value, output, log_sums, *_, dropout, causal, seed, _ = saved
    attention = _flash(query, key, value, causal, scale, dropout, seed)
    return tuple(attention.backward(grad, output, log_sums, False))[:3]


@replaces("_scaled_dot_product_cudnn_attention", random=True)
def _cudnn_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    _wants_log_sums: bool,
    dropout: float = 0.0,
    causal: bool = False,
    debug_mask: bool = False,
    *,
    scale: float | None = None,
    generator: Any,
) -> Any:
    seed = generator.initial_seed()
    attention = _Attention(query, key, value, bias, causal, scale, dropout, seed)
    return _with_bookkeeping(attention, debug_mask)


@replaces("_scaled_dot_product_cudnn_attention_backward")
def _cudnn_backward(grad: Tensor, *saved: Any, scale: float | None = None) -> Any:
    query, key, value, output, log_sums, seed, _, bias, *_, dropout, causal = saved
    attention = _Attention(query, key, value, bias, causal, scale, dropout, seed)
    return tuple(attention.backward(grad, output, log_sums, False))[:3]
