"""How much of the card each model gets: within its budget, by priority, and yielding to others."""

import math
import threading
from collections.abc import Sequence

from vramlab.reference.heap import Heap
from vramlab.reference.offload.layout import Layout
from vramlab.reference.offload.plan import Planner
from vramlab.reference.offload.residency import BudgetError, Residency

_LONGEST_WAIT_STEPS = 64


class Tenancy:
    """The models on one device.

    Its lock comes before the heap's. The allocator calls `evict` with no heap locked, and models
    allocate straight from the heap, which calls no evictor, so the order is never reversed.
    """

    def __init__(self, heap: Heap, headroom_bytes: int) -> None:
        self.heap = heap
        self.headroom_bytes = headroom_bytes
        self.lock = threading.RLock()
        self.tenants: list[Tenant] = []

    def spare_bytes(self) -> int:
        """Negative when the card is tight."""
        return self.heap.books.room_bytes() - self.headroom_bytes

    def evict(self, size_bytes: int, *, below: float = math.inf, entirely: bool = False) -> int:
        """Take from the lowest priority up. Unless `entirely`, each keeps enough to run."""
        freed_bytes = 0
        for tenant in sorted(self.tenants, key=lambda tenant: tenant.priority):
            if freed_bytes < size_bytes and tenant.priority < below:
                freed_bytes += tenant.give_up(size_bytes - freed_bytes, entirely=entirely)
        return freed_bytes


class Tenant:
    """One model's claim on a card. Callers hold the card's lock."""

    def __init__(
        self,
        card: Tenancy,
        residency: Residency,
        planner: Planner,
        budget_bytes: int,
        priority: int,
    ) -> None:
        self._card = card
        self._residency = residency
        self._planner = planner
        self._ceiling = _Ceiling()
        self.priority = priority
        self.minimum_bytes = max(planner.costs, default=0)
        self.budget_bytes = max(budget_bytes, self.minimum_bytes)  # rounding is not the user's
        self.holds: list[tuple[int, int]] = []
        """A group and a stream, for each use that has begun and not ended."""
        self.evicted_bytes = 0

    def held(self) -> set[int]:
        return {index for index, _ in self.holds}

    def rebalance(self, uses: Sequence[int]) -> None:
        """Grow or shrink to what the card allows now, for steps of `uses`. Nothing may be held."""
        self._ceiling.count_step()
        is_order_new = self._planner.expect(uses)
        allowance_bytes = self._allowance_bytes()
        is_squeezed = allowance_bytes < self._residency.device_bytes()
        # Pressure tends to come again at once, and a new plan moves and pins many weights.
        if (is_squeezed or self._ceiling.is_lowered) and not is_order_new:
            plan = self._planner.narrow(self._residency.layout(), allowance_bytes)
        else:
            plan = self._planner.plan(allowance_bytes)
        if plan == self._residency.layout():
            return
        growth_bytes = self._planner.cost(plan) - self._residency.device_bytes()
        if is_squeezed:
            self._ceiling.lower_to(allowance_bytes)
            self.evicted_bytes -= growth_bytes
        self._card.evict(growth_bytes - self._card.spare_bytes(), below=self.priority)
        if is_order_new:  # the residents that stayed would be scattered over partly used pages
            self._residency.shrink_to(Layout(frozenset(), 0))
        if not self._adopt(plan):
            self._ceiling.lower_to(self._residency.device_bytes())

    def place(self, index: int) -> None:
        """Find a place for a group that is needed now, at anyone's expense."""
        if self._residency.stage(index, keep=self.held()):
            return
        cost_bytes = self._planner.costs[index]
        self._make_room_in_budget(cost_bytes)
        while not self._residency.settle(index):
            if not self._make_room_on_card(cost_bytes):
                raise self._card.heap.books.out_of_memory(cost_bytes)

    def give_up(self, size_bytes: int, *, entirely: bool) -> int:
        before_bytes = self._residency.device_bytes()
        keep_bytes = 0 if entirely else self.minimum_bytes
        shed_bytes = self._residency.shed(size_bytes, held=self.held(), keep_bytes=keep_bytes)
        if shed_bytes < size_bytes and self.surplus_bytes() and not self.holds:
            # The rest is in the buffer, which can only be exchanged for a narrower one.
            allowance_bytes = max(self.minimum_bytes, before_bytes - size_bytes)
            self._adopt(self._planner.narrow(self._residency.layout(), allowance_bytes))
        freed_bytes = before_bytes - self._residency.device_bytes()
        if freed_bytes:
            self._ceiling.lower_to(self._residency.device_bytes())
            self.evicted_bytes += freed_bytes
        return freed_bytes

    def surplus_bytes(self) -> int:
        return max(0, self._residency.device_bytes() - self.minimum_bytes)

    def _adopt(self, plan: Layout) -> bool:
        self._residency.shrink_to(plan)
        self._card.heap.trim()  # or the cache would hold on to more than the budget
        return self._residency.grow_to(plan)

    def _allowance_bytes(self) -> int:
        lower = (other for other in self._card.tenants if other.priority < self.priority)
        claimable_bytes = self._card.spare_bytes() + sum(other.surplus_bytes() for other in lower)
        reachable_bytes = self._residency.device_bytes() + claimable_bytes
        return max(self.minimum_bytes, self._ceiling.cap(min(self.budget_bytes, reachable_bytes)))

    def _make_room_in_budget(self, cost_bytes: int) -> None:
        excess_bytes = self._residency.device_bytes() + cost_bytes - self.budget_bytes
        if excess_bytes <= 0:
            return
        if self._residency.shed(excess_bytes, held=self.held(), keep_bytes=0) < excess_bytes:
            raise BudgetError(self._residency.device_bytes() + cost_bytes, self.budget_bytes)
        self._card.heap.trim()

    def _make_room_on_card(self, cost_bytes: int) -> int:
        return (
            self._card.evict(cost_bytes, below=self.priority)
            or self.give_up(cost_bytes, entirely=True)
            or self._card.evict(cost_bytes)
            or self._card.evict(cost_bytes, entirely=True)
        )


class _Ceiling:
    """Stops a model from taking back at once what it was made to give up.

    The need may return with every step, so each time that it does, the wait is twice as long.
    """

    def __init__(self) -> None:
        self._limit_bytes: int | None = None
        self._wait_steps = 1
        self._steps_left = 0

    @property
    def is_lowered(self) -> bool:
        return self._limit_bytes is not None

    def lower_to(self, limit_bytes: int) -> None:
        if self._limit_bytes is None:
            self._wait_steps = min(2 * self._wait_steps, _LONGEST_WAIT_STEPS)
        self._limit_bytes = limit_bytes
        self._steps_left = self._wait_steps

    def count_step(self) -> None:
        self._steps_left -= 1
        if self._steps_left <= 0:
            self._limit_bytes = None

    def cap(self, size_bytes: int) -> int:
        return size_bytes if self._limit_bytes is None else min(size_bytes, self._limit_bytes)
