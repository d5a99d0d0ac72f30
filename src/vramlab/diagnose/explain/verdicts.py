"""The arithmetic that turns a failure's figures into a verdict.

The first cause that fits is the verdict. Another is a candidate if it is near a threshold, or would
cover the request too. The thresholds are rules of thumb, and were not measured.
"""

from dataclasses import dataclass

from vramlab.diagnose.explain.failure import Clue, Diagnosis, Failure, Verdict
from vramlab.diagnose.explain.ranking import ranked
from vramlab.sizes import GiB, MiB
from vramlab.sizes import format_size as size

# More than any one card has.
_BEYOND_ANY_CARD_BYTES = 512 * GiB
_BEYOND_MOST_CARDS_BYTES = 32 * GiB
_FULL_CARD: tuple[Verdict, ...] = ("capacity", "held-elsewhere", "fragmentation")


@dataclass(frozen=True)
class _CardFigures:
    """The figures without which no sum can be made."""

    capacity: int
    free: int
    requested: int

    @property
    def margin(self) -> int:
        """A driver cannot hand out the very last of what it calls free."""
        return min(128 * MiB, self.capacity // 64)

    @property
    def has_room(self) -> bool:
        # Caching allocators ask the driver for up to 20 MiB to serve a small request.
        rounded = max(self.requested, min(20 * MiB, self.capacity // 8))
        return self.free >= rounded + self.margin

    @property
    def usual_overhead(self) -> int:
        """Up to this much outside the allocator is a context, libraries and a desktop.

        They take no less on a small card, so only most of such a card counts as unusual.
        """
        return min(max(3 * GiB // 2, self.capacity // 10), self.capacity // 2)

    @property
    def usual_slack(self) -> int:
        """Any caching allocator leaves about this much idle, in slivers of its blocks."""
        return max(self.capacity // 50, min(256 * MiB, self.capacity // 32))

    @property
    def context(self) -> int:
        """The part of that which nobody can give back."""
        return min(512 * MiB, self.capacity // 16)


def diagnose(failure: Failure) -> Diagnosis:
    diagnosis = _from_figures(failure)
    return ranked(failure, diagnosis) if diagnosis.verdict == "unknown" else diagnosis


def _from_figures(failure: Failure) -> Diagnosis:
    if diagnosis := _from_message(failure) or _from_request(failure):
        return diagnosis
    capacity, free = failure.capacity_bytes, failure.free_bytes
    if capacity is None or free is None:
        return _from_live_tensors(failure) or _without_figures(failure)
    if free > capacity:
        return Diagnosis(
            "unknown",
            f"The driver reports {size(free)} free on a card of {size(capacity)}. The two figures "
            "describe different pools, as on an APU, so no sum can be trusted.",
            ("capacity", "not-vram"),
        )
    if failure.requested_bytes is None:
        return _without_request(failure, _CardFigures(capacity, free, 0))
    card = _CardFigures(capacity, free, failure.requested_bytes)
    if card.has_room:
        return _with_room(failure, card)
    return _with_other_causes(failure, card, _without_room(failure, card))


def _from_message(failure: Failure) -> Diagnosis | None:
    request = "The request"
    if failure.requested_bytes is not None:
        request = f"The request for {size(failure.requested_bytes)}"
    if Clue.ABSURD_SIZE in failure.clues:
        reasoning = "The request was for more than an exabyte: a size was computed wrongly."
        return Diagnosis("oversize-request", reasoning)
    if Clue.PINNED in failure.clues:
        reasoning = f"{request} was for pinned (page-locked) host memory. VRAM is not the problem."
        return Diagnosis("pinned-limit", reasoning + _pinned_so_far(failure))
    if Clue.HOST in failure.clues:
        reasoning = f"{request} was for system memory. VRAM is not the problem."
        return Diagnosis("host-memory", reasoning + _host_state(failure))
    if failure.stated_verdict is None:
        return None
    reasoning = "The message states its own cause."
    if failure.requested_bytes is not None and failure.free_bytes is not None:
        reasoning += f" {request} met {size(failure.free_bytes)} available."
    return Diagnosis(failure.stated_verdict, reasoning)


def _from_request(failure: Failure) -> Diagnosis | None:
    requested, capacity = failure.requested_bytes, failure.capacity_bytes
    if requested is None:
        return None
    if requested > (capacity or _BEYOND_ANY_CARD_BYTES):
        card = f"the whole card ({size(capacity)})" if capacity else "any card"
        reasoning = f"One request of {size(requested)} is more than {card}."
        if capacity and (failure.free_bytes or 0) > capacity:
            reasoning += " Free exceeds capacity: the two describe different pools, as on an APU."
        return Diagnosis("oversize-request", reasoning)
    limit = failure.limit_bytes
    held = failure.reserved_bytes or failure.allocated_bytes or failure.this_process_bytes or 0
    if limit is None or (capacity and limit >= capacity):
        return None
    # A cap is to blame only if the card itself had room.
    free = failure.free_bytes
    if free is not None and free < requested:
        return None
    if held + max(requested, min(20 * MiB, limit // 8)) + limit // 200 <= limit:
        return None
    reasoning = (
        f"This process is capped at {size(limit)}. It holds {size(held)} and asked for "
        f"{size(requested)} more"
    )
    rest = "." if free is None else f", while the card has {size(free)} free."
    reasoning += rest
    idle = failure.idle_bytes or 0
    if held - idle + requested <= limit and idle > _CardFigures(limit, 0, requested).usual_slack:
        reasoning += f" The cap counts the {size(idle)} idle in the cache; without it, all fits."
        return Diagnosis("process-limit", reasoning, ("fragmentation",))
    return Diagnosis("process-limit", reasoning)


def _from_live_tensors(failure: Failure) -> Diagnosis | None:
    live, requested = failure.allocated_bytes, failure.requested_bytes
    capacity = failure.capacity_bytes
    if not (live and requested and capacity) or live + requested <= capacity:
        return None
    return Diagnosis(
        "capacity",
        f"{size(live)} allocated + {size(requested)} requested = {size(live + requested)}, on a "
        f"card of {size(capacity)}.",
    )


def _with_room(failure: Failure, card: _CardFigures) -> Diagnosis:
    reasoning = f"{size(card.requested)} was refused although {size(card.free)} was free."
    return _from_pinned_bytes(failure, card, reasoning) or _refused_with_room(failure, reasoning)


def _refused_with_room(failure: Failure, reasoning: str) -> Diagnosis:
    for available, total in (
        (failure.windows_available_bytes, failure.windows_total_bytes),
        (failure.host_available_bytes, failure.host_total_bytes),
    ):
        if available is not None and total and available < total // 20:
            return Diagnosis("host-memory", reasoning + _host_state(failure), ("not-vram",))
    reasoning += " The limit that was hit is not the card's."
    if Clue.WDDM in failure.clues:
        reasoning += " Under Windows and WSL, VRAM also needs backing in Windows' own memory."
    return Diagnosis("not-vram", reasoning + _host_state(failure), ("host-memory", "pinned-limit"))


def _from_pinned_bytes(failure: Failure, card: _CardFigures, reasoning: str) -> Diagnosis | None:
    # Limits on pinning under WSL are reported from about half a gigabyte up.
    much_pinned = (failure.pinned_bytes or 0) >= min(512 * MiB, card.capacity // 32)
    available, total = failure.windows_available_bytes, failure.windows_total_bytes
    windows_has_room = available is not None and total and available > card.requested + total // 4
    if Clue.WDDM not in failure.clues or not much_pinned or windows_has_room:
        return None
    reasoning += (
        f"{_pinned_so_far(failure)} Under Windows and WSL, pinned memory and the backing that "
        f"VRAM needs both come out of Windows' own memory.{_host_state(failure)}"
    )
    return Diagnosis("pinned-limit", reasoning)


def _without_room(failure: Failure, card: _CardFigures) -> Diagnosis:
    idle, outside = failure.idle_bytes, failure.outside_bytes or 0
    if idle is None:
        return _without_reserve(failure, card)
    usable = card.free + idle
    sum_ = f"{size(card.free)} free + {size(idle)} idle in the cache = {size(usable)}"
    if Clue.ASYNC_POOL in failure.clues and usable >= card.requested + card.margin:
        # The driver's pool can remap its idle pages, so they count as room.
        room = f"{sum_}, yet {size(card.requested)} was refused."
        if diagnosis := _from_pinned_bytes(failure, card, room):
            return diagnosis
    would_fit = usable + outside - card.context >= card.requested
    if outside > max(card.usual_overhead, idle if usable >= card.requested else 0) and would_fit:
        # A busy desktop, or NCCL and CUDA graphs, can take this much and not give it back.
        is_modest = outside < max(1.5 * card.usual_overhead, (failure.allocated_bytes or 0) / 3)
        return Diagnosis(
            "held-elsewhere",
            f"The allocator holds {size(failure.reserved_bytes or 0)}, and another "
            f"{size(outside)} is in use outside it. Without that, the request for "
            f"{size(card.requested)} would fit.{_holders(failure)}",
            ("capacity",) if is_modest else (),
        )
    if (live := failure.allocated_bytes or 0) > card.capacity:
        return Diagnosis(
            "capacity",
            f"{size(live)} is allocated on a card of {size(card.capacity)}: the rest has spilled "
            "to system memory, and no more could.",
        )
    if idle and usable >= card.requested and (card.free < card.requested or idle >= card.requested):
        reasoning = f"{sum_}, enough for {size(card.requested)}, but not in one piece."
        if usable - card.requested >= card.capacity // 20:
            return Diagnosis("fragmentation", reasoning)
        reasoning += f" Even perfectly packed, only {size(usable - card.requested)} would be left."
        if idle > card.usual_slack:
            return Diagnosis("fragmentation", reasoning, ("capacity",))
        reasoning += " So little idle memory is normal: the card is full."
        return Diagnosis("capacity", reasoning, ("fragmentation",))
    if usable >= card.requested:
        return Diagnosis("capacity", f"{sum_}: too close to {size(card.requested)} to be usable.")
    short = size(card.requested - usable)
    reasoning = f"{sum_}, which is {short} short of the {size(card.requested)} requested."
    return Diagnosis("capacity", reasoning)


def _with_other_causes(failure: Failure, card: _CardFigures, diagnosis: Diagnosis) -> Diagnosis:
    """A verdict names the largest cause. Curing another may do as well, or be needed too."""
    idle, verdict = failure.idle_bytes, diagnosis.verdict
    if idle is None or verdict == "pinned-limit" or (failure.allocated_bytes or 0) > card.capacity:
        return diagnosis
    outside = failure.outside_bytes or 0
    releasable = max(
        failure.other_processes_bytes or 0,
        outside - card.context if outside > card.usual_overhead else 0,
    )
    lacking = card.requested - card.free if card.requested > card.free else card.requested
    also: list[Verdict] = []
    reasoning = diagnosis.reasoning
    if releasable >= lacking:
        also.append("held-elsewhere")
        if verdict != "held-elsewhere":
            reasoning += f" The {size(releasable)} held elsewhere would cover the request."
    if idle >= lacking and verdict == "held-elsewhere":
        also.append("fragmentation")
        reasoning += f" The {size(idle)} idle in the cache would cover it too, if in one piece."
    if max(idle, releasable) < lacking <= idle + releasable:
        also += ["held-elsewhere", "fragmentation"]
        reasoning += (
            f" It takes both the {size(releasable)} held elsewhere and the {size(idle)} idle in "
            "the cache to cover the request."
        )
    limit = failure.limit_bytes
    wanted = (failure.reserved_bytes or 0) + card.requested
    if limit and limit < min(wanted, card.capacity - card.usual_overhead):
        also.append("process-limit")
        reasoning += f" The request also exceeds this process's cap of {size(limit)}."
    causes = dict.fromkeys([*also, *diagnosis.candidates])
    return Diagnosis(verdict, reasoning, tuple(cause for cause in causes if cause != verdict))


def _without_reserve(failure: Failure, card: _CardFigures) -> Diagnosis:
    allocated, rest = failure.allocated_bytes, failure.outside_bytes or 0
    reasoning = f"{size(card.requested)} was requested with {size(card.free)} free."
    if allocated is None:
        reasoning += " Nothing says who holds the rest."
        return Diagnosis("unknown", reasoning, _FULL_CARD)
    if rest <= card.usual_overhead or card.free + rest - card.context < card.requested:
        reasoning += (
            f" With the {size(allocated)} that is live, that makes "
            f"{size(allocated + card.requested)} on a card of {size(card.capacity)}, which also "
            "has to hold a context."
        )
        return Diagnosis("capacity", reasoning)
    reasoning += (
        f" Only {size(allocated)} is live, and nothing says whether the other {size(rest)} is "
        "idle in the allocator's pool or held outside it."
    )
    if allocated + card.requested > card.capacity * 3 // 4:
        return Diagnosis("unknown", reasoning, _FULL_CARD)
    return Diagnosis("unknown", reasoning, ("held-elsewhere", "fragmentation"))


def _without_request(failure: Failure, card: _CardFigures) -> Diagnosis:
    """A recording has the card's state even when the message was cut short."""
    usable, outside = card.free + (failure.idle_bytes or 0), failure.outside_bytes or 0
    reasoning = f"The size of the request is not known; {size(usable)} was free or idle."
    # In the driver's pool, what is idle now may have been live until the exception unwound.
    tight = (card.free if Clue.ASYNC_POOL in failure.clues else usable) < card.capacity // 20
    if not tight and (diagnosis := _from_pinned_bytes(failure, card, reasoning)):
        return Diagnosis(diagnosis.verdict, diagnosis.reasoning, ("capacity",))
    if failure.reserved_bytes is None:
        return Diagnosis("unknown", reasoning, _FULL_CARD if tight else ("not-vram", "capacity"))
    if outside > max(card.usual_overhead, card.free if tight else usable):
        reasoning += f" {size(outside)} was held outside the allocator.{_holders(failure)}"
        return Diagnosis("held-elsewhere", reasoning, ("capacity",))
    if tight:
        reasoning += f" The allocator's own {size(failure.reserved_bytes)} filled the card."
        return Diagnosis("capacity", reasoning, ("fragmentation",) if usable > card.free else ())
    reasoning += " Little was held outside the allocator, which rules out held-elsewhere."
    return Diagnosis("unknown", reasoning, ("capacity", "fragmentation", "not-vram"))


def _without_figures(failure: Failure) -> Diagnosis:
    reasoning = "The message gives no figures."
    if failure.requested_bytes is not None:
        reasoning = "The message gives the request, but not the state of the card."
    candidates = _FULL_CARD
    if Clue.KILLED in failure.clues:
        candidates = ("host-memory",)
    elif Clue.DRIVER_CALL in failure.clues:
        reasoning += (
            " The refusal came from outside any caching allocator. It may concern pinned memory, "
            "or be left over from an earlier call."
        )
        candidates = ("capacity", "held-elsewhere", "pinned-limit", "not-vram")
    elif Clue.ASYNC_POOL in failure.clues:
        reasoning += (
            " These are the words of the cudaMallocAsync back end, cut short by a bug in some "
            "PyTorch releases. A memory summary printed afterwards shows the state after clean-up."
        )
        candidates = ("capacity", "held-elsewhere", "pinned-limit")
    if not failure.capacity_bytes and (failure.requested_bytes or 0) > _BEYOND_MOST_CARDS_BYTES:
        candidates = ("oversize-request", *candidates)
    return Diagnosis("unknown", reasoning, candidates)


def _holders(failure: Failure) -> str:
    others, this = failure.other_processes_bytes, failure.this_process_bytes
    sentences = [f" Other processes hold {size(others)}."] if others else []
    if this is not None and failure.reserved_bytes is not None and this > failure.reserved_bytes:
        sentences.append(
            f" This process holds {size(this - failure.reserved_bytes)} outside the allocator."
        )
    return "".join(sentences)


def _pinned_so_far(failure: Failure) -> str:
    return f" {size(failure.pinned_bytes)} was pinned." if failure.pinned_bytes else ""


def _host_state(failure: Failure) -> str:
    states = (
        ("Windows", failure.windows_available_bytes, failure.windows_total_bytes),
        ("The host", failure.host_available_bytes, failure.host_total_bytes),
    )
    for name, available, total in states:
        if available is not None and total:
            return f" {name} had {size(available)} of {size(total)} available."
    return ""
