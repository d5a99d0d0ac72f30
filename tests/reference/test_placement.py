"""The decisions that need no driver: placement, the residency plan and the order of use."""

import random
from itertools import islice, pairwise

import pytest

from vramlab.reference.offload import Group, HostRange
from vramlab.reference.offload.layout import Layout
from vramlab.reference.offload.order import Order, Use
from vramlab.reference.offload.plan import Planner
from vramlab.reference.pool import Pool
from vramlab.reference.regions import Region
from vramlab.sizes import MiB


class Addresses(Region):
    is_backed = back = unback = release = staticmethod(lambda *_: True)


def pool_over(*ranges):
    pool = Pool(stream=0)
    for each in ranges:
        pool.add_region(Addresses(*each))
    return pool


def test_the_smallest_hole_that_fits_is_taken_oldest_region_first():
    pool = pool_over((100, 50), (300, 20), (200, 20), (400, 10))
    assert pool.best_fit(11).address == 300
    assert pool.best_fit(51) is None


def test_adjacent_regions_never_merge():
    pool = pool_over((100, 50), (150, 50))
    pool.put_back(pool.take(pool.best_fit(50), 50))
    assert pool.best_fit(51) is None


def test_blocks_never_overlap_and_merge_back_into_one():
    pool, live, rng = pool_over((0, 1 << 20)), [], random.Random(0)
    for _ in range(2000):
        if live and rng.random() < 0.48:
            pool.put_back(live.pop(rng.randrange(len(live))))
        else:
            size_bytes = rng.randint(1, 40)
            live.append(pool.take(pool.best_fit(size_bytes), size_bytes))
    tiles = sorted(live + pool.idle_blocks(), key=lambda block: block.address)
    assert all(a.address + a.size_bytes == b.address for a, b in pairwise(tiles))
    for block in live:
        pool.put_back(block)
    assert [(idle.address, idle.size_bytes) for idle in pool.idle_blocks()] == [(0, 1 << 20)]


def gaps_between(regions, ends):
    """The size, region's age and address of each gap, from the live blocks' starts and ends."""
    for age, (start, size_bytes, _) in enumerate(regions):
        end = start + size_bytes
        for address in [*sorted(a for a in ends if start <= a < end), end]:
            if address > start:
                yield address - start, age, start
            start = ends.get(address)


@pytest.mark.parametrize("seed", range(12))
def test_placement_is_that_of_a_search_through_every_gap(seed):
    rng = random.Random(seed)
    regions = [(1000 * place, 1000, rng.choice([0, 3])) for place in rng.sample(range(4), 4)]
    pool, live, ends = pool_over(*regions), [], {}
    most_bytes = rng.choice([4, 30, 300])
    for _ in range(150):
        for _ in range(rng.randint(0, 6)):
            size_bytes = rng.randint(1, most_bytes)
            fitting = sorted(gap for gap in gaps_between(regions, ends) if gap[0] >= size_bytes)
            idle = pool.best_fit(size_bytes)
            assert (idle and idle.address) == (fitting[0][2] if fitting else None)
            if idle:
                # Under pressure, the heap takes others than the best.
                gap_bytes, age, address = rng.choice([fitting[0]] * 20 + fitting[:5])
                (idle,) = (each for each in pool.idle_blocks() if each.address == address)
                live.append(pool.take(idle, size_bytes))
                keeps_rest = gap_bytes - size_bytes <= regions[age][2]
                ends[address] = address + (gap_bytes if keeps_rest else size_bytes)
        for _ in range(min(len(live), rng.randint(0, 5))):
            block = live.pop(rng.randrange(len(live)))
            del ends[block.address]
            pool.put_back(block)
        if rng.random() < 0.05:
            pool.shed_slack()
            ends = {block.address: block.address + block.size_bytes for block in live}


def test_dropping_empty_bins_loses_no_hole():
    pool = pool_over((0, 1 << 30))
    holes = []
    for size_bytes in range(1, 500):
        holes.append(pool.take(pool.best_fit(size_bytes), size_bytes))
        pool.take(pool.best_fit(1), 1)
    for hole in holes:
        pool.put_back(hole)
    for size_bytes in range(1, 500, 2):
        pool.take(pool.best_fit(size_bytes), size_bytes)
    pool._drop_empty_bins()
    assert len(pool._bins) == 249 + 2  # with the tail's and the last
    assert [pool.best_fit(size).size_bytes for size in range(1, 499, 2)] == [*range(2, 500, 2)]


def planner(sizes_mib, *, favoured=(), prefetch=True):
    groups = [
        Group([HostRange(0, size * MiB)], priority=int(index in favoured))
        for index, size in enumerate(sizes_mib)
    ]
    return Planner(groups, lambda size_bytes: size_bytes, prefetch=prefetch)


