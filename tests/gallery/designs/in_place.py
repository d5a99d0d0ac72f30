"""After ComfyUI: the caller's weights are pinned where they are, and as many as fit stay resident.

The rest pass through one buffer on the compute stream, whose own order keeps them apart.
"""

import threading

from .allocator import ALIGNMENT_BYTES, round_up
from .offloader import Model, Offloader, host_address

PORTABLE = 1


class InPlaceModel(Model):
    buffer = None

    def prepare(self, budget_bytes, pinned, async_copies):
        self.is_async = async_copies
        sizes = [round_up(len(weight), ALIGNMENT_BYTES) for weight in self.weights]
        transit_bytes = 0
        if sum(sizes) > budget_bytes:
            transit_bytes = round_up(self.largest_bytes(budget_bytes), ALIGNMENT_BYTES)
        self.offsets, used_bytes = {}, transit_bytes  # of the resident layers
        for layer, size_bytes in enumerate(sizes):
            if used_bytes + size_bytes <= budget_bytes:
                self.offsets[layer] = used_bytes
                used_bytes += size_bytes
        self.buffer = self.allocate(used_bytes)
        self.offloader.enrol(self, pinned)
        for layer, offset in self.offsets.items():
            self.upload(self.buffer + offset, layer, 0)
        self.gpu.wait_for(0)

    def upload(self, address, layer, stream):
        with self.offloader.lock:  # so that no weight is unpinned as its copy is queued
            super().upload(address, layer, stream)

    def run(self, stream, visit):
        for layer in range(len(self.weights)):
            if layer not in self.offsets:
                self.upload(self.buffer, layer, stream)
                if not self.is_async:
                    self.gpu.wait_for(stream)
            visit(layer, self.buffer + self.offsets.get(layer, 0))

    def release(self):
        self.offloader.withdraw(self)
        if self.buffer:
            self.gpu.give_back("cuMemFree_v2", self.buffer)
        self.buffer = None


class PinsInPlace(Offloader):
    model_class = InPlaceModel

    def __init__(self, setup):
        super().__init__(setup)
        self.lock = threading.Lock()
        self.models = set()
        self.pins = {}  # by address: the weight, and the models that asked for it to be pinned

    def enrol(self, model, pinned):
        with self.lock:
            self.models.add(model)
            for weight in filter(None, model.weights if pinned else ()):
                address = host_address(weight)
                if address in self.pins:
                    self.pins[address][1].add(model)
                elif not model.gpu.call("cuMemHostRegister_v2", address, len(weight), PORTABLE):
                    self.pins[address] = (weight, {model})

    def withdraw(self, model):
        with self.lock:
            self.models.discard(model)
            for _, users in self.pins.values():
                users.discard(model)
            unwanted = {address for address, (_, users) in self.pins.items() if not users}
            # A model that asked for no pin may still have copies queued from this one's.
            for other in self.models:
                if not unwanted.isdisjoint(map(host_address, other.weights)):
                    other.gpu.wait()
            for address in unwanted:
                if not model.gpu.call("cuMemHostUnregister", address):
                    del self.pins[address]
