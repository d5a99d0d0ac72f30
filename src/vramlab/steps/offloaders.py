"""The steps of a test whose target is an offloader.

They play the model's compute: each layer queues copies of its weight's sampled windows into a tape,
and afterwards the tape is compared with the weights.
"""

import itertools
from collections.abc import Sequence
from ctypes import addressof, c_char
from typing import Any

from vramlab.outcomes import Violation
from vramlab.sizes import MiB
from vramlab.steps.claims import Reading, StepResult, count
from vramlab.steps.common import Steps, Stream, is_a_refusal
from vramlab.steps.declaration import Trait, step
from vramlab.steps.patterns import Window, compare, new_pattern, read

_TAPE_BYTES = 4 * MiB


class Interruption(Exception):
    """Raised inside a layer, as a user's own code might."""


class Model(StepResult):
    def __init__(
        self, weights: list[bytearray], patterns: list[list[Window]], options: dict[str, Any]
    ) -> None:
        self.weights, self.patterns, self.options = weights, patterns, options
        self.loaded: Any = None


class Pass(StepResult):
    def __init__(self, model: Model, stream: Stream) -> None:
        self.model, self.stream, self.peak_bytes = model, stream, 0
        self.refused = self.interrupted = False
        self.layers: list[int] = []
        self.samples: list[tuple[int, int, Window]] = []  # each with its layer and place on tape


class OffloaderSteps(Steps):
    def __init__(self) -> None:
        super().__init__()
        self._tapes: dict[int, int] = {}
        self._tape_offsets = itertools.count(512, 512)

    @step()
    def model(self, sizes_bytes: Sequence[int], **options: Any) -> Model:
        """One weight for each layer, in host memory. `options` are for the target's `load`."""
        weights = [bytearray(size_bytes) for size_bytes in sizes_bytes]
        return Model(weights, list(map(_write_pattern, weights)), options)

    @step()
    def twin(self, model: Model) -> Model:
        """Another model over the very same host memory."""
        return Model(model.weights, model.patterns, model.options)

    @step()
    def revise(self, model: Model) -> Model:
        """Unload a model and wait. The result has other values in the very same host memory."""
        self.unload(model)
        self.synchronize()
        return Model(model.weights, list(map(_write_pattern, model.weights)), model.options)

    @step()
    def load(self, model: Model) -> None:
        """A pass does this by itself, where it has to."""
        if model.loaded is None:
            model.loaded = self._load(model)

    @step(Trait.QUEUES)
    def run(
        self,
        model: Model,
        stream: Stream,
        *,
        may_refuse: bool = False,
        interrupt_at: int | None = None,
        measure: bool = False,
    ) -> Pass:
        result = Pass(model, stream)
        try:
            self._queue_pass(result, interrupt_at, measure)
        except Interruption:
            result.interrupted = True
        except MemoryError:
            if not may_refuse:
                raise
            result.refused = True
        if interrupt_at is not None and not result.interrupted:
            raise Violation("an exception in a layer reaches the caller", "it", "nothing raised")
        return result

    @step(Trait.EXACT, recorded_as="run_through_faults")
    def run_under_injection(self, model: Model, stream: Stream) -> Pass:
        result = Pass(model, stream)
        try:
            self._queue_pass(result, None, False)
        except Exception as error:
            if not (self.control.injected_count() and is_a_refusal(error)):
                raise
            result.refused = True
        return result

    @step(Trait.GIVES_BACK)
    def unload(self, model: Model) -> None:
        loaded, model.loaded = model.loaded, None
        if loaded is not None:
            loaded.unload()

    @step(Trait.OBSERVES)
    def wrong_weights(self, result: Pass) -> Reading:
        """How many times the pass did not find the right layer, or the right bytes."""
        due = result.layers if result.refused or result.interrupted else result.model.weights
        in_order = result.layers == list(range(len(due)))
        problems = [] if in_order else [f"the layers visited were {result.layers}"]
        for layer, slot, (offset, size_bytes, byte) in result.samples:
            found = read(self.driver, slot, size_bytes, result.stream)
            problems += compare(f"layer {layer}", found, offset, byte)
        return count(problems)

    @step()
    def changed_weights(self, model: Model) -> Reading:
        """How many places in the caller's own copy of the weights have lost their pattern."""
        problems = []
        for layer, weight in enumerate(model.weights):
            for offset, size_bytes, byte in model.patterns[layer]:
                found = weight[offset : offset + size_bytes]
                problems += compare(f"layer {layer}", found, offset, byte)
        return count(problems)

    @step()
    def pinned_weights(self, model: Model) -> Reading:
        """How many of the caller's weights the driver has pinned where they are."""
        middles = [addressof(c_char.from_buffer(w, len(w) // 2)) for w in model.weights]
        with self.driver.using(model.options["device"]):
            return Reading(sum(self.driver.is_pinned(address) for address in middles))

    @step()
    def refused(self, result: Pass) -> Reading:
        """1 if the pass met an OOM. For a pass that cannot fit on the card."""
        if not result.refused:
            self._refuse_if_spilling()
        return Reading(int(result.refused))

    @step()
    def peak_used(self, result: Pass) -> Reading:
        """The most device memory that the driver saw in use at any layer of a measured pass."""
        return Reading(result.peak_bytes, "bytes", f"on device {result.stream.device}")

    def _queue_pass(self, result: Pass, interrupt_at: int | None, measure: bool) -> None:
        model, device, raw = result.model, result.stream.device, result.stream.raw

        def visit(layer: int, address: int) -> None:
            result.layers.append(layer)
            with self.driver.using(device):
                for offset, size_bytes, byte in model.patterns[layer]:
                    slot = self._tapes[device] + next(self._tape_offsets) % _TAPE_BYTES
                    self.driver.copy(slot, address + offset, size_bytes, raw)
                    result.samples.append((layer, slot, (offset, size_bytes, byte)))
            if measure:
                result.peak_bytes = max(result.peak_bytes, self.witness.reading_bytes(device))
            if layer == interrupt_at:
                raise Interruption

        self.load(model)
        model.loaded.run(raw, visit)

    def _load(self, model: Model) -> Any:
        return self.target.load(model.weights, **model.options)

    def _prepare_for_work(self, device: int) -> None:
        if device not in self._tapes:  # to which each layer copies samples of its weight
            with self.driver.using(device):
                self._tapes[device] = self.driver.allocate(_TAPE_BYTES)


def _write_pattern(weight: bytearray) -> list[Window]:
    pattern = new_pattern(len(weight))
    for offset, size_bytes, byte in pattern:
        weight[offset : offset + size_bytes] = bytes([byte]) * size_bytes
    return pattern
