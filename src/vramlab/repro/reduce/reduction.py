"""The fewest steps that still show a failure, by delta debugging.

The caller's `shows` decides whether a candidate counts. This module adds what no replay can tell:
some steps are there to be fair to the target, and without them a script could go on failing after
the bug is fixed. A reading keeps the waits and trims before it, a baseline keeps its warm-up, and
where amounts are judged a block keeps its free. Queued work keeps its gate, or the script would
fail on virtual GPUs only. A claim about the books keeps the proof that they rose, or a target that
stopped counting would pass for fixed.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from vramlab.gpu.functions import FUNCTIONS, NAMES
from vramlab.harness.halving import runs_to_drop
from vramlab.repro import record
from vramlab.repro.record import Step, has
from vramlab.steps.declaration import Trait

Shows = Callable[[list[Step]], bool]

_UNDOING_CALLS = {row.undone_by for row in FUNCTIONS.values()} | {"free_async", "destroy_pool"}


def reduce(
    steps: list[Step], shows: Shows, has_time: Callable[[], bool], *, keep_settling: bool = True
) -> list[Step]:
    """`shows(steps)` holds, and so does `shows` of the result. The last step stays the last."""

    def counts(candidate: list[Step]) -> bool:
        return has_time() and shows(candidate)

    while has_time():
        before = steps
        steps = _drop_steps(steps, counts, has_time, keep_settling)
        while simpler := next(filter(counts, _simpler_structures(steps, keep_settling)), None):
            steps = simpler
        if steps == before:
            break
    return steps


def _drop_steps(
    steps: list[Step], counts: Shows, has_time: Callable[[], bool], keep_settling: bool
) -> list[Step]:
    ties = _Ties(steps, keep_settling)
    kept, tried = frozenset(range(len(ties.leaves))), set()

    def try_without(places: Sequence[int]) -> None:
        nonlocal kept
        candidate = ties.closed(kept.difference(places))
        if candidate is not None and candidate < kept and candidate not in tried:
            tried.add(candidate)
            if counts(ties.steps_of(candidate)):
                kept = candidate

    try_without([place for place in kept if ties.leaves[place]["do"] == "expect"][:-1])
    try_without(ties.unread(kept))
    for run in runs_to_drop(lambda: sorted(kept)):
        if not has_time():
            break
        try_without(run)
    return ties.steps_of(kept)


class _Ties:
    """Which steps cannot do without which. A step is known by its place among the leaves."""

    def __init__(self, steps: list[Step], keep_settling: bool) -> None:
        self._steps = steps
        self.leaves = record.leaves(steps)
        self._places = {id(step): place for place, step in enumerate(self.leaves)}
        makers = {step["as"]: place for place, step in enumerate(self.leaves) if "as" in step}
        self._inputs = [
            {makers[name] for name in record.references(step["args"]) if name in makers}
            for step in self.leaves
        ]
        self._last = {self._places[id(step)] for step in record.leaves(steps[-1:])}
        self._wanted: dict[int, set[int]] = defaultdict(set)
        self._tie_by_meaning()
        self._tie_streams()
        self._tie_proof_of_counting()
        if keep_settling:
            for body in [steps, *(body for s in record.walk(steps) for body in record.bodies(s))]:
                self._tie_settling(body)

    def closed(self, places: frozenset[int]) -> frozenset[int] | None:
        """Without the steps whose inputs are gone, and with those that the rest want."""
        kept = {place for place, step in enumerate(self.leaves) if step["do"] == "start"}
        if len(self._last) == 1:
            places |= self._last
        for place in sorted(places):
            if self._inputs[place] <= kept:
                kept.add(place)
        pending = list(kept)
        while pending:
            place = pending.pop()
            added = (self._wanted[place] | self._inputs[place]) - kept
            kept |= added
            pending += added
        return frozenset(kept) if kept & self._last else None

    def unread(self, kept: frozenset[int]) -> list[int]:
        read = {source for place in kept for source in self._inputs[place]}
        return [place for place in kept - read if has(self.leaves[place], Trait.OBSERVES)]

    def steps_of(self, kept: frozenset[int]) -> list[Step]:
        def keep(step: Step) -> list[Step]:
            if "threads" in step:
                step = step | {"threads": [body for body in step["threads"] if body]}
            stays = self._places[id(step)] in kept if "args" in step else any(record.bodies(step))
            return [step] if stays else []

        return record.rewrite(self._steps, keep)

    def _tie_by_meaning(self) -> None:
        by_action = defaultdict(set)
        for place, step in enumerate(self.leaves):
            by_action[step["do"]].add(place)
        judges_amounts = record.any_has(self._steps, Trait.MEASURES)
        looped = {
            self._places[id(step)]
            for loop in record.walk(self._steps)
            for step in record.leaves(loop.get("steps", []))
        }
        for place, step in enumerate(self.leaves):
            action, inputs = step["do"], self._inputs[place]
            if _gives_back(step) and (judges_amounts or place in looped):
                for source in inputs:
                    is_result = self.leaves[source]["do"] == "output"
                    for maker in self._inputs[source] if is_result else [source]:
                        self._wanted[maker].add(place)
            elif _function(step) == "map":
                # Some drivers let copies through without it, but no vendor promises that.
                later_places = range(place, len(self.leaves))
                grants = (p for p in later_places if _function(self.leaves[p]) == "set_access")
                self._wanted[place].update(itertools.islice(grants, 1))
            elif action == "inject":
                later = sorted(stop for stop in by_action["stop_injecting"] if stop > place)
                self._wanted[place].update(later[:1])
            elif action == "exhaust" or step["args"].get("may_refuse"):
                self._wanted[place] |= by_action["leave_free"] | by_action["set_budget"]

    def _tie_streams(self) -> None:
        """Work keeps what orders it, and its gate: virtual streams run late without one."""
        streams: list[set[int]] = []
        for inputs in self._inputs:
            named = {place for place in inputs if self.leaves[place]["do"] == "stream"}
            streams.append(named or {stream for place in inputs for stream in streams[place]})
        by_stream = defaultdict(list)
        for place, step in enumerate(self.leaves):
            if has(step, Trait.ORDERS):
                for stream in streams[place]:
                    by_stream[stream].append(place)
        for place, step in enumerate(self.leaves):
            if has(step, Trait.QUEUES):
                for tie in (tie for stream in streams[place] for tie in by_stream[stream]):
                    if self.leaves[tie]["do"] == "record_stream":
                        belongs = self._inputs[tie] == self._inputs[place]
                    else:
                        belongs = tie < place
                    self._wanted[place] |= {tie} if belongs else set()

    def _tie_proof_of_counting(self) -> None:
        claims = [
            place
            for place, step in enumerate(self.leaves)
            if step["do"] == "expect"
            and any(self.leaves[source]["do"] == "counted" for source in self._inputs[place])
        ]
        for last in self._last.intersection(claims):
            rises = [
                p for p in claims if p < last and self.leaves[p]["args"]["claim"]["op"] == ">="
            ]
            self._wanted[last].update(rises[-1:])

    def _tie_settling(self, body: list[Step]) -> None:
        for index, step in enumerate(body):
            if _gives_back(step) and body is not self._steps:  # a free may take a wait to land
                waits = (later for later in body[index:] if has(later, Trait.SETTLES))
                self._wanted[self._places[id(step)]].update(self._places[id(w)] for w in waits)
            elif has(step, Trait.MEASURES):
                for earlier in _preparation(body[:index], is_baseline=has(step, Trait.BASELINE)):
                    places = (self._places[id(leaf)] for leaf in record.leaves([earlier]))
                    self._wanted[self._places[id(step)]].update(places)


def _function(step: Step) -> str:
    """The table's name for the driver function that the step calls, if it calls one."""
    return NAMES.get(step["args"]["function"], "") if step["do"] == "call" else ""


