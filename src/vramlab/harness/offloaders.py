"""An offloader's steps, in a process that has to give everything back after each case."""

import functools
from collections.abc import Callable
from typing import Any

from vramlab.gpu import host_memory
from vramlab.harness import side_streams
from vramlab.harness.lab import Conditions, Lab
from vramlab.outcomes import NotRun, Unsupported
from vramlab.sizes import MiB, format_size
from vramlab.steps.common import Stream
from vramlab.steps.offloaders import Model, OffloaderSteps

_COPIES_OF_A_WEIGHT = 3  # the caller's, a pinned one, and a virtual GPU's


class OffloadingLab(Lab):
    """What the two protocols for offloaders share."""

    _never_pins = 'declare ignores=("pinned",)'

    def require_heeded(self, argument: str) -> None:
        """A case about an argument shows nothing if the target ignores it."""
        if argument in getattr(self.target, "ignores", ()):
            raise Unsupported(f"the target declares that it ignores {argument}")

    def require_pinning_seen(self) -> None:
        if self.conditions.exact and not self.control.ledger().peak_pinned_bytes:
            raise NotRun(f"the target pinned nothing; if it never does, {self._never_pins}")

    def require_pin_room(self, wanted_bytes: int) -> None:
        if wanted_bytes and wanted_bytes > self.pin_room_bytes():
            room = format_size(max(0, self.pin_room_bytes()))
            raise NotRun(f"may pin {format_size(wanted_bytes)}, and the pin budget has {room} left")

    def gate(self, stream: Stream) -> None:
        """The target's own streams are out of sight, so the suite's stand for them."""
        super().gate(stream)
        if self._race_gates:
            for number in range(2):
                raw = side_streams.get(self.driver, stream.device, number)
                self._race_gates.note_overtaking(Stream(stream.device, raw))


class OffloaderLab(OffloadingLab, OffloaderSteps):
    def __init__(self, open_target: Callable[[], Any], conditions: Conditions) -> None:
        super().__init__(open_target, conditions)
        self._loaded: list[Model] = []

    def unit_bytes(self, at_least_bytes: int = 0) -> int:
        """A size for weights, large enough that the target's rounding does not blur a budget."""
        return max(at_least_bytes, getattr(self.target, "granularity_bytes", 2 * MiB))

    def ways_to_use_a_model(self, stream: Stream) -> list[Callable[[Model], object]]:
        """Each leaves it in another state for its unloading."""
        run = functools.partial(self.run, stream=stream)
        return [run, functools.partial(run, interrupt_at=1), self.load]

    def require_host_room(self, weight_bytes: int) -> None:
        """Half of what is available stays free, since other cases may run beside this one."""
        needed_bytes = 2 * _COPIES_OF_A_WEIGHT * weight_bytes
        if host_memory.available_bytes() < needed_bytes:
            raise NotRun(f"needs {format_size(needed_bytes)} of host memory to be available")

    def pin_room_bytes(self) -> int:
        return super().pin_room_bytes() - sum(map(_pinnable_bytes, self._loaded))

    def unload(self, model: Model) -> None:
        if model in self._loaded:
            self._loaded.remove(model)
        super().unload(model)

    def _load(self, model: Model) -> Any:
        self.require_no_overfill(model.options["device"], _size_bytes(model))
        self.require_pin_room(_pinnable_bytes(model))
        loaded = super()._load(model)
        self._loaded.append(model)
        return loaded

    def _return_holdings(self) -> None:
        for device, tape in self._tapes.items():
            with self.driver.using(device):
                self.driver.free(tape)
        while self._loaded:
            self.unload(self._loaded[-1])


def _size_bytes(model: Model) -> int:
    return sum(map(len, model.weights))


def _pinnable_bytes(model: Model) -> int:
    """A target may pin copies, each rounded up to a power of two as PyTorch's are."""
    return 2 * _size_bytes(model) if model.options.get("pinned") else 0
