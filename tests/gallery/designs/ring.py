"""After block swapping in diffusion trainers: a copy stream fills a ring of buffers ahead."""

import ctypes
import dataclasses
import itertools

from .allocator import ALIGNMENT_BYTES, round_up
from .driver import DriverError
from .offloader import Model, Offloader, host_address

MOST_SLOTS = 3
NON_BLOCKING = 1


@dataclasses.dataclass
class Slot:
    address: int
    filled: int | None = None  # events
    read: int | None = None


class RingModel(Model):
    buffer = copy_stream = pinned_copy = None
    slots = ()

    def prepare(self, budget_bytes, pinned, async_copies):
        slot_bytes = round_up(self.largest_bytes(budget_bytes) or 1, ALIGNMENT_BYTES)
        count = max(1, min(MOST_SLOTS, len(self.weights), budget_bytes // slot_bytes))
        self.buffer = self.allocate(count * slot_bytes)
        self.slots = [Slot(self.buffer + index * slot_bytes) for index in range(count)]
        self.is_async = async_copies
        if not (stream := self.gpu.make("cuStreamCreate", NON_BLOCKING)):
            raise DriverError("no stream to copy on")
        self.copy_stream = stream
        self.sources = [host_address(weight) for weight in self.weights]
        if pinned:
            self.copy_to_pinned_memory()

    def copy_to_pinned_memory(self):
        *offsets, total_bytes = itertools.accumulate(map(len, self.weights), initial=0)
        self.pinned_copy = self.gpu.make("cuMemHostAlloc", total_bytes, 0)
        for layer, offset in enumerate(offsets if self.pinned_copy else ()):
            ctypes.memmove(self.pinned_copy + offset, self.sources[layer], len(self.weights[layer]))
            self.sources[layer] = self.pinned_copy + offset

    def run(self, stream, visit):
        layers, count = len(self.weights), len(self.slots)
        for layer in range(min(count, layers)):
            self.fetch(layer)
        for layer in range(layers):
            slot = self.slots[layer % count]
            self.gpu.follow(stream, slot.filled)
            try:
                visit(layer, slot.address)
            finally:
                slot.read = self.gpu.mark(stream, slot.read)
            if layer + count < layers:
                self.fetch(layer + count)

    def fetch(self, layer):
        slot = self.slots[layer % len(self.slots)]
        self.gpu.follow(self.copy_stream, slot.read)
        self.upload(slot.address, layer, self.copy_stream, self.sources[layer])
        if self.is_async:
            slot.filled = self.gpu.mark(self.copy_stream, slot.filled)
        else:
            self.gpu.wait_for(self.copy_stream)

    def release(self):
        for slot in self.slots:
            self.gpu.discard(slot.filled)
            self.gpu.discard(slot.read)
        held = {
            "cuStreamDestroy_v2": self.copy_stream,
            "cuMemFreeHost": self.pinned_copy,
            "cuMemFree_v2": self.buffer,
        }
        for name, handle in held.items():
            if handle:
                self.gpu.give_back(name, handle)
        self.slots, self.buffer, self.copy_stream, self.pinned_copy = (), None, None, None


class Ring(Offloader):
    model_class = RingModel

    def trim(self):
        for gpu in self.gpus:
            gpu.settle()

    close = trim
