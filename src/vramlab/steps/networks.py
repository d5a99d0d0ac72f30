"""The generated models: residual blocks of frozen weights, each with a trainable adapter.

A shape is one thing that real models have and the plain one lacks. targets/functions.py
lists them.
"""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

Probe = Callable[[str, int, Any], None]
"""Told "forward" or "backward", the block's number, and its input or its output's gradient."""


class Adapter(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        rank = -(-4096 // width)  # offloaders leave smaller tensors alone
        self.down = nn.Parameter(torch.randn(width, rank) / width**0.5)
        self.up = nn.Parameter(torch.randn(rank, width) / rank**0.5 / 4)

    def forward(self, x: Any) -> Any:
        return x @ self.down @ self.up


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, number: int, width: int, shapes: Collection[str], probe: Probe) -> None:
        super().__init__()
        self.number, self.shapes, self.probe = number, shapes, probe
        is_uneven = "uneven" in shapes
        hidden = width * (2, 1, 3)[number % 3] // 2 if is_uneven else width
        self.first = nn.Linear(width, hidden, bias=not (is_uneven and number % 2))
        self.second = nn.Linear(hidden, width)
        if "other-layers" in shapes:
            self.norm, self.convolution = nn.LayerNorm(width), nn.Conv2d(4, 4, 3, padding=1)
            nn.init.uniform_(self.norm.weight, 0.5, 1.5)
        if "statistics" in shapes:
            self.batch_norm = nn.BatchNorm1d(width, momentum=0.5)
        if "buffers" in shapes:
            self.register_buffer("shift", torch.randn(width) / 4)
            self.register_buffer("gain", torch.rand(width) + 0.5, persistent=False)
        self.requires_grad_("trained-weights" in shapes and number > 0)
        self.adapter = Adapter(width)

    def forward(self, x: Any, *, extras: Any = None) -> Any:
        self.probe("forward", self.number, x)
        hidden = activation(self.first(self.prepared(x)), self.shapes, self.training)
        if "borrowed-weight" in self.shapes:  # as nn.MultiheadAttention does
            change = functional.linear(hidden, self.second.weight, self.second.bias)
        else:
            change = self.second(hidden)
        y = x + change + self.adapter(x)
        if y.requires_grad:
            y.register_hook(functools.partial(self.probe, "backward", self.number))
        return y if extras is None else (y * extras["scale"], None)

    def prepared(self, x: Any) -> Any:
        if "other-layers" in self.shapes:
            x = self.convolution(self.norm(x).view(len(x), 4, 4, -1)).flatten(1)
        if "statistics" in self.shapes:
            # Without the tanh, a bias before the norm would get only rounding as its gradient.
            x = self.batch_norm(x.tanh())
        return x * self.gain + self.shift if "buffers" in self.shapes else x


def activation(hidden: Any, shapes: Collection[str], is_training: bool) -> Any:
    """Where a shape decides what autograd saves."""
    if "saved-slices" in shapes:
        left, right = hidden.chunk(2, dim=1)
        top, bottom = torch.cat([left * right, right.sin()], dim=1).chunk(2)
        hidden = torch.cat([top.sin(), bottom.sin() * top])
    if "saved-transposes" in shapes:  # the same bytes, saved in three layouts
        hidden = hidden.t().sin().t() + hidden.cos() + hidden.view(-1).sin().view_as(hidden)
    if "saved-broadcasts" in shapes:
        hidden = hidden * hidden.cos()[-1].expand_as(hidden)
    if "attention" in shapes:
        heads = hidden.view(1, len(hidden), -1, 8).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads)
        hidden = mixed.transpose(1, 2).reshape_as(hidden)
    if "unused-branch" in shapes:  # saved, and never asked for
        hidden.cos().sin()
    if "dropout" in shapes:
        hidden = functional.dropout(hidden, 0.25, is_training)
    return (hidden + 1).mul_(0.5).tanh_() if "in-place" in shapes else hidden.tanh()