def _gives_back(step: Step) -> bool:
    return has(step, Trait.GIVES_BACK) or _function(step) in _UNDOING_CALLS


def _preparation(earlier: list[Step], *, is_baseline: bool) -> Iterator[Step]:
    """The waits and trims just before a reading, and before a baseline the warm-up too."""
    for step in reversed(earlier):
        if has(step, Trait.SETTLES):
            yield step
        elif not (has(step, Trait.INERT) or step["do"] == "switch_thread"):
            if not (is_baseline and step["do"] == "rounds"):
                return
            yield step


def _simpler_structures(steps: list[Step], keep_settling: bool) -> Iterator[list[Step]]:
    """Threads in turn, loops with fewer rounds, and smaller batches."""
    for index, step in enumerate(steps):
        before, after = steps[:index], steps[index + 1 :]
        warms_up = keep_settling and any(
            has(later, Trait.BASELINE)
            and any(found is step for found in _preparation(steps[:place], is_baseline=True))
            for place, later in enumerate(steps)
            if place > index
        )
        if step["do"] == "together":
            yield [*before, *(inner for body in step["threads"] for inner in body), *after]
        elif step["do"] == "allocate_many" and (times := step["args"]["times"]) > 1:
            yield [*before, step | {"args": step["args"] | {"times": (times + 1) // 2}}, *after]
        elif step["do"] == "rounds" and not warms_up:
            yield [*before, *step["steps"], *after]
            if step["times"] > 3:
                yield [*before, step | {"times": (step["times"] + 1) // 2}, *after]
