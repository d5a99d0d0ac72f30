"""A generated model as a trainer uses it, and its comparison with a resident twin.

Nothing here waits for the device unless it says so, since a wait would hide a race. So results stay
where they are, and the twin goes through the same history only when they are compared.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from vramlab.steps.claims import StepResult
from vramlab.steps.networks import Network, Probe, loss_of, order_of_pass
from vramlab.steps.torch_memory import allocated_bytes, outlast_backward
from vramlab.targets.adapters.pytorch.allocator import computing_on

# With a large epsilon, rounding in a small gradient does not become a whole step.
make_optimizer = functools.partial(torch.optim.AdamW, lr=0.01, eps=0.001)


class Trainee(StepResult):
    def __init__(
        self, stream: Any, shapes: list[str], blocks: int, width: int, rows: int, seed: int
    ) -> None:
        self.recipe = stream, shapes, blocks, width, rows, seed
        self.stream, self.shapes, self.blocks, self.seed = stream, shapes, blocks, seed
        self.probes: list[Probe] = []
        torch.default_generator.manual_seed(seed)
        self.model: Any = Network(blocks, width, shapes, calling(self.probes))
        self.wrapper: Any = self.model  # what is called, if the target returns another module
        self.batch = torch.randn(rows, width).to(stream.device, next(self.model.parameters()).dtype)
        weights = dict(self.model.named_parameters())
        self.trained = {name: weight for name, weight in weights.items() if weight.requires_grad}
        self.trained_bytes = sum(weight.nbytes for weight in self.trained.values())
        self.frozen_bytes = sum(weight.nbytes for weight in weights.values()) - self.trained_bytes
        self.is_compared, self.passes = True, 0
        self.offloads: list[str] = []  # to judge by what the target returned
        self.growths: list[tuple[str, int]] = []  # in bytes, across each step that could offload
        self.has_spared: dict[str, bool] = {}  # whether one of those took less than the twin's
        self.returned: Any = None
        self.clean_ups = contextlib.ExitStack()
        self.hooks: list[Any] = []
        self.optimizer: Any = None
        self.graphs: dict[int, Any] = {}
        self.history: list[Any] = []
        self.values: dict[str, Any] = {}

    def hand_over(self, offload: Callable[..., Any], **options: Any) -> None:
        named = inspect.signature(offload).parameters
        options["make_optimizer"] = make_optimizer
        told = {name: value for name, value in options.items() if name in named}
        with self.noting_growth("weights"):
            result = self.returned = offload(self.model, self.stream.device, **told)
            if inspect.isgenerator(result):
                self.clean_ups.callback(next, result, None)
                result = next(result)
            self.adopt(result)
        # The model itself, beside hooks or an optimizer, says nothing of its weights.
        if self.wrapper is not self.model or not self.offloads:
            self.offloads.append("weights")
        self.stream.wait_stream(torch.cuda.current_stream(self.stream.device))

    def adopt(self, result: Any) -> None:
        if isinstance(result, (tuple, list)):
            for part in result:
                self.adopt(part)
        elif isinstance(result, torch.nn.Module):
            self.wrapper = result
        elif isinstance(result, torch.autograd.graph.saved_tensors_hooks):
            self.hooks.append(result)
            self.offloads.append("activations")
        elif hasattr(result, "zero_grad"):
            self.optimizer = result
            self.offloads.append("optimizer")
        elif isinstance(result, contextlib.AbstractContextManager):
            entered = self.clean_ups.enter_context(result)
            self.adopt(None if entered is result else entered)

    def undo(self) -> None:
        """Wait, let the target clean up, and drop all that could keep the model's memory."""
        if self.model is None:
            return
        try:
            with self.clean_ups:
                torch.cuda.synchronize(self.stream.device)
                for label, value in self.values.items():
                    self.values[label] = None if value is None else value.cpu()
        finally:
            self.model = self.wrapper = self.optimizer = self.returned = self.batch = None
            self.hooks, self.graphs, self.trained = [], {}, {}
            outlast_backward(self.stream.device)

    @contextlib.contextmanager
    def noting_growth(self, what: str) -> Iterator[None]:
        before_bytes = allocated_bytes(self.stream.device)
        yield
        self.growths.append((what, allocated_bytes(self.stream.device) - before_bytes))

    def do(self, action: str, *arguments: Any) -> None:
        """One of the methods below, on the model's stream. The twin will do what succeeded."""
        with computing_on(self.stream):
            getattr(self, action)(*arguments)
        self.history.append((action, *arguments))

    def forward(self, number: int, trains: bool, checkpointing: str) -> None:
        x = self.batch.roll(number, dims=1).requires_grad_(trains)
        order = order_of_pass(number, self.blocks, self.shapes, self.seed)
        torch.cuda.default_generators[self.stream.device.index].manual_seed(number)
        self.wrapper.train(trains)
        enter = self.wrapper.decode if "other-entry" in self.shapes else self.wrapper
        with torch.set_grad_enabled(trains), contextlib.ExitStack() as contexts:
            if trains:
                contexts.enter_context(self.noting_growth("activations"))
            for hooks in self.hooks:
                contexts.enter_context(hooks)
            output = enter(x, order=order, checkpointing=checkpointing)
            if trains:
                self.graphs[number] = x, loss_of(output, self.shapes)
        if self.is_compared:
            self.values[f"the output of pass {number}"] = output.detach().clone()

    def backward(self, number: int, retain: bool, read_gradients: bool) -> None:
        x, loss = self.graphs[number] if retain else self.graphs.pop(number)
        loss.backward(retain_graph=retain)
        if read_gradients:
            torch.cuda.synchronize(self.stream.device)
            for name, tensor in {**self.trained_weights(), "the input": x}.items():
                # A target's own optimizer may take them away. Later outputs show what it did.
                if tensor.grad is not None or "optimizer" not in self.offloads:
                    gradient = None if tensor.grad is None else tensor.grad.to("cpu", copy=True)
                    self.values[f"the gradient of {name} after pass {number}"] = gradient

    def abandon(self, number: int) -> None:
        self.graphs.pop(number, None)

    def update(self, applies: bool) -> None:
        self.optimizer = self.optimizer or make_optimizer(self.trained_weights().values())
        if applies:
            with self.noting_growth("optimizer"):
                self.optimizer.step()
        self.optimizer.zero_grad()

    def trained_weights(self) -> dict[str, Any]:
        """A target may have wrapped their modules, replaced them, or returned a copy of all."""
        named = dict(self.model.named_parameters()) | dict(self.wrapper.named_parameters())
        present = {id(weight) for weight in named.values()}
        for name, weight in self.trained.items():
            if id(weight) not in present and name not in named:
                raise LookupError(f"the model no longer has its trainable parameter {name}")
        return {
            name: weight if id(weight) in present else named[name]
            for name, weight in self.trained.items()
        }

    def differences(self) -> list[str]:
        """For when every model is undone, so that nothing of the target's acts on the twin."""
        with torch.cuda.device(self.stream.device):
            twin = Trainee(*self.recipe)
            twin.hand_over(torch.nn.Module.to)
            for action in self.history:
                twin.do(*action)
            twin.undo()
        for (what, own_bytes), (_, resident_bytes) in zip(self.growths, twin.growths):
            self.has_spared[what] = self.has_spared.get(what, False) or own_bytes < resident_bytes
        tolerance = 0.05 if {"bfloat16", "autocast"}.intersection(self.shapes) else 0.001
        return [
            f"{label} {problem}"
            for label, value in self.values.items()
            if (problem := mismatch(value, twin.values[label], tolerance))
        ]


def calling(probes: list[Probe]) -> Probe:
    """A function, which a copy of the model shares and which does not keep the trainee alive."""

    def probe(phase: str, block: int, tensor: Any) -> None:
        for each in probes:
            each(phase, block, tensor)

    return probe


def mismatch(found: Any, right: Any, tolerance: float) -> str:
    if right is None:  # the block was skipped
        return "should not be there" if found is not None and found.any() else ""
    if found is None or found.shape != right.shape:
        return "is missing" if found is None else f"has the shape {tuple(found.shape)}"
    found, right = found.double(), right.double()
    error = float((found - right).norm() / right.norm().clamp(min=1e-9))
    return "" if error <= tolerance else f"is {error:.1%} off"


@contextlib.contextmanager
def probing(trainee: Trainee, probe: Probe) -> Iterator[None]:
    trainee.probes.append(probe)
    try:
        yield
    finally:
        trainee.probes.remove(probe)
