"""The steps of a test whose target is an allocator."""

import ctypes
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, SupportsInt

from vramlab.outcomes import Violation
from vramlab.sizes import KiB, MiB, format_size
from vramlab.steps.claims import Reading, StepResult, count
from vramlab.steps.common import DRIVER_SLACK_BYTES, Ballast, Steps, Stream, is_a_refusal
from vramlab.steps.declaration import Trait, step
from vramlab.steps.patterns import Window, compare, new_pattern, read

ALIGNMENT_BYTES = 256
REAPING_S = 1.0  # a target's own thread gets this long to give back what was freed


class Block(StepResult):
    def __init__(self, size_bytes: int, stream: Stream, address: int | None = None) -> None:
        self.size_bytes, self.stream, self.address = size_bytes, stream, address
        self.pattern: Sequence[Window] = ()

    def __str__(self) -> str:
        return f"{format_size(self.size_bytes)} at {self.address:#x} on device {self.stream.device}"


class Batch(list[Block], StepResult):
    """Blocks that one step asked for."""


class Graph(StepResult):
    def __init__(self, stream: Stream, targets_own: Any) -> None:
        self.stream, self.targets_own = stream, targets_own
        self.is_capturing, self.executable = True, 0


def blocks_of(held: Block | list[Block]) -> list[tuple[Block, int]]:
    """Each with its address. One that was refused has none, and steps on it do nothing."""
    blocks = held if isinstance(held, list) else [held]
    return [(block, block.address) for block in blocks if block.address is not None]


