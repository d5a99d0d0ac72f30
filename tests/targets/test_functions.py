"""Telling a function that offloads a model from a factory, and reading what it declares."""

import functools

import pytest

from vramlab.errors import UsageError
from vramlab.targets.functions import ModelTarget, takes_a_model


class Factory:
    def __init__(self, setup, slab_bytes=1 << 20): ...


class Swapper:
    def __init__(self, net, gpu, *, pinned): ...


@pytest.mark.parametrize(
    ("function", "is_one"),
    [
        (lambda model, device: None, True),
        (lambda model, device="cuda": None, True),
        (lambda net, gpu, pinned=True: None, True),
        (functools.partial(lambda model, device, swapped: None, swapped=4), True),
        (Swapper, True),
        (lambda module, device="cuda": None, True),
        (lambda net, *, device: None, True),
        (lambda setup: None, False),
        (functools.wraps(lambda setup, library: None)(lambda setup: None), False),
        (lambda setup, device=0: None, False),
        (lambda *arguments: None, False),
        (Factory, False),
        (dict, False),
    ],
)
def test_whatever_takes_one_setup_is_still_a_factory(function, is_one):
    assert takes_a_model(function) is is_one


def test_what_a_function_does_not_name_it_ignores():
    target = ModelTarget(lambda model, device, pinned, blocks=4, **others: None)
    assert target.ignores == ["budget_bytes", "async_copies", "make_optimizer"]


def test_one_word_is_a_declaration_too():
    def offload(model, device): ...

    offload.declines, offload.accepts = "training", {"autocast"}
    target = ModelTarget(offload)
    assert (target.declines, target.accepts, target.offloads) == (["training"], ["autocast"], [])


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("declines", ["two_graphs"], "did you mean 'two-graphs'"),
        ("offloads", "activation", "did you mean 'activations'"),
        ("accepts", True, "unknown word in accepts 'True'"),
    ],
)
def test_a_slip_in_a_declaration_is_named(attribute, value, message):
    def offload(model, device): ...

    setattr(offload, attribute, value)
    with pytest.raises(UsageError, match=message):
        ModelTarget(offload)


def test_a_parameter_that_the_suite_cannot_fill_is_named():
    with pytest.raises(UsageError, match="missing a required argument: 'budget'"):
        ModelTarget(functools.partial(lambda model, device, budget: None))
