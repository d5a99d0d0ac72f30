"""Hypothesis state machines that drive a lab.

No precondition may depend on a target's answers. A cache that cannot be emptied outlives a
sequence, so those can differ between two runs of one example, which Hypothesis calls an error.
"""

import functools
import random
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from vramlab.gpu import host
from vramlab.harness.allocators import AllocatorLab
from vramlab.harness.lab import Lab
from vramlab.harness.offloaders import OffloaderLab
from vramlab.outcomes import Unsupported, Violation
from vramlab.sizes import GiB, KiB, MiB
from vramlab.steps.allocators import Block
from vramlab.steps.common import Ballast, Stream
from vramlab.steps.offloaders import Model, Pass

_BOUNDARIES = (256, 512, 4 * KiB, 64 * KiB, MiB, 2 * MiB, 10 * MiB, 20 * MiB, 128 * MiB)
_EDGES = [edge + offset for edge in _BOUNDARIES for offset in (0, -1, 1)]
_SIZES = st.one_of(
    st.sampled_from(_EDGES),
    st.integers(0, 4 * KiB),
    st.integers(0, 2 * MiB),
    st.integers(0, 40 * MiB),
)
_HUGE_SIZES = st.sampled_from([edge + side for edge in (2 * GiB, 4 * GiB) for side in (0, -1, 1)])
_CHOICE = st.integers(0, 7)  # picks among whatever exists
_SLOT = st.integers(0, 3)
_ROOM_BYTES = GiB


_F = TypeVar("_F", bound=Callable[..., None])
Move = tuple[str, tuple[Any, ...], dict[str, Any]]


def _move(
    when: Callable[[Any], object] = lambda machine: True, **strategies: Any
) -> Callable[[_F], _F]:
    """A rule that notes each call, and does nothing where it does not apply.

    Whichever of the noted moves are then left out, the rest are still a legal program.
    """

    def decorate(method: Callable[..., None]) -> Any:
        @functools.wraps(method)
        def noted(self: "_Machine", *args: Any, **kwargs: Any) -> None:
            if when(self):
                self.moves.append((method.__name__, args, kwargs))
                method(self, *args, **kwargs)

        as_rule: Any = rule(**strategies)
        return precondition(lambda machine: bool(when(machine)))(as_rule(noted))

    return decorate


class _Machine(RuleBasedStateMachine):
    """What both kinds of target are put through: other devices, other threads and pressure."""

    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self._lab = lab
        self.may_fill = lab.may_fill_card
        self.ballast: Ballast | None = None
        self.moves: list[Move] = []
        self.violation: Violation | None = None
        self._streams: dict[tuple[int, int], Stream] = {}
        lab.start()

    def stream(self, device: int, choice: int) -> Stream:
        key = (device % len(self._lab.devices), choice % 3)
        if key not in self._streams:
            self._streams[key] = self._lab.stream(key[0], default=key[1] == 0)
        return self._streams[key]

    def conclude(self) -> None:
        """Check what can be judged only at the end of a sequence."""

    def teardown(self) -> None:
        # Hypothesis calls this after a failed step too, which must stay the record's last.
        if error := sys.exception():
            self.violation = error if isinstance(error, Violation) else None
            return
        try:
            self.conclude()
            self._lab.finish()
        except Violation as violation:
            self.violation = violation
            raise

    @_move(thread=st.integers(0, 2))
    def switch_thread(self, thread: int) -> None:
        self._lab.switch_thread(thread)

    @_move(lambda self: self._lab.offers("trim"))
    def trim(self) -> None:
        self._lab.trim()

    @_move(lambda self: self.may_fill)
    def toggle_pressure(self) -> None:
        if self.ballast:
            self._lab.release(self.ballast)
            self.ballast = None
        elif self._lab.driver.memory_info(0).free_bytes >= _ROOM_BYTES:
            self.ballast = self._lab.leave_free(0, _ROOM_BYTES)


