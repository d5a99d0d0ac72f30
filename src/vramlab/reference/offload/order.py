"""Guessing which groups are needed next. A wrong guess costs a copy, never a wrong result."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple


class Use(NamedTuple):
    group: int
    backward: bool


class Order:
    """Expects what followed each use last time, and at first the order in which groups are listed.

    So one step teaches it a model's real order, and whether backward follows forward. The
    use before the latest tells apart the two places of a tied group.
    """

    def __init__(self, group_count: int) -> None:
        self._group_count = group_count
        self._followers: dict[Use | tuple[Use | None, Use], Use] = {}
        self._previous: Use | None = None
        self._latest: Use | None = None

    def observe(self, use: Use) -> None:
        if self._latest and self._latest != use:
            self._followers[self._latest] = self._followers[self._previous, self._latest] = use
            self._previous = self._latest
        self._latest = use

    def upcoming(self) -> Iterator[int]:
        """Groups in the order expected, on into the next step."""
        return (use.group for _, use in islice(self._coming(), 2 * self._group_count))

    def step(self) -> list[int]:
        """The groups of the uses that are expected to repeat, from the lowest use on."""
        seen: dict[tuple[Use, Use], int] = {}
        for pair in self._coming():
            if pair in seen:
                uses = [use for _, use in seen][seen[pair] :]
                first = uses.index(min(uses, key=lambda use: (use.backward, use.group)))
                return [use.group for use in uses[first:] + uses[:first]]
            seen[pair] = len(seen)
        return []

    def _coming(self) -> Iterator[tuple[Use, Use]]:
        """Each use, after the one before it, without end."""
        previous, use = self._previous, self._latest
        while use:
            known = self._followers.get((previous, use)) or self._followers.get(use)
            previous, use = use, known or self._listed_after(use)
            yield previous, use

    def _listed_after(self, use: Use) -> Use:
        if use.backward and use.group > 0:
            return Use(use.group - 1, backward=True)
        return Use(0 if use.backward else (use.group + 1) % self._group_count, backward=False)
