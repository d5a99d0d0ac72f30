"""The target `comfy-aimdo-vbar` for comfy-aimdo 0.2, which serves one device and has no budget."""

import functools

from comfy_aimdo import control

from vramlab import gpu
from vramlab.targets import Setup
from vramlab.targets.adapters.aimdo.offloader import AimdoVbar


@functools.cache
def _start(driver: gpu.Driver) -> None:
    with driver.using(0):
        if not (control.init() and control.init_device(0)):
            raise RuntimeError("comfy-aimdo did not start")
    from comfy_aimdo.model_vbar import ModelVBAR  # it binds to the library, which has to be started

    ModelVBAR.set_watermark = lambda _self, _size_bytes: None


class Vbar(AimdoVbar):
    ignores = ("pinned", "budget_bytes")

    def __init__(self, setup: Setup) -> None:
        self._driver = gpu.load(setup.vendor)
        _start(self._driver)
