"""The decisions that need no driver: placement, the residency plan and the order of use."""

import random
from itertools import islice, pairwise
from types import SimpleNamespace

import pytest

from vramlab.reference.offload import Group, HostRange
from vramlab.reference.offload.layout import Layout
from vramlab.reference.offload.order import Order, Use
from vramlab.reference.offload.plan import Planner
from vramlab.reference.pool import Pool
from vramlab.sizes import MiB


def pool_over(*ranges):
    pool = Pool(stream=0)
    for address, size_bytes in ranges:
        pool.add_region(SimpleNamespace(address=address, size_bytes=size_bytes))
    return pool


def test_the_smallest_hole_that_fits_is_taken_lowest_first():
    pool = pool_over((100, 50), (300, 20), (200, 20), (400, 10))
    assert pool.best_fit(11).address == 200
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