class AllocatorMachine(_Machine):
    """Blocks are kept in numbered slots, so that leaving out a move does not redirect the rest."""

    churn_moves = 20

    def __init__(self, lab: AllocatorLab) -> None:
        super().__init__(lab)
        self.lab = lab
        self.slots: dict[int, list[Block]] = defaultdict(list)
        books = lab.devices if lab.offers("counted_bytes") else ()
        self.books_at_start = {device: lab.counted(device) for device in books}

    # Hypothesis switches rules off at random, and a sequence with no block would test nothing.
    @initialize(size_bytes=_SIZES.filter(bool))
    def allocate_first(self, size_bytes: int) -> None:
        self.allocate(0, size_bytes, 0, 0)

    @rule(seed=st.integers(0, 2**16))
    def churn(self, seed: int) -> None:
        """Many moves for one draw, which builds up more blocks and holes than single moves do."""
        rng = random.Random(seed)
        for _ in range(self.churn_moves):
            slot = rng.randrange(24)
            if not self.slots[slot]:
                size_bytes = rng.choice([rng.choice(_EDGES), int((16 * MiB) ** rng.random())])
                self.allocate(slot, size_bytes, rng.randrange(8), rng.randrange(8))
            elif rng.random() < 0.2 and self.lab.offers("record_stream"):
                self.free_while_lent(slot, rng.randrange(8))
            else:
                self.free(slot, rng.random() < 0.5)

    @_move(slot=_SLOT, size_bytes=_SIZES, device=_CHOICE, stream=_CHOICE)
    def allocate(self, slot: int, size_bytes: int, device: int, stream: int) -> None:
        on_stream = self.stream(device, stream)
        is_tight = self.ballast is not None or any(b.size_bytes > GiB for b in self.live())
        block = self.lab.allocate_and_inspect(size_bytes, on_stream, may_refuse=is_tight)
        self.slots[slot].append(block)

    @_move(
        lambda self: self.may_fill and all(block.size_bytes < GiB for block in self.live()),
        slot=_SLOT,
        size_bytes=_HUGE_SIZES,
        device=_CHOICE,
    )
    def allocate_huge(self, slot: int, size_bytes: int, device: int) -> None:
        stream = self.stream(device, 0)
        # Directed tests judge whether one is owed. An arena may be too small for it.
        block = self.lab.allocate_and_inspect(size_bytes, stream, may_refuse=True)
        self.slots[slot].append(block)

    @_move(slot=_SLOT, busy=st.booleans())
    def free(self, slot: int, busy: bool) -> None:
        for block in self.slots.pop(slot, []):
            self.lab.expect(self.lab.damage(block) == 0, "live blocks keep their contents")
            if busy:
                self.lab.write(block)
            self.lab.free_and_inspect(block)

    @_move(lambda self: self.lab.offers("record_stream"), slot=_SLOT, stream=_CHOICE)
    def free_while_lent(self, slot: int, stream: int) -> None:
        for block in self.slots.pop(slot, []):
            borrower = self.stream(block.stream.device, stream)
            self.lab.wait(borrower, block.stream)
            self.lab.write(block, borrower)
            self.lab.record_stream(block, borrower)
            self.lab.free_and_inspect(block)

    @_move()
    def synchronize(self) -> None:
        self.lab.synchronize()

    def live(self) -> list[Block]:
        return [block for blocks in self.slots.values() for block in blocks]

    def conclude(self) -> None:
        self.lab.synchronize()
        self.lab.expect(self.lab.damage() == 0, "live blocks keep their contents")
        for block in self.live():
            self.lab.free_and_inspect(block)
        self.lab.settle()
        if self.ballast:  # a target that hooks the driver counts it
            self.lab.release(self.ballast)
        for device, before in self.books_at_start.items():
            self.lab.expect(self.lab.counted(device) == before, "the books balance in the end")


class OffloaderMachine(_Machine):
    def __init__(self, lab: OffloaderLab) -> None:
        super().__init__(lab)
        self.lab = lab
        self.models: list[Model] = []
        self.passes: list[Pass] = []
        self.pinned_ballast: Ballast | None = None

    @initialize(pinned=st.booleans(), async_copies=st.booleans())
    def run_first(self, pinned: bool, async_copies: bool) -> None:
        self.add_model([1.0, 0.25, 1.0, 0.999, 1.0], 0, 0, pinned, async_copies)
        self.run(0, 0, None)

    @_move(
        lambda self: len(self.models) < 3,
        shares=st.lists(st.sampled_from([1.0, 0.001, 0.25, 0.999]), min_size=1, max_size=8),
        spare_units=st.integers(0, 3),
        device=_CHOICE,
        pinned=st.booleans(),
        async_copies=st.booleans(),
    )
    def add_model(
        self, shares: list[float], spare_units: int, device: int, pinned: bool, async_copies: bool
    ) -> None:
        unit_bytes = self.lab.unit_bytes()
        model = self.lab.model(
            [int(share * unit_bytes) for share in shares],
            device=device % len(self.lab.devices),
            budget_bytes=(3 + spare_units) * unit_bytes,
            pinned=pinned,
            async_copies=async_copies,
        )
        self.models.append(model)

    @_move(lambda self: 0 < len(self.models) < 3, choice=_CHOICE)
    def add_twin(self, choice: int) -> None:
        self.models.append(self.lab.twin(self.models[choice % len(self.models)]))

    # elsewhere there is no limit
    @_move(lambda self: self.lab.conditions.may_fill and host.may_spill())
    def toggle_pinned_pressure(self) -> None:
        if self.pinned_ballast:
            self.lab.release(self.pinned_ballast)
            self.pinned_ballast = None
        else:
            self.pinned_ballast = self.lab.use_up_pinned()

    @_move(
        lambda self: self.models, choice=_CHOICE, stream=_CHOICE, interrupt_at=st.none() | _CHOICE
    )
    def run(self, choice: int, stream: int, interrupt_at: int | None) -> None:
        model = self.models[choice % len(self.models)]
        on_stream = self.stream(model.options["device"], stream)
        for earlier in [each for each in self.passes if each.model is model][-1:]:
            self.lab.wait(on_stream, earlier.stream)  # passes of one model do not overlap
        if interrupt_at is not None:
            interrupt_at %= len(model.weights)
        self.lab.stand_for(on_stream.device)
        try:
            self.passes.append(self.lab.run(model, on_stream, interrupt_at=interrupt_at))
        except Unsupported:  # it declines these options, and may take others
            self.lab.steps.pop()
            self.models.remove(model)

    @_move(lambda self: self.models, choice=_CHOICE)
    def unload(self, choice: int) -> None:
        self.lab.unload(self.models.pop(choice % len(self.models)))

    def conclude(self) -> None:
        for result in self.passes:
            self.lab.expect(self.lab.wrong_weights(result) == 0, "every layer finds its weight")


MACHINES: dict[str, Any] = {"allocator": AllocatorMachine, "offloader": OffloaderMachine}
