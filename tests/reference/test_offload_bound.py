"""The benchmark's bound, against every schedule of tiny models."""

import runpy
from functools import cache
from pathlib import Path

import pytest

BOUND = Path(__file__).parents[2] / "benchmarks" / "offload_bound.py"
least_step = runpy.run_path(str(BOUND))["least_step"]


def one_tick_later(held, sizes, budget_bytes, in_use):
    """The link may bring one byte, in a free place or that of a weight that is not in use."""
    yield held
    for wanted in (each for each, size in enumerate(sizes) if held[each] < size):
        more = [*held]
        more[wanted] += 1
        if sum(more) <= budget_bytes:
            yield tuple(more)
        for victim in (each for each, size in enumerate(held) if size and each != in_use):
            yield tuple(size - (each == victim) for each, size in enumerate(more))


def best_step(sizes, uses, budget_bytes, load):
    """By brute force: the ticks that the best schedule needs for four more steps, over four."""
    ticks = [weight for weight in uses for _ in range(int(load * sizes[weight]))]
    moves = cache(lambda held, in_use: set(one_tick_later(held, sizes, budget_bytes, in_use)))
    furthest, progress = {(0,) * len(sizes): 0}, [0]
    while progress[-1] < 8 * len(ticks):
        before, furthest = furthest, {}
        for held, done in before.items():
            weight = ticks[done % len(ticks)]
            for works in {False, held[weight] == sizes[weight]}:
                for later in moves(held, weight if works else None):
                    furthest[later] = max(furthest.get(later, 0), done + works)
        progress.append(max(furthest.values()))
    return (progress.index(8 * len(ticks)) - progress.index(4 * len(ticks))) / 4


@pytest.mark.parametrize("load", [0.5, 1])
@pytest.mark.parametrize("uses", [[0, 1, 2], [0, 1, 2, 2, 1, 0], [0, 1, 0, 2]])
@pytest.mark.parametrize("sizes", [(2, 2, 2), (2, 4, 2)])
def test_no_schedule_beats_the_bound_and_the_best_comes_close(sizes, uses, load):
    for budget_bytes in range(max(sizes), sum(sizes) + 1):
        bound = least_step(sizes, uses, budget_bytes, load)
        assert bound <= best_step(sizes, uses, budget_bytes, load) <= 1.125 * bound, budget_bytes


def test_what_the_budget_cannot_hold_is_copied_once_for_each_direction():
    sizes, forward = [5, 3, 8, 4], [0, 1, 2, 3]
    assert least_step(sizes, forward, 16, load=0) == 4
    assert least_step(sizes, forward + forward[::-1], 16, load=0) == 8
