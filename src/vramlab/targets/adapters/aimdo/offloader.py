"""comfy-aimdo's paged weights, driven as its README says that an application should.

It decides what is resident, and the application does the copying: here from pageable memory, and
with `async_copies` still queued when comfy-aimdo is called next.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

from vramlab import gpu
from vramlab.sizes import MiB, round_up
from vramlab.targets.adapters.aimdo.books import Hooks
from vramlab.targets.protocols import Setup

_PAGE_BYTES = 32 * MiB

# Once for the process: its VBAR module stays bound to the library as first loaded.
_install_hooks = functools.cache(Hooks)


class AimdoVbar:
    ignores = ("pinned",)
    granularity_bytes = _PAGE_BYTES // 4  # so that a budget of a few weights holds a page

    def __init__(self, setup: Setup) -> None:
        self._driver = gpu.load(setup.vendor)
        _install_hooks(setup)

    def load(self, weights: Sequence[bytearray], **options: Any) -> "VbarModel":
        return VbarModel(self._driver, weights, **options)


class VbarModel:
    """The caller's device stays current, and a thread with no context gets device 0."""

    def __init__(self, driver: gpu.Driver, weights: Sequence[bytearray], **options: Any) -> None:
        from comfy_aimdo import model_vbar  # it binds to the library, which has to be started

        self._driver = driver
        self._api, self._weights = model_vbar, list(weights)
        self._device, self._async_copies = options["device"], options["async_copies"]
        self._signatures: dict[int, Any] = {}
        sizes = [len(weight) for weight in weights]
        with driver.using(driver.current_device() or 0):
            self._vbar = model_vbar.ModelVBAR(sum(round_up(n, 512) for n in sizes), self._device)
            self._places = [self._vbar.alloc(size) for size in sizes]
            resident_bytes = max(options["budget_bytes"] - max(sizes), 0)  # the rest is a temporary
            self._vbar.set_watermark(resident_bytes // _PAGE_BYTES * _PAGE_BYTES)

    def run(self, stream: int, visit: Callable[[int, int], None]) -> None:
        with self._driver.using(self._driver.current_device() or 0):
            for layer, place in enumerate(self._places):
                if (signature := self._api.vbar_fault(place)) is None:
                    self._visit_temporary(layer, stream, visit)
                    continue
                try:
                    if not self._api.vbar_signature_compare(signature, self._signatures.get(layer)):
                        self._upload(layer, place[1], stream)
                        self._signatures[layer] = signature
                    visit(layer, place[1])
                finally:
                    self._api.vbar_unpin(place)

    def unload(self) -> None:
        with self._driver.using(self._driver.current_device() or 0):
            self._places.clear()
            self._vbar.__del__()  # as when the last reference goes, which a traceback may delay

    def _visit_temporary(self, layer: int, stream: int, visit: Callable[[int, int], None]) -> None:
        with self._driver.using(self._device):
            address = self._driver.allocate(len(self._weights[layer]))
        try:
            self._upload(layer, address, stream)
            visit(layer, address)
        finally:
            with self._driver.using(self._device):
                self._driver.free(address)

    def _upload(self, layer: int, address: int, stream: int) -> None:
        weight = self._weights[layer]
        source = ctypes.addressof(ctypes.c_char.from_buffer(weight))
        with self._driver.using(self._device):
            self._driver.copy(address, source, len(weight), stream)
            if not self._async_copies:
                self._driver.synchronize_stream(stream)
