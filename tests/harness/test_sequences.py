"""The enumeration is checked against a plain search that knows nothing of symmetry."""

import itertools

import pytest

from vramlab.harness.sequences import Move, Place, sequences

PLACES = [Place(device, stream) for device in range(2) for stream in range(3)]


def renamed(moves):
    """With devices and streams numbered as they appear."""
    places = list(dict.fromkeys(move.place for move in moves if move.place))
    devices = list(dict.fromkeys(place.device for place in places))
    names = {p: Place(devices.index(p.device), number) for number, p in enumerate(places)}
    return tuple(move._replace(place=names.get(move.place)) for move in moves)


def is_wanted(moves):
    homes, freed, used = [], set(), set()
    for action, place, block in moves:
        if action in ("allocate", "outgrow"):
            homes.append(place)
        elif block >= len(homes) or block in freed:
            return False
        elif action == "free":
            freed.add(block)
        elif place == homes[block] or place.device != homes[block].device:
            return False
        else:
            used.add(block)
    actions = [move.action for move in moves]
    is_small = len({move.place for move in moves} - {None}) <= 3 and actions.count("outgrow") <= 1
    ends_well = actions[0] == "allocate" and actions[-1] in ("allocate", "outgrow")
    return is_small and ends_well and bool(freed) and used <= freed


@pytest.mark.parametrize("length", [3, 4])
def test_each_sequence_stands_once_up_to_symmetry(length):
    alphabet = [Move(action, place) for action in ("allocate", "outgrow") for place in PLACES]
    alphabet += [Move("free", block=block) for block in range(2)]
    alphabet += [Move("use", place, block) for place in PLACES for block in range(2)]
    starts = [Move("allocate", PLACES[0])]
    every = itertools.product(starts, *[alphabet] * (length - 1))
    found = list(sequences(length, 2, with_use=True))
    assert len(found) == len(set(found))
    assert set(found) == {renamed(moves) for moves in every if is_wanted(moves)}
