"""The least time that any offloader needs for a step, from the model and the budget alone."""

from operator import add


def least_step(sizes, uses, budget_bytes, load):
    """A lower bound on the mean time of a repeated step, in bytes that the link could carry.

    A step uses the weights in the order of `uses`, one at a time. Each use lasts `load` times its
    weight's size, and needs that weight whole on the device. Copies may be of any size, in any
    order, and evicting is free.

    Take any use, and a later one. When the first ends, the device has at most the budget, and the
    first's weight is part of that. Every other byte of the weights used from the one to the other
    must cross the link before the second starts. So their starts are at least

        the first's compute + max(0, distinct bytes from the first to the second - budget)

    apart. Such gaps add up, and the bound is the longest chain of them from a use to the same use
    a step later. The chain through every use gives the compute. The single leap gives all weights
    less the budget, and a leap for each of forward and backward gives that twice.
    """
    count = len(uses)
    gaps = [_gaps_before(position, sizes, uses, budget_bytes, load) for position in range(count)]
    longest = 0
    for first in range(count):
        starts = [0]  # the latest first, as the gaps are
        for position in range(first + 1, first + count + 1):
            starts.insert(0, max(map(add, starts, gaps[position % count])))
        longest = max(longest, starts[0])
    return longest


def _gaps_before(position, sizes, uses, budget_bytes, load):
    """From each use of the step before this one, the nearest first."""
    seen, gaps = {uses[position]}, []
    for back in range(1, len(uses) + 1):
        seen.add(weight := uses[position - back])
        gaps.append(load * sizes[weight] + max(0, sum(sizes[each] for each in seen) - budget_bytes))
    return gaps
