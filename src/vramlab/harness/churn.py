"""Random work that takes an allocator's paths in combinations that no directed test has."""

import random
from collections.abc import Sequence

from vramlab.harness.allocators import AllocatorLab
from vramlab.sizes import MiB, round_up
from vramlab.steps.allocators import Block
from vramlab.steps.common import Stream

__tracebackhide__ = True


def churn(
    lab: AllocatorLab,
    rng: random.Random,
    streams: Sequence[Stream],
    moves: int,
    *,
    largest_bytes: int = 16 * MiB,
    most_live: int = 24,
    trim_share: float = 0.02,
    may_refuse: bool = False,
    whole_pages: bool = False,
) -> list[Block]:
    """Returns the blocks that are still live. No move depends on the target's answers.

    The driver rounds a large allocation up without a word, which `whole_pages` leaves no room for.
    """
    # Sizes of every order of magnitude, and a few that come back, as a model's do.
    usual = [int(largest_bytes * 16 ** -rng.random()) for _ in range(3)]
    live: list[Block] = []
    for _ in range(moves):
        if len(live) < rng.randrange(most_live):
            size_bytes = rng.choice([rng.choice(usual), int(largest_bytes ** rng.random())])
            if whole_pages and size_bytes > MiB // 2:
                size_bytes = round_up(size_bytes, 2 * MiB)
            stream = rng.choice(streams)
            live.append(lab.allocate_and_inspect(size_bytes, stream, may_refuse=may_refuse))
        elif live:
            _use_and_free(lab, rng, streams, live.pop(rng.randrange(len(live))))
        if rng.random() < trim_share:
            lab.trim()
        if rng.random() < 0.05:
            lab.synchronize(rng.choice(streams))
    return live


def _use_and_free(
    lab: AllocatorLab, rng: random.Random, streams: Sequence[Stream], block: Block
) -> None:
    if rng.random() < 0.3:  # not always, because reading waits for the stream
        lab.expect(lab.damage(block) == 0, "a live block keeps its contents")
    user = block.stream
    if lab.offers("record_stream") and rng.random() < 0.4:
        neighbours = [stream for stream in streams if stream.device == user.device]
        for user in rng.choices(neighbours, k=rng.randint(1, 3)):
            lab.record_stream(block, user)
        lab.wait(user, block.stream)
    if rng.random() < 0.8:
        lab.write(block, user)  # still queued at the free
    lab.free_and_inspect(block)
