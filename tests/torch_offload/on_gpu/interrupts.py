"""Ctrl-C before any instruction of the reference's PyTorch layer."""

import copy
import gc

import pytest
import torch
from interrupting import sweep
from lifecycle import holdings
from torch import nn

import vramlab

LAYER_BYTES = 128 * 128 * 4


class Raw(nn.Linear):
    """It takes its weight's address, as a Triton kernel does, which holds the weight."""

    def forward(self, x):
        self.weight.data_ptr()
        return super().forward(x)


@pytest.fixture
def original():
    layers = (kind(128, 128, bias=False) for kind in (nn.Linear, Raw, nn.Linear))
    return nn.Sequential(*layers).requires_grad_(False)


def offload(model):
    return vramlab.offload(model, budget=LAYER_BYTES)  # so that one lost hold stops the next step


def gradient(model):
    x = start = torch.ones(2, 128, device="cuda", requires_grad=True)
    for layer in model:  # round the top module, as `generate` goes
        x = layer(x)
    return torch.autograd.grad(x.square().sum(), start)[0].cpu()


def test_a_step_can_follow_an_interrupted_one(original):
    expected = gradient(copy.deepcopy(original).cuda())

    def trial(run):
        # Or backward would run in a thread that gets no signals.
        with torch.autograd.set_multithreading_enabled(False):
            run(lambda: gradient(original))
        assert torch.is_grad_enabled()
        assert original[0].weight.data_ptr() == original.state_dict()["0.weight"].data_ptr()
        assert torch.equal(gradient(original), expected)

    with offload(original):
        sweep(trial, 150)


def test_offloading_and_removing_are_all_or_nothing(original, control):
    before, expected = holdings(control), copy.deepcopy(original.state_dict())

    def use():
        with offload(original):
            pass

    def trial(run):
        run(use)
        assert {type(p) for p in original.parameters()} == {nn.Parameter}
        assert not any(module._forward_pre_hooks for module in original.modules())
        torch.testing.assert_close(original.state_dict(), expected, rtol=0, atol=0)
        assert holdings(control) == before

    sweep(trial, 100)


def test_a_dropped_model_still_returns_its_memory(original, control):
    before = holdings(control)

    def trial(run):
        models = [copy.deepcopy(original)]
        offload(models[0])
        run(lambda: (models.clear(), gc.collect()))
        assert holdings(control) == before

    sweep(trial, 30)


def test_a_tensor_that_is_made_or_dropped_loses_neither_the_interrupt_nor_its_block():
    def trial(run):
        run(lambda: allocator.empty(256, streams=()))
        assert allocator.stats().allocated_bytes == 0

    with vramlab.Allocator() as allocator:
        sweep(trial, 10_000)