def test_streamed_groups_are_spread_among_the_residents():
    plan = planner([1] * 12).plan(10 * MiB)
    assert sorted(set(range(12)) - plan.resident) == [0, 4, 8]


def test_priority_decides_before_spreading():
    assert planner([1] * 12, favoured={0, 1, 2}).plan(5 * MiB).resident == {0, 1, 2}


def test_a_giant_stays_resident_so_that_the_buffer_stays_small():
    assert planner([40] + [1] * 10).plan(42 * MiB) == ({0}, 2 * MiB)


@pytest.mark.parametrize("prefetch", [True, False])
def test_a_plan_fits_its_allowance_and_can_stream_every_other_group(prefetch):
    rng = random.Random(0)
    for _ in range(200):
        sizes = [rng.choice([1, 2, 3, 8, 40]) for _ in range(rng.randint(1, 40))]
        allowance_bytes = rng.randint(max(sizes), sum(sizes)) * MiB
        subject = planner(sizes, prefetch=prefetch)
        plan = subject.plan(allowance_bytes)
        streamed = [size for index, size in enumerate(sizes) if index not in plan.resident]
        assert subject.cost(plan) <= allowance_bytes
        assert plan.buffer_bytes >= max(streamed, default=0) * MiB


@pytest.mark.parametrize("allowance_mib", range(20, 30))
def test_without_prefetch_all_that_fit_beside_one_stay_resident(allowance_mib):
    assert len(planner([10] * 12, prefetch=False).plan(allowance_mib * MiB).resident) == 1


def test_a_shorter_step_does_not_undo_the_plan_for_a_longer_one():
    subject, forward = planner([3, 1, 4, 4] * 6), list(range(24))
    for_sampling = subject.plan(36 * MiB)
    assert subject.expect(forward + forward[::-1])
    for_training = subject.plan(36 * MiB)
    assert not subject.expect(forward)
    assert subject.plan(36 * MiB) == for_training != for_sampling


def test_a_thousand_groups_get_a_buffer_in_which_copies_overlap_work():
    subject, forward = planner([3, 1, 4, 4] * 250), list(range(1000))
    subject.expect(forward + forward[::-1])
    assert subject.plan(150 * MiB).buffer_bytes >= 8 * MiB


@pytest.mark.parametrize("prefetch", [True, False])
def test_narrowing_fits_takes_no_new_residents_and_then_changes_nothing(prefetch):
    rng = random.Random(0)
    for _ in range(200):
        sizes = [rng.choice([1, 2, 3, 8, 40]) for _ in range(rng.randint(1, 40))]
        subject = planner(sizes, prefetch=prefetch)
        before = Layout(frozenset(rng.choices(range(len(sizes)), k=40)), 0)
        allowance_bytes = rng.randint(max(sizes), sum(sizes)) * MiB
        after = subject.narrow(before, allowance_bytes)
        streamed = [size for index, size in enumerate(sizes) if index not in after.resident]
        assert subject.cost(after) <= allowance_bytes
        assert after.buffer_bytes >= max(streamed, default=0) * MiB
        assert after.resident <= before.resident
        assert subject.narrow(after, allowance_bytes) == after


@pytest.mark.parametrize("count", [5, 13, 24])
def test_groups_that_go_one_by_one_are_never_neighbours_and_spare_a_giant(count):
    gone = sorted(planner([40] + [1] * 64).first_to_go(range(65))[:count])
    assert gone[0] > 0
    assert all(second - first > 1 for first, second in pairwise(gone))


def order_after(uses):
    order = Order(4)
    for use in uses:
        order.observe(use)
    return order


def upcoming_after(uses):
    return list(islice(order_after(uses).upcoming(), 4))


FORWARD = [Use(group, backward=False) for group in range(4)]
BACKWARD = [Use(group, backward=True) for group in reversed(range(4))]


def test_inference_is_expected_to_start_again():
    assert upcoming_after(FORWARD) == [0, 1, 2, 3]


def test_after_one_training_step_forward_is_expected_to_turn_back():
    assert upcoming_after(FORWARD + BACKWARD + FORWARD) == [3, 2, 1, 0]


def test_the_real_order_is_learnt():
    step = [FORWARD[group] for group in (2, 0, 0, 3, 1)]
    assert upcoming_after(step + step) == [2, 0, 3, 1]


@pytest.mark.parametrize("further", [0, 3, 6])
def test_the_expected_step_is_the_same_wherever_it_is_asked_for(further):
    step = FORWARD + BACKWARD
    assert order_after(step + step[:further]).step() == [0, 1, 2, 3, 3, 2, 1, 0]