class AllocatorSteps(Steps):
    def __init__(self) -> None:
        super().__init__()
        self._live: dict[Block, None] = {}  # a set that keeps its order
        self._graphs: list[Graph] = []

    # Asking the target

    @step()
    def allocate(self, size_bytes: int, stream: Stream, *, may_refuse: bool = False) -> Block:
        try:
            return self._new_block(size_bytes, stream)
        except MemoryError:
            if not may_refuse:
                raise
            return Block(size_bytes, stream)

    @step()
    def allocate_many(self, times: int, size_bytes: int, stream: Stream) -> Batch:
        return Batch(self._new_block(size_bytes, stream) for _ in range(times))

    @step(Trait.EXACT, recorded_as="allocate_through_faults")
    def allocate_under_injection(
        self, size_bytes: int, stream: Stream, *, may_refuse: bool = False
    ) -> Block:
        try:
            return self._new_block(size_bytes, stream)
        except Exception as error:
            is_excused = self.control.injected_count() and is_a_refusal(error)
            if not (is_excused or (may_refuse and isinstance(error, MemoryError))):
                raise
            return Block(size_bytes, stream)

    @step(Trait.FILLS | Trait.MEASURES | Trait.OBSERVES)
    def exhaust(self, size_bytes: int, stream: Stream) -> Batch:
        """Allocate until the target refuses. Stops by itself before a spill can grow."""
        held_bytes = sum(b.device_bytes for b in self._ballasts if b.device == stream.device)
        room_bytes = self.driver.memory_info(stream.device).total_bytes - held_bytes
        batch, beyond_free_bytes = Batch(), 0
        while len(batch) * size_bytes <= room_bytes:
            if self.driver.memory_info(stream.device).free_bytes < size_bytes:
                beyond_free_bytes += size_bytes
            try:
                batch.append(self._new_block(size_bytes, stream))
            except MemoryError:
                return batch
            if beyond_free_bytes >= 256 * MiB:
                self._refuse_if_spilling()
        self._refuse_if_spilling()
        outcome = f"{format_size(len(batch) * size_bytes)} granted"
        raise Violation("a full card refuses", f"at most {format_size(room_bytes)}", outcome)

    @step()
    def take(self, batch: Batch) -> Block:
        if not batch:
            raise Violation("a request that fits is granted", "more blocks", "a refusal")
        return batch.pop()

    @step(Trait.INERT)
    def shuffle(self, batch: Batch, seed: int) -> None:
        random.Random(seed).shuffle(batch)

    @step(Trait.GIVES_BACK)
    def free(self, held: Block | Batch) -> None:
        for block, address in blocks_of(held):
            if block in self._live:
                self._free_block(block, address)

    @step(Trait.EXACT | Trait.GIVES_BACK)
    def free_under_injection(self, block: Block) -> Reading:
        """1 if the target refuses, which leaves the block live."""
        if block in self._live:
            try:
                self.target.free(block.address)
            except Exception as error:
                if not (self.control.injected_count() and is_a_refusal(error)):
                    raise
                return Reading(1)
            del self._live[block]
        return Reading(0)

    @step()
    def free_wrongly(self, block: Block, offset_bytes: int = 0) -> Reading:
        """Free an address that is no live block's. 1 if the target raises."""
        assert block.address is not None
        try:
            self.target.free(block.address + offset_bytes)
        except Exception:
            return Reading(1)
        return Reading(0, note="the free was accepted")

    @step(Trait.ORDERS)
    def record_stream(self, block: Block | Batch, stream: Stream) -> None:
        for _, address in blocks_of(block):
            if address:
                self.target.record_stream(address, stream.raw)

    @step()
    def set_budget(self, device: int, budget_bytes: int) -> None:
        self.target.set_budget(device, budget_bytes)

    @step(Trait.GIVES_BACK)
    def pause(self) -> None:
        """Have the target give up the memory behind its live blocks, and with it their contents."""
        for block in self._live:
            block.pattern = []
        self.target.pause()

    @step()
    def resume(self) -> None:
        self.target.resume()

    @step(Trait.SETTLES)
    def absorb_cache(self, sizes_bytes: Sequence[int], stream: Stream) -> None:
        """Hold blocks of each size until the target grows. Only stored records take this step."""
        with suppress(MemoryError):
            for size_bytes in sorted({*sizes_bytes, 128 * MiB}, reverse=True):
                free_bytes, total_bytes = self.driver.memory_info(stream.device)
                if free_bytes <= total_bytes / 4:
                    continue  # this must not be what fills the card
                before_bytes = self.witness.reading_bytes(stream.device)
                for number in range(1024):
                    block = self._new_block(size_bytes, stream)
                    if self.witness.reading_bytes(stream.device) != before_bytes:
                        break
                    if number % 16 == 0 and int(self.owner(block)) != stream.device:
                        break  # it grows on the wrong device, which is for the test to report

    @step(Trait.FILLS | Trait.MEASURES | Trait.OBSERVES | Trait.BASELINE)
    def stranded(self, stream: Stream, *, with_ballast: bool = True) -> Reading:
        """What is taken on the card and cannot be had from the target, however large its slabs."""
        ballast = self.leave_free(stream.device, 0) if with_ballast else Ballast(stream.device)
        total_bytes = self.driver.memory_info(stream.device).total_bytes
        batch, size_bytes, got_bytes = Batch(), 1 << total_bytes.bit_length(), 0
        while size_bytes >= MiB:
            try:
                if ballast.device_bytes + got_bytes + size_bytes > total_bytes:
                    raise MemoryError
                batch.append(self._new_block(size_bytes, stream))
                got_bytes += size_bytes
            except MemoryError:
                size_bytes //= 2
        self.release(ballast)  # a full card cannot always be read finely
        used_bytes = self.witness.settled_bytes(stream.device)
        self.free(batch)
        self.driver.take_pending_error()
        return Reading(
            used_bytes - got_bytes, "bytes", f"within the target, on device {stream.device}"
        )

    @step(Trait.AMOUNT)
    def counted(self, device: int) -> Reading:
        return Reading(self.target.counted_bytes(device), "bytes", f"on device {device}'s books")

    @step(Trait.AMOUNT)
    def reserved(self, device: int) -> Reading:
        return Reading(self.target.reserved_bytes(device), "bytes", f"on device {device}'s books")

    @step(Trait.AMOUNT)
    def lasting_growth(self, device: int, since: SupportsInt) -> Reading:
        """As `growth`, once a target that frees on a thread of its own has had time to."""
        deadline_s = time.monotonic() + REAPING_S
        while True:
            rise = self.growth(device, since)
            if int(rise) <= DRIVER_SLACK_BYTES or time.monotonic() > deadline_s:
                return rise

    @step(Trait.AMOUNT)
    def unbooked(
        self, device: int, since: SupportsInt, least_bytes: int, most_bytes: int
    ) -> Reading:
        """Growth that the books do not have.

        A target's own thread may move the two figures one by one, so a gap outside the given
        bounds counts once it lasts.
        """
        deadline_s = time.monotonic() + REAPING_S
        while True:
            gap = self.growth(device, int(since) + self.target.reserved_bytes(device))
            if least_bytes <= int(gap) <= most_bytes or time.monotonic() > deadline_s:
                return gap

    # Graphs. A target that has to make them itself does.

    @step(Trait.ORDERS)
    def begin_capture(self, stream: Stream) -> Graph:
        targets_own = None
        if getattr(self.target, "begin_capture", None):
            targets_own = self.target.begin_capture(stream.device, stream.raw)
        if targets_own is None:
            self.driver.calls.check("begin_capture", stream.raw, 0)  # in the strictest mode
        self._graphs.append(graph := Graph(stream, targets_own))
        return graph

    @step(Trait.ORDERS)
    def end_capture(self, graph: Graph) -> None:
        graph.is_capturing = False
        if getattr(self.target, "end_capture", None):
            self.target.end_capture(graph.targets_own)
            return
        made = ctypes.c_void_p()
        self.driver.calls.check("end_capture", graph.stream.raw, ctypes.byref(made))
        graph.executable = self.driver.calls.get("instantiate", made, 0)
        self.driver.calls.check("destroy_graph", made)

    @step(Trait.QUEUES)
    def launch(self, graph: Graph) -> None:
        if getattr(self.target, "launch_graph", None):
            self.target.launch_graph(graph.targets_own)
        if graph.executable:
            self.driver.calls.check("launch_graph", graph.executable, graph.stream.raw)

    # Using and inspecting blocks

    @step(Trait.QUEUES | Trait.NEVER_WAITS)
    def write(self, held: Block | Batch, stream: Stream | None = None) -> None:
        """Queue a fresh pattern, by default on the block's own stream."""
        for block, address in blocks_of(held):
            block.pattern = new_pattern(block.size_bytes, address, whole_bytes=32 * KiB)
            raw = (stream or block.stream).raw
            with self.driver.using(block.stream.device):
                for offset, size_bytes, byte in block.pattern:
                    self.driver.fill(address + offset, byte, size_bytes, raw)

    @step(Trait.OBSERVES | Trait.ALL_BLOCKS)
    def damage(self, held: Block | Batch | None = None) -> Reading:
        """How many places have lost their pattern, in these blocks or in all that are live."""
        problems = []
        for block, address in blocks_of(list(self._live) if held is None else held):
            for offset, size_bytes, byte in block.pattern:
                found = read(self.driver, address + offset, size_bytes, block.stream)
                problems += compare(block, found, offset, byte)
        return count(problems)

    @step(Trait.OBSERVES | Trait.ALL_BLOCKS)
    def overlaps(self) -> Reading:
        spans = [span for span in blocks_of(list(self._live)) if span[0].size_bytes]
        spans.sort(key=lambda span: span[1])
        pairs = zip(spans, spans[1:])
        return count([f"{a} runs into {b}" for (a, x), (b, y) in pairs if x + a.size_bytes > y])

    @step(Trait.ALL_BLOCKS)
    def misaligned(self) -> Reading:
        askew = [block for block, start in blocks_of(list(self._live)) if start % ALIGNMENT_BYTES]
        return count([str(block) for block in askew if block.size_bytes])

    @step(Trait.OBSERVES)
    def address(self, block: Block) -> Reading:
        return Reading(block.address or 0, "address")

    @step()
    def granted(self, held: Block | Batch) -> Reading:
        return Reading(sum(block.size_bytes for block, _ in blocks_of(held)), "bytes")

    @step()
    def owner(self, block: Block) -> Reading:
        """The device that holds the block by the driver's account, or -1 if none does."""
        with self.driver.using(block.stream.device):
            device = self.driver.owner(block.address or 0)
        return Reading(-1 if device is None else device, note=str(block))

    def _new_block(self, size_bytes: int, stream: Stream) -> Block:
        address = self.target.allocate(size_bytes, stream.device, stream.raw)
        if not isinstance(address, int) or (size_bytes and not address):
            raise Violation("a refusal is a MemoryError", "an address", repr(address))
        block = Block(size_bytes, stream, address)
        self._live[block] = None
        return block

    def _free_block(self, block: Block, address: int) -> None:
        del self._live[block]
        self.target.free(address)
