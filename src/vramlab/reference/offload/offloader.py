"""Loading models onto one device, and answering the allocator when it runs out of memory."""

from collections import deque
from collections.abc import Iterable

from vramlab.reference.allocator import Allocator
from vramlab.reference.interrupts import shielded, shielded_undoing
from vramlab.reference.offload.model import Model
from vramlab.reference.offload.pinned import pinned_pool
from vramlab.reference.offload.residency import BudgetError
from vramlab.reference.offload.tenant import Tenancy
from vramlab.reference.offload.weights import Group


class Offloader:
    """Shares one device among models, and between them and the allocator's other callers.

    Residents leave `headroom_bytes` of the card free: by default a sixteenth of what the allocator
    may use.
    """

    def __init__(
        self, allocator: Allocator, device: int = 0, *, headroom_bytes: int | None = None
    ) -> None:
        self._heap = heap = allocator.heap(device)
        if headroom_bytes is None:
            headroom_bytes = heap.books.budget_bytes // 16
        self.card = Tenancy(heap, headroom_bytes)
        self._models: list[Model] = []
        self._abandoned: deque[tuple[Model, object]] = deque()
        heap.evictors.append(self.evict)

    @shielded_undoing(lambda model, *_, **__: model.unload())
    def load(
        self,
        groups: Iterable[Group],
        *,
        budget_bytes: int,
        priority: int = 0,
        pinned: bool = True,
        async_copies: bool = True,
    ) -> Model:
        """Take over groups, listed in the order of their use, or raise and keep nothing.

        Their host memory must stay alive and unchanged until the model is unloaded.
        """
        groups = list(groups)
        largest_bytes = max((group.weight_bytes for group in groups), default=0)
        if largest_bytes > budget_bytes:
            raise BudgetError(largest_bytes, budget_bytes)
        driver = self._heap.driver
        with self.card.lock, driver.using(self._heap.device):
            self._unload_abandoned()
            model = Model(
                self.card,
                groups,
                budget_bytes=budget_bytes,
                priority=priority,
                pool=pinned_pool(driver) if pinned else None,
                async_copies=async_copies,
            )
            self._models = [*(other for other in self._models if other.is_loaded), model]
        return model

    @shielded
    def evict(self, size_bytes: int) -> int:
        """Hand about this much of the resident weights to the allocator's cache; say how much.

        To reach another allocator, such as PyTorch's, the cache must then be trimmed.
        """
        with self.card.lock:
            return self._unload_abandoned() or self.card.evict(size_bytes)

    def abandon(self, model: Model, host_memory: object) -> None:
        """For finalizers, which must not wait: unload the model at the next load or eviction.

        `host_memory` is whatever owns its weights, and is kept alive until then.
        """
        self._abandoned.append((model, host_memory))

    @shielded
    def close(self) -> None:
        with self.card.lock:
            while self._models:
                self._models.pop().unload()
            self._abandoned.clear()
            if self.evict in self._heap.evictors:
                self._heap.evictors.remove(self.evict)

    def _unload_abandoned(self) -> int:
        freed_bytes = 0
        while self._abandoned:
            model, _host_memory = self._abandoned.popleft()
            stats = model.stats()
            model.unload()
            freed_bytes += stats.resident_bytes + stats.buffer_bytes
        return freed_bytes
