"""Allocating and freeing from a warm cache, among live blocks that have holes between them."""

import json
import random
import time

import torch

import vramlab

PAIRS = 4000
ROUNDS = 25
LIVE_COUNTS = (100, 10_000)


def sizes(chance, count, most_power):
    return [round(2 ** chance.uniform(9, most_power)) for _ in range(count)]


def patterns():
    """Each step is a size, and which of the blocks in flight to free first."""
    chance = random.Random(0)
    shapes = sizes(chance, 32, 25)
    return {
        "one size": [(4096, 0)] * PAIRS,
        "32 sizes": [(chance.choice(shapes), 0) for _ in range(PAIRS)],
        "32 sizes, freed out of order": [
            (chance.choice(shapes), chance.randrange(16)) for _ in range(PAIRS)
        ],
        "ever new sizes": [(size_bytes, 0) for size_bytes in sizes(chance, PAIRS, 25)],
        "ever new sizes, freed out of order": [
            (size_bytes, chance.randrange(16)) for size_bytes in sizes(chance, PAIRS, 25)
        ],
        "ever new sizes to 4 MiB, 1,000 in flight": [
            (size_bytes, chance.randrange(1000)) for size_bytes in sizes(chance, PAIRS, 22)
        ],
    }


def time_us(allocate, free, steps):
    count = max(16, *(slot + 1 for _, slot in steps))
    in_flight = [allocate(512, device=0, stream=0) for _ in range(count)]
    started_s = time.thread_time()
    for size_bytes, slot in steps:
        free(in_flight[slot])
        in_flight[slot] = allocate(size_bytes, device=0, stream=0)
    elapsed_s = time.thread_time() - started_s
    for address in in_flight:
        free(address)
    return elapsed_s / len(steps) * 1e6


def crowd(allocate, free, count):
    blocks = [allocate(size, device=0, stream=0) for size in sizes(random.Random(1), 2 * count, 18)]
    for address in blocks[::2]:
        free(address)
    return blocks[1::2]


def main():
    torch.cuda.init()
    theirs = torch.cuda.caching_allocator_alloc, torch.cuda.caching_allocator_delete
    all_steps = patterns()
    figures = {name: [{"live": count} for count in LIVE_COUNTS] for name in all_steps}
    # Everything takes turns, so that a busy moment does not fall on one figure alone.
    for _ in range(ROUNDS // 5):
        for column, count in enumerate(LIVE_COUNTS):
            with vramlab.Allocator() as allocator:
                sides = {"ours_us": (allocator.allocate, allocator.free), "torch_us": theirs}
                crowd(*sides["ours_us"], count)
                held_by_torch = crowd(*theirs, count)
                for name, steps in all_steps.items():
                    best = figures[name][column]
                    for side in [*sides] * 5:
                        best[side] = min(best.get(side, 1e9), time_us(*sides[side], steps))
            for address in held_by_torch:
                torch.cuda.caching_allocator_delete(address)
            torch.cuda.empty_cache()
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
