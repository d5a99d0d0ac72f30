"""What each block is for: as the process was seen to use it, or else by its stack and its life.

kind             in a live process                      by a stack, as in any snapshot
weights          ever a parameter or a buffer           made as a module is built, moved or loaded
gradients        a `.grad` after a pass or a step       made in backward, and outlives it
optimizer_state  in an optimizer's `state`              made in a step, and outlives it
activations      made in a `forward`, or freed by a backward pass
temporaries      the rest of what a backward pass or a step makes
workspaces       named by a virtual GPU or by C++ frames; else cuBLAS's, by size and place
other            none of these, such as inputs

A block counts at the size that was asked for, until its free completes.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, cast, get_args

from vramlab.diagnose.history.model import NEVER, BackwardPass, Block, History, Origin
from vramlab.sizes import KiB, MiB

Kind = Literal[
    "weights", "gradients", "optimizer_state", "activations", "temporaries", "workspaces", "other"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
Basis = Literal["seen", "inferred", "estimate"]

_BY_HINT: dict[str, tuple[Kind, Basis]] = {
    "estimate": ("workspaces", "estimate"),
    "workspace": ("workspaces", "seen"),
    "weights": ("weights", "inferred"),
    "gradients": ("gradients", "inferred"),
    "optimizer_state": ("optimizer_state", "inferred"),
    "product": ("activations", "inferred"),
    "forward": ("activations", "inferred"),
}
_SCRATCH_HINTS = ("workspace", "estimate")
# What PyTorch gives cuBLAS for each thread and stream. No tensor is likely to have the first size.
_TELLING_WORKSPACE_BYTES = 8 * MiB + 128 * KiB
_WORKSPACE_BYTES = (32 * MiB, 128 * MiB)
_LT_WORKSPACE_BYTES = MiB


class Holder(NamedTuple):
    kind: Kind
    line: str | None
    basis: Basis


class Classifier:
    def __init__(self, history: History) -> None:
        self._history = history
        self._blocks = history.blocks[history.earlier_blocks :] if history.is_traced else []
        self._passes = history.backward_passes or list(self._inferred_passes())
        self._pass_starts = [each.start for each in self._passes]
        self._decided: dict[Block, Kind] = {}
        self._find_blas_workspaces()
        self._find_gradients()
        self._find_optimizer_state()

    def holder(self, block: Block) -> Holder:
        origin = block.origin
        line = origin.line or self.line(origin, block.start)
        if block.role:
            return Holder(cast(Kind, block.role), line, "seen")
        if block in self._decided:
            return Holder(self._decided[block], line, "inferred")
        if origin.hint in _BY_HINT:
            kind, basis = _BY_HINT[origin.hint]
            return Holder(kind, line, basis)
        born_in = self._pass_at(block.start)
        if born_in or origin.hint in ("step", "backward_call"):
            return Holder("temporaries", line, "inferred")
        # What a backward pass frees, and did not allocate, had been saved for it.
        return Holder("activations" if self._pass_at(block.end) else "other", line, "inferred")

    def line(self, origin: Origin, position: int) -> str | None:
        if origin.line or not origin.in_backward:
            return origin.line
        if not (during := self._pass_at(position) or self._pass_refused_at(position)):
            return None
        return f"{during.line} (backward)" if during.line else "the backward pass"

    def _pass_refused_at(self, position: int) -> BackwardPass | None:
        """One whose very first request was refused has no block to be inferred from."""
        index = bisect_left(self._blocks, position, key=lambda block: block.start) - 1
        if index < 0 or (caller := self._blocks[index]).origin.hint != "backward_call":
            return None
        return BackwardPass(caller.start + 1, position + 1, caller.origin.line)

    def _pass_at(self, position: int) -> BackwardPass | None:
        index = bisect_right(self._pass_starts, position) - 1
        return self._passes[index] if index >= 0 and position < self._passes[index].end else None

    def _runs(self, belongs: Callable[[Origin], bool]) -> Iterator[tuple[list[Block], int]]:
        """Blocks that were allocated in a row, with the position of the next one that was not."""
        run: list[Block] = []
        for block in self._blocks:
            if belongs(block.origin) or (run and block.origin.hint in _SCRATCH_HINTS):
                run.append(block)
            elif run:
                yield run, block.start
                run = []
        if run:
            yield run, len(self._history.events)

    def _inferred_passes(self) -> Iterator[BackwardPass]:
        """Autograd's threads have no frame of the caller's, but `backward` first makes a one."""
        callers = [block for block in self._blocks if block.origin.hint == "backward_call"]
        starts, previous_end = [block.start for block in callers], 0
        for run, settled in self._runs(lambda origin: origin.in_backward):
            index = bisect_left(starts, run[0].start) - 1
            caller = callers[index] if index >= 0 and starts[index] >= previous_end else None
            refused = self._refusal_within(run[0].start, settled)
            previous_end = max(run[-1].start, refused or 0) + 1
            start = caller.start + 1 if caller else run[0].start
            yield BackwardPass(start, previous_end, caller.origin.line if caller else None)

    def _refusal_within(self, start: int, end: int) -> int | None:
        refusals = self._history.refusals
        index = bisect_left(refusals, start)
        return refusals[index] if index < len(refusals) and refusals[index] < end else None

    def _undecided(self, block: Block) -> bool:
        return not (block.role or block in self._decided or block.origin.hint in _BY_HINT)

    def _find_blas_workspaces(self) -> None:
        """With no C++ frames, one shows as a block of its size that is never freed, and that comes
        with the first linear layer on its stream. Autograd's thread then takes one like it."""
        history = self._history
        if any(block.origin.hint in _SCRATCH_HINTS for block in history.blocks):
            return
        lasting = [block for block in history.blocks if block.end == NEVER and not block.role]
        telling = [block for block in lasting if block.size_bytes == _TELLING_WORKSPACE_BYTES]
        self._decided.update(dict.fromkeys(telling, "workspaces"))
        sizes = {_LT_WORKSPACE_BYTES, *(() if telling else _WORKSPACE_BYTES)}
        first_products: dict[int, int] = {}
        found: set[tuple[int, int, bool]] = set()
        for index, block in enumerate([] if history.earlier_blocks else self._blocks):
            stream, size_bytes, origin = block.stream, block.size_bytes, block.origin
            if origin.hint == "product":
                first_products.setdefault(stream, index)
            key = stream, size_bytes, origin.in_backward
            if size_bytes not in sizes or block.end != NEVER or block.role or key in found:
                continue
            # The result comes first, and under autocast the casts before that.
            is_with_first = origin.hint == "product" and 0 < index - first_products[stream] <= 5
            if (stream, size_bytes, False) in found if origin.in_backward else is_with_first:
                found.add(key)
                self._decided[block] = "workspaces"

    def _find_gradients(self) -> None:
        """They outlive their pass. Where that cannot be seen, they have the size of a weight."""
        history, starts = self._history, [block.start for block in self._blocks]
        weight_sizes = Counter(b.size_bytes for b in history.blocks if b.origin.hint == "weights")
        for start, end, _ in self._passes:
            first, after = bisect_left(starts, start), bisect_left(starts, end)
            made = [block for block in self._blocks[first:after] if self._undecided(block)]
            settled = starts[after] if after < len(starts) else len(history.events)
            is_complete = end != NEVER and self._refusal_within(start, end) is None
            taken: Counter[int] = Counter()
            for block in sorted((b for b in made if b.end >= end), key=lambda b: -b.end):
                size_bytes = block.size_bytes
                taken[size_bytes] += 1
                is_like = not history.is_inspected and taken[size_bytes] <= weight_sizes[size_bytes]
                if is_like or (is_complete and block.end >= settled):
                    self._decided[block] = "gradients"

    def _find_optimizer_state(self) -> None:
        for run, settled in self._runs(lambda origin: origin.hint in ("step", "optimizer_state")):
            if self._refusal_within(run[0].start, settled) is None:
                for block in run:
                    if block.end >= settled and self._undecided(block):
                        self._decided[block] = "optimizer_state"
