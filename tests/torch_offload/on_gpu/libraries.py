"""Weights that optimum-quanto or torchao has quantised, and saving with safetensors."""

import io

import pytest
import torch
from models import assert_same
from optimum import quanto
from safetensors import torch as safetensors
from torch import nn
from torchao import quantization as torchao

import vramlab

WIDTH, DEPTH = 256, 16
BUDGET_BYTES = 8 * WIDTH * WIDTH  # the trainable layer, and a fifth of the rest


def by_quanto(kind):
    def quantise(model):
        quanto.quantize(model, weights=kind, exclude=["0"])
        quanto.freeze(model)

    return quantise


def by_torchao(config):
    return lambda model: torchao.quantize_(model, config, lambda _, name: name not in ("", "0"))


def build(quantise=None):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(DEPTH))).requires_grad_(False)
    if quantise:
        quantise(model)
    model.requires_grad_(False)[0].requires_grad_(True)
    return model


@pytest.mark.parametrize(
    "quantise",
    [
        by_quanto(quanto.qint8),
        by_quanto(quanto.qfloat8),
        by_torchao(torchao.Int8WeightOnlyConfig()),
        by_torchao(torchao.Float8WeightOnlyConfig()),
        by_torchao(torchao.IntxWeightOnlyConfig()),
    ],
)
def test_quantised_weights_are_streamed_through_saving_loading_and_moving(quantise):
    def observe(model, check):
        seen, x = [], torch.ones(2, WIDTH)
        for change in (lambda: None, lambda: model.load_state_dict(saved(model)), model.cpu):
            change()
            before_bytes = torch.cuda.memory_allocated()
            start = x.cuda().requires_grad_()
            result = model.cuda().requires_grad_(False)(start)
            result.sum().backward()
            check(torch.cuda.memory_allocated() - before_bytes)
            seen += [result.detach().cpu(), start.grad.cpu()]
            model[0].requires_grad_(True)
        return [*seen, model.cpu()(x)]

    def saved(model):
        torch.save(model.state_dict(), file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()))

    def check(grown_bytes):
        stats = handle.stats()
        assert stats.resident_bytes + stats.streamed_bytes >= (DEPTH - 1) * WIDTH * WIDTH
        assert stats.streamed_bytes > 0
        assert grown_bytes < BUDGET_BYTES

    expected, model = observe(build(quantise).cuda(), lambda _: None), build(quantise)
    with vramlab.offload(model, budget=BUDGET_BYTES) as handle:
        assert_same(observe(model, check), expected)


@pytest.mark.parametrize("quantise", [None, by_quanto(quanto.qint8)])
@pytest.mark.parametrize("keep_vars", [False, True])
def test_safetensors_saves_what_it_would_of_a_resident_model(quantise, keep_vars):
    model, expected = build(quantise), build(quantise).state_dict()
    with vramlab.offload(model, budget=2 * BUDGET_BYTES):
        before_bytes = torch.cuda.memory_allocated()
        file = safetensors.save(model.state_dict(keep_vars=keep_vars))
        assert torch.cuda.memory_allocated() == before_bytes
    assert_same(safetensors.load(file), dict(expected))
