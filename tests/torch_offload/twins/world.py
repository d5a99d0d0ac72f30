"""One trainer's world: a tiny model, and whatever the trainer has kept of it."""

import random

import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import is_traceable_wrapper_subclass, return_and_correct_aliasing
from torch.utils.checkpoint import checkpoint

import vramlab

WIDTH = 16
MATRIX_BYTES = WIDTH * WIDTH * 4
MOST_HELD = 6
HOST, GPU = torch.device("cpu"), torch.device("cuda:0")
aten = torch.ops.aten
device_of = torch._C.TensorBase.device.__get__  # a state dict's weights say "cpu" in Python


class Scaled(torch.Tensor):
    """A quantised weight at its simplest: bytes, and a scale for each row."""

    def __new__(cls, codes, scale):
        return cls._make_wrapper_subclass(cls, codes.shape, dtype=scale.dtype, device=codes.device)

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return Scaled(inner["codes"], inner["scale"])

    @classmethod
    def __torch_function__(cls, function, _types, args=(), kwargs=None):
        if function is functional.linear:
            x, weight, bias = args
            return functional.linear(x, weight.codes.to(x.dtype)) * weight.scale.t() + bias
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, op, _types, args, kwargs):
        first = args[0]
        if op is aten.copy_.default:
            first.codes.copy_(args[1].codes)
            first.scale.copy_(args[1].scale)
            return first
        assert op in (aten.detach.default, aten.clone.default, aten._to_copy.default), op
        untyped = {name: value for name, value in kwargs.items() if name != "dtype"}
        result = Scaled(op(first.codes, **untyped), op(first.scale, **kwargs))
        return return_and_correct_aliasing(op, args, kwargs, result)


def scaled(model):
    weight = model.quantised.weight.detach()
    scale = weight.abs().amax(1, keepdim=True) / 127
    model.quantised.weight = nn.Parameter(Scaled((weight / scale).to(torch.int8), scale), False)


def quanto(model):
    from optimum.quanto import freeze, qint8, quantize

    quantize(model, weights=qint8, include=["quantised"])
    freeze(model)


def torchao(model):
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(model, Int8WeightOnlyConfig(), lambda _, name: name == "quantised")


QUANTISERS = {each.__name__: each for each in (scaled, quanto, torchao)}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=not n % 2) for n in range(4))
        self.statistics = nn.Buffer(torch.rand(2, WIDTH) + 0.5)
        self.quantised = None

    def forward(self, x, reentrant=None):
        for layer in self.layers:
            x = layer(x) if reentrant is None else checkpoint(layer, x, use_reentrant=reentrant)
        if not torch.is_autocast_enabled():
            x = functional.batch_norm(x, *self.statistics, training=self.training)
        return (x if self.quantised is None else self.quantised(x)).tanh()


class World:
    def __init__(self, seed, quantisers, *, offloads):
        draw = random.Random(seed)
        torch.manual_seed(seed)
        self.offloads, self.handle, self.home = offloads, None, None
        self.model = model = Network()
        self.is_quantised = draw.random() < 0.3
        if self.is_quantised:
            model.quantised = nn.Linear(WIDTH, WIDTH)
        model.requires_grad_(False).layers[0].requires_grad_(draw.random() < 0.7)
        if self.is_quantised:
            QUANTISERS[draw.choice(quantisers)](model)
        if draw.random() < 0.2:
            model.layers[3].weight = model.layers[1].weight
        if draw.random() < 0.2:
            model.layers[2].weight.data = model.layers[2].weight.data.t()
        if draw.random() < 0.3:
            model.to(GPU)
        self.held, self.states, self.seen = [], [], []
        self.optimizer = self.loss = None

    @property
    def device(self):
        return device_of(self.model.statistics)

    @property
    def dtype(self):
        return self.model.statistics.dtype

    def prepare_to_move(self):
        if self.is_quantised:
            self.loss = None  # PyTorch refuses to move such a weight while a graph holds it

    def place(self, draw):
        self.prepare_to_move()
        self.home, spare_matrices = self.device, draw.choice([3, 4, 6, 40])
        options = {"async_copies": draw.random() < 0.7, "blocks": draw.choice([None, []])}
        if not self.offloads:
            self.model.to(GPU)
            return
        trainable = [p for p in self.parameters() if p.requires_grad]
        budget_bytes = sum(max(p.nbytes, 512) for p in trainable) + spare_matrices * MATRIX_BYTES
        self.handle = vramlab.offload(self.model, GPU, budget_bytes, **options)

    def remove(self):
        self.prepare_to_move()
        if self.offloads:
            self.handle.remove()
        elif self.device != HOST:
            self.model.to(self.home)
        self.handle = self.home = None

    def parameters(self):
        return [p for p in self.model.parameters() if not is_traceable_wrapper_subclass(p)]

    def weight(self, draw):
        return draw.choice([p for p in self.parameters() if p.shape == (WIDTH, WIDTH)])

    def tensor(self, draw):
        """A parameter, the buffer, or something that the trainer holds."""
        pool = self.held if self.held and draw.random() < 0.6 else self.parameters()
        return self.model.statistics if draw.random() < 0.05 else draw.choice(pool)

    def hold(self, tensor):
        self.held = [*self.held[1 - MOST_HELD :], tensor]

    def values(self, draw, like=None, shape=(3, WIDTH), device=None):
        generator = torch.Generator().manual_seed(draw.getrandbits(32))
        values = torch.randn(shape if like is None else like.shape, generator=generator) / 4
        if like is None:
            return values.to(device or self.device, self.dtype)
        return values.to(device or device_of(like), like.dtype)

    def everything(self):
        named = list(self.model.named_parameters())
        facts = [(name, p.requires_grad, p.device, p.stride()) for name, p in named]
        tensors = [(p, p.grad) for _, p in named]
        return [facts, tensors, list(self.model.buffers()), self.held, self.states, self.seen]
