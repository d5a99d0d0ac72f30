"""The steps of a test whose target offloads a PyTorch model.

Every process declares these, so what needs torch is imported where it is used.
"""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

from vramlab.outcomes import Violation
from vramlab.steps.claims import Reading, StepResult, count
from vramlab.steps.common import Steps, Stream
from vramlab.steps.declaration import Trait, step
from vramlab.steps.offloaders import Interruption


class Graph(StepResult):
    """A forward pass, and what it saved for backward."""

    def __init__(self, trainee: Any, number: int) -> None:
        self.trainee, self.number = trainee, number
        self.readings: list[tuple[int, str]] = []  # bytes in use, and where
        self.tensors: list[tuple[Any, str, int]] = []  # a weak reference to each block's input


class ModelSteps(Steps):
    def __init__(self) -> None:
        super().__init__()
        self._trainees: list[Any] = []

    @step()
    def offload(
        self,
        stream: Stream,
        *,
        shapes: Sequence[str] = (),
        blocks: int = 8,
        width: int = 64,
        rows: int = 16,
        seed: int = 0,
        budget_percent: int = 75,
        pinned: bool = True,
        async_copies: bool = True,
        compared: bool = True,
        resident: bool = False,
    ) -> Any:
        """A new model, given to the target or, if `resident`, simply moved to the device.

        Its budget holds all that trains, and this share of the frozen weights.
        """
        from vramlab.steps.trainee import Trainee
        from vramlab.targets.adapters.pytorch.allocator import torch_stream

        on_device = torch_stream(stream.raw, stream.device)
        trainee = Trainee(on_device, list(shapes), blocks, width, rows, seed)
        trainee.is_compared = compared
        self._trainees.append(trainee)
        self._before_offloading(trainee)
        trainee.hand_over(
            type(trainee.model).to if resident else self.target.offload,
            budget_bytes=trainee.trained_bytes + trainee.frozen_bytes * budget_percent // 100,
            pinned=pinned,
            async_copies=async_copies,
        )
        return trainee

    @step(Trait.GIVES_BACK)
    def discard(self, trainee: Any) -> None:
        """Wait, as one does who deletes a model, and then have the target undo its work."""
        trainee.undo()

    @step(Trait.QUEUES)
    def forward(
        self,
        trainee: Any,
        *,
        trains: bool = True,
        checkpointing: str = "no-checkpointing",
        measure: bool = False,
    ) -> Graph:
        from vramlab.steps.trainee import probing

        trainee.passes += 1
        graph = Graph(trainee, trainee.passes)
        with probing(trainee, functools.partial(self._note_use, graph, measure)):
            trainee.do("forward", graph.number, trains, checkpointing)
        self._note_peak(graph, measure, "at the end of forward")
        return graph

    @step(Trait.QUEUES)
    def backward(
        self, graph: Graph, *, retain: bool = False, read: bool = False, measure: bool = False
    ) -> None:
        """To `read` the gradients, for comparing them, it waits for the device."""
        from vramlab.steps.trainee import probing

        with probing(graph.trainee, functools.partial(self._note_use, graph, measure)):
            graph.trainee.do("backward", graph.number, retain, read)
        self._note_peak(graph, measure, "at the end of backward")

    @step(Trait.GIVES_BACK)
    def abandon(self, graph: Graph) -> None:
        graph.trainee.do("abandon", graph.number)

    @step(Trait.QUEUES)
    def update(self, trainee: Any) -> None:
        trainee.do("update", True)

    @step(Trait.QUEUES)
    def interrupted_forward(
        self,
        trainee: Any,
        at_block: int,
        *,
        trains: bool = True,
        checkpointing: str = "no-checkpointing",
    ) -> None:
        from vramlab.steps.trainee import probing

        def interrupt(_phase: str, block: int, _tensor: Any) -> None:
            if block == at_block:
                raise Interruption

        trainee.passes += 1
        try:
            with probing(trainee, interrupt):
                trainee.do("forward", trainee.passes, trains, checkpointing)
        except Interruption:
            return
        raise Violation("an exception in a block reaches the caller", "it", "nothing raised")

    @step(Trait.QUEUES)
    def backward_out_of_memory(self, graph: Graph, at_block: int, *, early: bool = False) -> None:
        """Then, as a trainer does before it retries, drop the graph and the gradients so far."""
        from vramlab.steps.torch_memory import is_out_of_memory, outlast_backward, shortage
        from vramlab.steps.trainee import probing

        trainee, device = graph.trainee, graph.trainee.stream.device
        try:
            with shortage(device, at_block, early) as probe, probing(trainee, probe):
                trainee.do("backward", graph.number, False, False)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        else:
            raise Violation("an OOM in backward reaches the caller", "it", "nothing raised")
        outlast_backward(device)
        trainee.do("abandon", graph.number)
        trainee.do("update", False)

    # Readings

    @step()
    def wrong_values(self, trainee: Any) -> Reading:
        """Discard every model. How many of this one's values differ from a resident twin's."""
        for each in reversed(self._trainees):
            each.undo()
        return count(trainee.differences())

    @step(Trait.USES_DEVICE | Trait.AMOUNT | Trait.BASELINE)
    def in_use(self, device: int) -> Reading:
        """All that the driver has given out, less PyTorch's idle cache."""
        self.synchronize()
        return Reading(self._in_use_bytes(device), "bytes", f"on device {device}")

    @step(Trait.OBSERVES)
    def most_in_use(self, graph: Graph) -> Reading:
        """The same at its highest, from `most_in_tensors` to the end of the measured passes."""
        used_bytes, place = max(graph.readings)
        return Reading(used_bytes, "bytes", place)

    @step(Trait.AMOUNT)
    def kept_activations(self, graph: Graph) -> Reading:
        """How many of the blocks' inputs and gradients, in measured passes, still have memory."""
        storages = [(storage(), phase, block) for storage, phase, block in graph.tensors]
        return count(
            [
                f"what block {block} was given in {phase} is still on the device"
                for storage, phase, block in storages
                if storage is not None and storage.nbytes() and block > 0
            ]
        )

    @step(Trait.USES_DEVICE | Trait.AMOUNT | Trait.BASELINE)
    def in_tensors(self, device: int) -> Reading:
        from vramlab.steps.torch_memory import allocated_bytes

        return Reading(allocated_bytes(device), "bytes", f"in tensors on device {device}")

    @step(Trait.USES_DEVICE | Trait.AMOUNT | Trait.BASELINE)
    def most_in_tensors(self, device: int) -> Reading:
        """Since this was last read."""
        from vramlab.steps.torch_memory import take_peak_bytes

        return Reading(take_peak_bytes(device), "bytes", f"in tensors on device {device}")

    def _empty_caches(self) -> None:
        from vramlab.steps.torch_memory import empty_torch_caches

        empty_torch_caches()

    def _in_use_bytes(self, device: int) -> int:
        from vramlab.steps.torch_memory import idle_cache_bytes

        return self.witness.reading_bytes(device) - idle_cache_bytes(device)

    def _note_use(self, graph: Graph, measure: bool, phase: str, block: int, tensor: Any) -> None:
        if measure:
            graph.tensors.append((weakref.ref(tensor.untyped_storage()), phase, block))
        self._note_peak(graph, measure, f"at block {block}, {phase}")

    def _note_peak(self, graph: Graph, measure: bool, place: str) -> None:
        from vramlab.steps.torch_memory import allocated_bytes, take_peak_bytes

        if measure:
            device = graph.trainee.stream.device.index
            gone_bytes = take_peak_bytes(device) - allocated_bytes(device)
            graph.readings.append((self._in_use_bytes(device) + gone_bytes, place))

    def _before_offloading(self, trainee: Any) -> None:
        """Where the suite refuses a model that the machine has no room for."""
