"""What makes a method a step, and all that the harness and the reducer need to know about one."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

_Method = TypeVar("_Method", bound=Callable[..., Any])


class Trait(enum.Flag):
    NONE = 0
    USES_DEVICE = enum.auto()  # its `device`, which is waited for from then on
    EXACT = enum.auto()  # needs the virtual driver
    FILLS = enum.auto()  # may take all that is left of some kind of memory
    INERT = enum.auto()  # takes no memory, gives none back and queues no work
    OBSERVES = enum.auto()  # is of no use unless a claim reads it
    MEASURES = enum.auto()  # gives an amount of memory, which is fair only after settling
    BASELINE = enum.auto()  # later amounts are compared with it, so it needs a warm-up too
    SETTLES = enum.auto()  # lets memory reach its final place
    GIVES_BACK = enum.auto()  # what its arguments hold
    ALL_BLOCKS = enum.auto()  # may look at every live block
    QUEUES = enum.auto()  # work on a stream
    ORDERS = enum.auto()  # the work on a stream
    NEVER_WAITS = enum.auto()  # for a gate, unless the stream's queue is full

    AMOUNT = INERT | OBSERVES | MEASURES


class Declaration(NamedTuple):
    method: str
    traits: Trait


DECLARATIONS: dict[str, Declaration] = {}
"""By the name that stands in records. Results store those, so none may be dropped or renamed."""


def step(traits: Trait = Trait.NONE, *, recorded_as: str = "") -> Callable[[_Method], _Method]:
    def declare(method: _Method) -> _Method:
        DECLARATIONS[recorded_as or method.__name__] = Declaration(method.__name__, traits)
        return method

    return declare
