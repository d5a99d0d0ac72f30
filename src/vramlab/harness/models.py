"""The steps on generated models, in a process that has to give everything back after each case."""

from collections.abc import Iterable
from typing import Any

from vramlab.harness.offloaders import OffloadingLab
from vramlab.outcomes import Unsupported
from vramlab.steps.models import ModelSteps
from vramlab.targets.functions import EXTRA_SHAPES

_NOTHING_LEFT = (
    "the model took as much of the device as a resident one; "
    "a target that leaves small tensors there declares granularity_bytes"
)


class ModelLab(OffloadingLab, ModelSteps):
    _never_pins = "leave `pinned` out of its parameters"

    def offers(self, feature: str) -> bool:
        return feature == "trim" or super().offers(feature)  # PyTorch's caches can be emptied

    def welcome(self, words: Iterable[str]) -> list[str]:
        """Those of these shapes, habits and conditions that the target is to be held to."""
        return [
            word
            for word in words
            if word not in self.target.declines
            and (word not in EXTRA_SHAPES or word in self.target.accepts)
        ]

    def require_welcome(self, *words: str) -> None:
        for word in words:
            if not self.welcome([word]):
                how = "does not declare that it accepts" if word in EXTRA_SHAPES else "declines"
                raise Unsupported(f"the target {how} {word}")

    def offloads(self, trainee: Any) -> list[str]:
        return list(self.target.offloads or trainee.offloads)

    def finish(self) -> None:
        super().finish()
        chances = [
            has_spared
            for trainee in self._trainees
            for what, has_spared in trainee.has_spared.items()
            if what in self.offloads(trainee)
        ]
        if chances and not any(chances):
            self.doubt = self.doubt or _NOTHING_LEFT

    def _before_offloading(self, trainee: Any) -> None:
        size_bytes = trainee.frozen_bytes + trainee.trained_bytes
        self.require_no_overfill(trainee.stream.device.index, size_bytes)
        self.require_pin_room(2 * size_bytes)  # PyTorch rounds each copy up to a power of two

    def _return_holdings(self) -> None:
        while self._trainees:
            self._trainees.pop().undo()
