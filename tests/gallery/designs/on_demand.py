"""After accelerate's hooks: a weight is copied when its layer is reached, and dropped after it."""

from .offloader import Model, Offloader


class OnDemandModel(Model):
    def prepare(self, budget_bytes, pinned, async_copies):
        self.largest_bytes(budget_bytes)

    def run(self, stream, visit):
        for layer, weight in enumerate(self.weights):
            address = self.allocate(len(weight))
            try:
                self.upload(address, layer, stream)
                visit(layer, address)
            finally:
                self.gpu.wait_for(stream)
                self.gpu.give_back("cuMemFree_v2", address)

    def release(self):
        pass


class OnDemand(Offloader):
    model_class = OnDemandModel
    ignores = ("pinned", "async_copies")