class FusedLoss(torch.autograd.Function):  # type: ignore[misc]
    """As fused cross-entropy kernels do, it makes its gradient early and returns that tensor."""

    @staticmethod
    def forward(context: Any, output: Any) -> Any:
        context.save_for_backward(2 * output / output.numel())
        return output.square().mean()

    @staticmethod
    def backward(context: Any, _gradient: Any) -> Any:
        return context.saved_tensors[0]


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self, blocks: int, width: int, shapes: Collection[str], probe: Probe) -> None:
        super().__init__()
        self.shapes = shapes
        made = [Block(number, width, shapes, probe) for number in range(blocks)]
        early = blocks - 2 if "two-lists" in shapes else blocks
        if "bare" not in shapes:
            self.stem = nn.Linear(width, width).requires_grad_(False)
        self.blocks = nn.ModuleList(made[:early])
        if "two-lists" in shapes:
            self.late_blocks = nn.ModuleList(made[early:])
        if "bare" not in shapes:
            self.head = nn.Linear(width, width).requires_grad_(False)
        if "other-layers" in shapes:
            self.positions = nn.Embedding(64, width).requires_grad_(False)
        if "root-parameter" in shapes:
            self.scale = nn.Parameter(torch.rand(width) + 0.5, requires_grad=False)
        if "buffers" in shapes:
            self.register_buffer("offset", torch.randn(width), persistent=False)
        if "bfloat16" in shapes:
            self.bfloat16()
        arrange_weights(self, made)

    def forward(self, x: Any, *, order: Sequence[int], checkpointing: str) -> Any:
        return self.decode(x, order=order, checkpointing=checkpointing)

    def decode(self, x: Any, *, order: Sequence[int], checkpointing: str) -> Any:
        """Autoencoders and `generate` are entered by such a method, and not by `forward`."""
        with torch.autocast("cuda", torch.bfloat16, enabled="autocast" in self.shapes):
            if "bare" not in self.shapes:
                x = self.stem(x)
            if "other-layers" in self.shapes:
                x = x + self.positions(torch.arange(len(x), device=x.device) % 64)
            if "root-parameter" in self.shapes:
                x = x * self.scale
            if "buffers" in self.shapes:
                x = x + self.offset
            if checkpointing == "checkpointed-whole":
                x = checkpoint(self.through_blocks, x, order, checkpointing, use_reentrant=False)
            else:
                x = self.through_blocks(x, order, checkpointing)
            return x if "bare" in self.shapes else self.head(x)

    def through_blocks(self, x: Any, order: Sequence[int], checkpointing: str) -> Any:
        blocks = [*self.blocks, *getattr(self, "late_blocks", ())]
        is_structured = "structured-calls" in self.shapes
        extras = {"extras": {"scale": x.new_full((1,), 0.875)}} if is_structured else {}
        for number in order:
            call = functools.partial(blocks[number], **extras)
            if checkpointing in ("checkpointed-blocks", "reentrant"):
                x = checkpoint(call, x, use_reentrant=checkpointing == "reentrant")
            else:
                x = call(x)
            x = x[0] if is_structured else x
        return x


def arrange_weights(network: Any, blocks: Sequence[Any]) -> None:
    """Where a shape decides how weights lie in memory."""
    for block in blocks if "flat-weights" in network.shapes else ():
        weights = [block.first.weight, block.second.weight]
        flat = torch.cat([weight.detach().flatten() for weight in weights])
        for weight, part in zip(weights, flat.chunk(2)):
            weight.data = part.view_as(weight)
    for block in blocks if "strided-weights" in network.shapes else ():
        block.first.weight.data = block.first.weight.data.t().contiguous().t()
    if "tied" in network.shapes:  # three apart, so that they fit in an uneven model too
        blocks[-1].first.weight = blocks[-4].first.weight
        if "bare" not in network.shapes:
            network.head.weight = network.stem.weight


def order_of_pass(number: int, blocks: int, shapes: Collection[str], seed: int) -> list[int]:
    """The blocks that a pass calls. The first pass is number 1."""
    order, chosen = list(range(blocks)), 1 + seed % (blocks - 3)
    if "reordered" in shapes:
        order = order[chosen + 1 :] + order[chosen::-1]
    if "repeated" in shapes:
        order += [chosen, chosen]
    if "skipped-at-first" in shapes and number == 1:
        order.remove(chosen)
    if "skipped-later" in shapes and number % 2 == 0:
        order.remove(chosen + 1)
    return order


def loss_of(output: Any, shapes: Collection[str]) -> Any:
    return FusedLoss.apply(output) if "fused-loss" in shapes else output.float().square().mean()
