"""One offloaded model at run time: when its steps begin, and how long its groups are held."""

import functools
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from vramlab.reference.interrupts import clean_ups, shielded
from vramlab.reference.offload import Group, HostRange
from vramlab.reference.pytorch.card import Hold, SharedCard, release


class _OpenCalls(threading.local):
    def __init__(self) -> None:
        self.open: dict[int, list[Hold]] = {}
        """The modules whose forward is running, outermost first, and what each is holding."""


class Streamer:
    """The model's weights and hooks keep this alive. When they go, so does its memory."""

    def __init__(
        self, card: SharedCard, device: Any, groups: Sequence[Sequence[Any]], **options: Any
    ) -> None:
        self.card = card
        self.device = device
        self.written_back_bytes = 0
        self._groups = [Group(HostRange(t.data_ptr(), t.nbytes) for t in each) for each in groups]
        self._calls = _OpenCalls()
        self._called_in_step: set[int] = set()
        self._backward = -1
        self._node_holds: list[Hold] = []
        # Not a method: autograd's thread keeps its callbacks for a while, and would keep the model.
        self._end_node = functools.partial(_let_go, card, self._node_holds)
        with card.locked():
            self.model = card.load(self._groups, **options)
        self._finalizer = weakref.finalize(self, card.abandon, self.model, groups)
        _streamers.add(weakref.ref(self, _streamers.discard))

    @property
    def is_loaded(self) -> bool:
        return self._finalizer.alive

    @property
    def is_running(self) -> bool:
        return bool(self._calls.open) or _in_backward()

    def unload(self) -> None:
        with self.card.locked():
            self.card.unload(self.model)
            self._finalizer.detach()

    def enter(self, module: Any, _args: object) -> None:
        self.leave(module)  # a BaseException skips the hook that does this
        if self.is_loaded and not self.is_running:
            # Callers such as `generate` and `decode` go round the top module. Whichever modules
            # they do call, a step has ended when one comes again.
            if id(module) in self._called_in_step or not self._called_in_step:
                self._called_in_step.clear()
                with self.card.locked():
                    release(self._node_holds)
                    self.card.begin_step(self.model)
            self._called_in_step.add(id(module))
        self._calls.open[id(module)] = []

    def leave(self, module: Any, *_: object) -> None:
        while id(module) in self._calls.open:
            self._leave_innermost()

    def leave_all(self) -> None:
        while self._calls.open:
            self._leave_innermost()

    @contextmanager
    def using(self, groups: set[int]) -> Iterator[dict[int, list[int]]]:
        """The addresses of these groups' weights, for work queued on the current stream."""
        with self.card.locked():
            holds = self._hold(groups)
            try:
                yield {hold.group: hold.addresses for hold in holds}
            finally:
                if self.is_running:
                    self.card.linger(holds)
                else:
                    release(holds)

    @shielded
    def lend(self, group: int) -> list[int]:
        """Addresses for a raw kernel: good until the running module or autograd node returns."""
        with self.card.locked():
            (hold,) = self._hold({group})
            if self._calls.open:
                next(reversed(self._calls.open.values())).append(hold)
            else:
                self._node_holds.append(hold)
                if node := torch._C._current_autograd_node():
                    node.register_hook(self._end_node)
            return hold.addresses

    @shielded
    def refresh(self, group: int) -> None:
        with self.card.locked():
            self.card.release_lingering()
            self.model.refresh(group)

    @shielded
    def wait_for_copies(self) -> None:
        with self.card.locked():
            if self.is_loaded:
                self.model.wait_for_copies()

    def _leave_innermost(self) -> None:
        holds = self._calls.open.popitem()[1]
        if holds or not self.is_running:  # else the next module may want the same group
            _let_go(self.card, holds)

    def _hold(self, groups: set[int]) -> list[Hold]:
        backward = torch._C._current_graph_task_id()
        if backward not in (-1, self._backward):
            self._backward = backward
            torch.autograd.Variable._execution_engine.queue_callback(self._end_node)
        largest_first = sorted(groups, key=lambda group: (-self._groups[group].size_bytes, group))
        stream = torch.cuda.current_stream(self.device).cuda_stream
        return self.card.hold(self.model, largest_first, stream, backward != -1)


_streamers: set[weakref.ref[Streamer]] = set()


def _leave_interrupted_calls() -> None:
    """PyTorch calls no forward hook on a KeyboardInterrupt."""
    for reference in _streamers.copy():  # in one step, since another thread may be loading
        if streamer := reference():
            streamer.leave_all()


clean_ups.append(_leave_interrupted_calls)


@shielded
def _let_go(card: SharedCard, holds: list[Hold], *_: object) -> None:
    with card.locked():
        release(holds)
        card.release_lingering()


def _in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)
