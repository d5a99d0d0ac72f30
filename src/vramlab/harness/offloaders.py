"""An offloader's steps, in a process that has to give everything back after each case."""

from collections.abc import Callable
from typing import Any

from vramlab.harness.lab import Conditions, Lab
from vramlab.sizes import MiB
from vramlab.steps.offloaders import Model, OffloaderSteps


class OffloaderLab(Lab, OffloaderSteps):
    def __init__(self, open_target: Callable[[], Any], conditions: Conditions) -> None:
        super().__init__(open_target, conditions)
        self._loaded: list[Model] = []

    def unit_bytes(self, at_least_bytes: int = 0) -> int:
        """A size for weights, large enough that the target's rounding does not blur a budget."""
        return max(at_least_bytes, getattr(self.target, "granularity_bytes", 2 * MiB))

    def unload(self, model: Model) -> None:
        if model in self._loaded:
            self._loaded.remove(model)
        super().unload(model)

    def _load(self, model: Model) -> Any:
        loaded = super()._load(model)
        self._loaded.append(model)
        return loaded

    def _return_holdings(self) -> None:
        for device, tape in self._tapes.items():
            with self.driver.using(device):
                self.driver.free(tape)
        while self._loaded:
            self.unload(self._loaded[-1])
