"""Every short sequence of allocating, using and freeing. Nothing is left to chance but sizes.

A quick run plays all sequences of four moves and a sample of those with five; `full` goes one
further.
"""

import pytest

from vramlab.harness.sequences import sequences
from vramlab.sizes import KiB, MiB

pytestmark = [
    pytest.mark.allocator,
    pytest.mark.fills,
    pytest.mark.races(briefly=True),
    pytest.mark.only(platform="linux"),
    pytest.mark.time_limit(600),
]


@pytest.mark.axes("current_device")
def test_every_short_sequence(new_lab, worker, draws, effort):
    """No order of a few allocations, uses and frees on three streams and two devices does harm."""
    lab = new_lab()
    lab.start()
    length = 4 if worker.depth == "quick" else 5
    shape = {"devices": len(lab.devices), "with_use": lab.offers("record_stream")}
    longer = list(sequences(length + 1, **shape))
    for moves in [*sequences(length, **shape), *draws.sample(longer, effort(48))]:
        lab = new_lab()
        lab.start()
        sizes = [draws.between(256, 256 * KiB), draws.between(MiB, 8 * MiB)]
        play(lab, moves, sizes, default_stream=draws.randrange(4))
        lab.finish()


def play(lab, moves, sizes, default_stream):
    """An allocation takes a block of each size, and leaves a write to it queued."""
    places = dict.fromkeys(move.place for move in moves if move.place)
    streams = {p: lab.stream(p.device, default=p.stream == default_stream) for p in places}
    if not lab.conditions.exact:  # where races are seen by their clocks, waiting would add nothing
        lab.gate(streams[moves[0].place])
    allocations, latest_users, outsize = [], {}, None
    for action, place, number in moves:
        if action == "free":
            for block in allocations[number]:
                lab.free_and_inspect(block)
        elif action == "use":
            for block in allocations[number]:
                lab.wait(streams[place], latest_users.get(block, block.stream))
                lab.record_stream(block, streams[place])
                lab.write(block, streams[place])
                latest_users[block] = streams[place]
        elif action == "outgrow":
            allocations.append([lab.allocate_and_inspect(outsize, streams[place], may_refuse=True)])
        else:
            allocations.append([lab.allocate_and_inspect(size, streams[place]) for size in sizes])
            # An arena that cannot be emptied would otherwise double with every sequence.
            outsize = outsize or (
                4 * sum(sizes) if lab.is_half_full() else lab.beyond_the_slabs_of(allocations[0])
            )
    for stream in list(streams.values())[:0:-1]:  # the first stream's work is the last to run
        lab.synchronize(stream)
    lab.synchronize()
    lab.expect(lab.damage() == 0, "work queued before a free does not reach the next owner")
