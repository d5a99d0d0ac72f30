"""Every short sequence of allocating, using and freeing, over three streams and two devices.

Streams and devices are numbered in the order in which they first appear, so no sequence is another
with the names exchanged. Each ends with an allocation after a free, where a mistake can show.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

MOST_STREAMS = 3


class Place(NamedTuple):
    device: int
    stream: int


class Move(NamedTuple):
    action: Literal["allocate", "outgrow", "use", "free"]
    """To outgrow is to ask for more than the target holds, so that it has to search and grow."""
    place: Place | None = None
    block: int = 0
    """Which allocation of the sequence is used or freed."""


def sequences(length: int, devices: int, *, with_use: bool) -> Iterator[tuple[Move, ...]]:
    """`with_use` adds uses on a stream other than the block's own, which have to be recorded."""

    def extend(moves: tuple[Move, ...]) -> Iterator[tuple[Move, ...]]:
        if len(moves) < length:
            for move in _next_moves(moves, min(devices, 2), with_use):
                yield from extend((*moves, move))
        elif _can_show_a_mistake(moves):
            yield moves

    return extend(())


def _next_moves(moves: tuple[Move, ...], devices: int, with_use: bool) -> Iterator[Move]:
    places = list(dict.fromkeys(move.place for move in moves if move.place))
    if len(places) < MOST_STREAMS:
        seen_devices = len({place.device for place in places})
        places += [Place(d, len(places)) for d in range(min(seen_devices + 1, devices))]
    for place in places:
        yield Move("allocate", place)
        if moves and all(move.action != "outgrow" for move in moves):
            yield Move("outgrow", place)
    homes = [move.place for move in moves if move.action in ("allocate", "outgrow")]
    for block, home in enumerate(homes):
        if home is None or Move("free", block=block) in moves:
            continue
        yield Move("free", block=block)
        for place in places if with_use else ():
            if place.device == home.device and place != home:
                yield Move("use", place, block)


def _can_show_a_mistake(moves: tuple[Move, ...]) -> bool:
    freed = {move.block for move in moves if move.action == "free"}
    used = {move.block for move in moves if move.action == "use"}
    return moves[-1].action in ("allocate", "outgrow") and bool(freed) and used <= freed
