"""One offloaded model at run time: when its steps begin, and how long its groups are held."""

import functools
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from vramlab.reference.interrupts import clean_ups, shielded
from vramlab.reference.offload import BudgetError, Group, HostRange, Model
from vramlab.reference.pytorch.card import Hold, SharedCard, release

_ARRIVALS_SHARE = 64  # of the card


class _OpenCalls(threading.local):
    def __init__(self) -> None:
        self.open: dict[int, list[Hold]] = {}
        """The modules whose forward is running, outermost first, and what each is holding."""


class Place(NamedTuple):
    """A weight's place in one arrangement of a model. A later arrangement makes it void."""

    model: Model
    group: int
    position: int


class Streamer:
    """One stay of a model on a GPU. Weights that outlive it are copied for each use."""

    def __init__(self, card: SharedCard, device: Any, review: Callable[[bool], None]) -> None:
        """`review` brings the model's weights in line, and is told whether a step is beginning."""
        self.card = card
        self.device = device
        self.model: Model | None = None
        self.is_open = True
        self.needs_review = False
        self.vacated: list[object] = []
        """Something for each place whose weight has gone."""
        self.totals: Counter[str] = Counter()
        """The figures of `stats()` that the present arrangement does not count itself."""
        self.unloaded_bytes = 0
        """The weights of the last arrangement, which are on the host until there is another."""
        self._review = review
        self._arrived_bytes = 0
        self._groups: list[Group] = []
        self._hosts: object = None
        self._budget_bytes = 0
        self._calls = _OpenCalls()
        self._called_in_step: set[int] = set()
        self._backward = -1
        self._node_holds: list[Hold] = []
        # Not a method: autograd's thread keeps its callbacks for a while, and would keep the model.
        self._end_node = functools.partial(_let_go, card, self._node_holds)
        _streamers.add(weakref.ref(self, _streamers.discard))

    @property
    def is_running(self) -> bool:
        return bool(self._calls.open) or _in_backward()

    def load(self, hosts: Sequence[Sequence[Any]], budget_bytes: int, **options: Any) -> Model:
        """Take over groups of storages on the host."""
        groups = [Group(HostRange(each.data_ptr(), each.nbytes()) for each in g) for g in hosts]
        with self.card.locked():
            self.model = model = self.card.load(groups, budget_bytes=budget_bytes, **options)
            self._groups, self._hosts, self._budget_bytes = groups, hosts, budget_bytes
        return model

    def unload(self) -> None:
        with self.card.locked():
            if self.model:
                self.unloaded_bytes = sum(group.weight_bytes for group in self._groups)
                self.card.unload(self.model)
                stats = self.model.stats()
                for name in ("copied_bytes", "evicted_bytes", "misses"):
                    self.totals[name] += getattr(stats, name)
            self.model = self._hosts = None
            self.vacated.clear()

    def abandon(self) -> None:
        """For a finalizer, which must not wait."""
        model, hosts = self.model, self._hosts
        self.model, self._hosts, self.is_open = None, None, False
        if model:
            self.card.abandon(model, hosts)

    def is_in_use(self) -> bool:
        """Whether a raw kernel, or another thread, has an address. The caller has the lock."""
        self.card.release_lingering()
        return self.model is not None and self.model.is_in_use

    def note_arrival(self, size_bytes: int) -> None:
        """The program has given some weight other memory. Do not let much of that pile up."""
        self.needs_review = True
        self._arrived_bytes += size_bytes
        most_bytes = min(self.card.capacity_bytes // _ARRIVALS_SHARE, self._budget_bytes)
        if self._arrived_bytes > most_bytes:
            self._arrived_bytes = 0
            self._review(False)

    def enter(self, module: Any, _args: object) -> None:
        self.leave(module)  # a BaseException skips the hook that does this
        if not self.is_running:
            # Callers such as `generate` and `decode` go round the top module. Whichever modules
            # they do call, a step has ended when one comes again.
            if id(module) in self._called_in_step or not self._called_in_step:
                self._called_in_step.clear()
                self._begin_step()
            self._called_in_step.add(id(module))
        self._calls.open[id(module)] = []

    def leave(self, module: Any, *_: object) -> None:
        while id(module) in self._calls.open:
            self._leave_innermost()

    def leave_all(self) -> None:
        while self._calls.open:
            self._leave_innermost()

    @contextmanager
    def using(self, places: Iterable[Place]) -> Iterator[dict[Place, int]]:
        """Addresses for work queued on the current stream. None if the budget cannot hold all."""
        with self.card.locked():
            places = [place for place in places if place.model is self.model]
            holds = self._hold({place.group for place in places})
            try:
                addresses = {hold.group: hold.addresses for hold in holds}
                yield {each: addresses[each.group][each.position] for each in places if holds}
            finally:
                if self.is_running:
                    self.card.linger(holds)
                else:
                    release(holds)

    def lend(self, place: Place) -> int | None:
        """An address for a raw kernel: good until the running module or autograd node returns."""
        with self.card.locked():
            if place.model is not self.model or not (holds := self._hold({place.group})):
                return None
            if self._calls.open:
                next(reversed(self._calls.open.values())).extend(holds)
            else:
                self._node_holds.extend(holds)
                if node := torch._C._current_autograd_node():
                    node.register_hook(self._end_node)
            return holds[0].addresses[place.position]

    def refresh(self, place: Place) -> None:
        with self.card.locked():
            if place.model is self.model:
                self.card.release_lingering()
                place.model.refresh(place.group)

    def wait_for_copies(self) -> None:
        with self.card.locked():
            if self.model:
                self.model.wait_for_copies()

    def _begin_step(self) -> None:
        with self.card.locked():
            release(self._node_holds)
            self._arrived_bytes = 0
            if self.needs_review or self.vacated:
                self._review(True)
            if self.model:
                self.card.begin_step(self.model)

    def _leave_innermost(self) -> None:
        holds = self._calls.open.popitem()[1]
        if holds or not self.is_running:  # else the next module may want the same group
            _let_go(self.card, holds)
        if self.card.symptoms and not self.is_running:
            self.card.symptoms.end_forward(sys.exception())

    def _hold(self, groups: set[int]) -> list[Hold]:
        backward = torch._C._current_graph_task_id()
        if backward not in (-1, self._backward):
            self._backward = backward
            engine = torch.autograd.Variable._execution_engine
            engine.queue_callback(self._end_node)
            if self.card.symptoms:
                engine.queue_callback(self.card.symptoms.begin_backward(backward))
        needed_bytes = sum(self._groups[group].weight_bytes for group in groups)
        if not ((model := self.model) and groups) or needed_bytes > self._budget_bytes:
            return []
        largest_first = sorted(groups, key=lambda group: (-self._groups[group].size_bytes, group))
        stream = torch.cuda.current_stream(self.device).cuda_stream
        try:
            return self.card.hold(model, largest_first, stream, backward != -1)
        except BudgetError:
            return []


_streamers: set[weakref.ref[Streamer]] = set()


def note_arrival(size_bytes: int) -> None:
    """A tensor does not know which model has it, so all are told."""
    for streamer in _open_streamers():
        streamer.note_arrival(size_bytes)


def _open_streamers() -> list[Streamer]:
    references = _streamers.copy()  # in one step, since another thread may be loading
    return [streamer for each in references if (streamer := each()) and streamer.is_open]


def _leave_interrupted_calls() -> None:
    """PyTorch calls no forward hook on a KeyboardInterrupt."""
    for streamer in _open_streamers():
        streamer.leave_all()


clean_ups.append(_leave_interrupted_calls)


@shielded
def _let_go(card: SharedCard, holds: list[Hold], *_: object) -> None:
    with card.locked():
        release(holds)
        card.release_lingering()


def _in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)
