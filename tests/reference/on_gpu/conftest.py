"""Run by ../test_on_virtual_gpus.py, on two cards of 128 MiB."""

import ctypes
import itertools
import threading
from contextlib import contextmanager

import pytest

from vramlab import Allocator, gpu
from vramlab.sizes import MiB
from vramlab.virtual.control import Control

CALLBACKS = []  # the driver may call one at any later time


class Card:
    """Device 0, reached without the reference."""

    def __init__(self):
        self.driver = gpu.load()
        self.driver.set_device(0)
        self.control = Control()
        self.streams = []
        self._ballast = []

    def stream(self):
        self.streams.append(self.driver.create_stream())
        return self.streams[-1]

    def leave_free(self, size_bytes):
        surplus_bytes = self.driver.memory_info(0).free_bytes - size_bytes
        self._ballast.append(self.driver.allocate(surplus_bytes // (2 * MiB) * 2 * MiB))

    def drop_ballast(self):
        while self._ballast:
            self.driver.free(self._ballast.pop())

    def read(self, address, size_bytes, stream=0):
        result = ctypes.create_string_buffer(size_bytes)
        self.driver.copy(ctypes.addressof(result), address, size_bytes, stream)
        self.driver.synchronize_stream(stream)
        return result.raw

    @contextmanager
    def stalled(self, stream):
        gate = threading.Event()
        CALLBACKS.append(gpu.abi.HostFunction(lambda _: gate.wait(10)))
        self.driver.calls.check("call_on_stream", stream, CALLBACKS[-1], None)
        try:
            yield
        finally:
            gate.set()
            self.driver.synchronize_stream(stream)

    def holdings(self):
        fields = vars(self.control.ledger()).items()
        return {name: value for name, value in fields if not name.startswith(("peak", "contexts"))}

    def injected_failures(self, *, persistent):
        """Arm the first driver call to fail, then the second, until a pass meets no failure."""
        for nth in itertools.count(1):
            fired = []

            @contextmanager
            def armed(nth=nth, fired=fired):
                self.control.inject("any", nth, persistent=persistent)
                try:
                    yield
                except (MemoryError, gpu.DriverError):
                    assert self.control.injected_count()
                finally:
                    fired.append(self.control.injected_count())
                    self.control.clear_injection()

            yield armed
            if not any(fired):
                assert nth > 1
                return


@pytest.fixture
def open_card():
    return Card()


@pytest.fixture
def card(open_card):
    card = open_card
    before = card.holdings()
    card.control.reset_peaks()
    yield card
    card.control.clear_injection()
    card.drop_ballast()
    for stream in card.streams:
        card.driver.destroy_stream(stream)
    assert card.control.take_findings() == []
    assert card.holdings() == before


@pytest.fixture(params=[True, False], ids=["mapped", "segments"])
def allocator(request, card):
    with Allocator(mapping=request.param) as allocator:
        assert allocator.heap(0).backing.maps_pages == request.param
        card.control.reset_peaks()
        yield allocator
