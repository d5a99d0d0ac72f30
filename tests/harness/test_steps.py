"""The record, on a lab that needs no GPU."""

import ctypes
import json
import threading

import pytest

from vramlab.gpu import abi
from vramlab.harness.halving import runs_to_drop
from vramlab.harness.recording import StepLog, replay
from vramlab.outcomes import Unsupported, Violation
from vramlab.sizes import MiB
from vramlab.steps.claims import Reading
from vramlab.steps.declaration import step
from vramlab.steps.driver import DriverSteps


class Counter(StepLog):
    def __init__(self, stride=1):
        super().__init__()
        self.total, self.stride, self.threads = 0, stride, []

    @step()
    def add(self, amount):
        self.threads.append(threading.current_thread())
        self.total += amount * self.stride

    @step()
    def read(self):
        return Reading(self.total)

    @step()
    def judge(self, claim):
        if not claim.holds:
            raise Violation("it adds up", claim.expected, claim.observed)

    @step(recorded_as="add_twice")
    def double(self, amount):
        self.add(amount)
        self.add(amount)

    @step()
    def decline(self):
        raise NotImplementedError("not here")


def recorded():
    counter = Counter()
    before = counter.read()
    for _ in counter.rounds(100):
        counter.add(2)
    counter.together(lambda: counter.add(1), lambda: counter.add(amount=0))
    counter.judge(counter.read() - before == 201)
    return json.loads(json.dumps(counter.steps))


def test_a_loop_is_recorded_once_and_replayed_in_full():
    steps, again = recorded(), Counter()
    replay(steps, again)
    assert [entry["do"] for entry in steps] == ["read", "rounds", "together", "read", "judge"]
    assert again.total == 201
    assert again.steps[:2] == steps[:2]


def test_a_step_is_recorded_under_its_stored_name_and_without_the_steps_inside_it():
    counter, again = Counter(), Counter()
    counter.double(3)
    assert counter.steps == [{"do": "add_twice", "args": {"amount": 3}}]
    replay(counter.steps, again)
    assert again.total == 6


def test_a_replay_judges_afresh():
    with pytest.raises(Violation, match="expected 201, observed 402"):
        replay(recorded(), Counter(stride=2))


def test_a_record_can_call_nothing_but_steps():
    with pytest.raises(ValueError, match="'__init__' is not a step"):
        replay([{"do": "__init__", "args": {}}], Counter())


def test_a_switch_of_thread_lasts_until_the_next():
    counter = Counter()
    for number in (0, 1, 2, 1, 0):
        counter.switch_thread(number)
        counter.add(1)
    main, first, second, first_again, main_again = counter.threads
    assert main is main_again is threading.current_thread()
    assert first is first_again
    assert len({main, first, second}) == 3


def test_what_a_step_raises_becomes_an_outcome():
    with pytest.raises(Violation, match=r"`add` succeeds.*TypeError"):
        Counter().add(None)
    with pytest.raises(Unsupported, match="not here"):
        Counter().decline()


def test_a_claim_cannot_be_asserted_past_the_record():
    with pytest.raises(TypeError, match=r"lab\.expect"):
        assert Reading(1) == 1


def test_a_difference_too_small_for_the_unit_is_still_shown():
    claim = Reading(64 * MiB + 512, "bytes") <= 64 * MiB
    assert (claim.expected, claim.observed) == ("at most 64 MiB", "64 MiB (+512 B)")


def test_shrinkers_try_halves_then_single_items_until_none_can_go():
    items, tried = list(range(6)), []
    for run in runs_to_drop(lambda: list(items)):
        tried.append(run)
        if run == [4]:
            items.remove(4)
    singles = [[5], [4], [3], [2], [1], [0]]
    assert tried == [[3, 4, 5], [0, 1, 2], *singles, *(run for run in singles if run != [4])]


def test_hypothesis_still_has_the_function_that_makes_seeds_portable():
    """Without it to replace, a seed would mean something else in each installation."""
    from hypothesis.internal.conjecture import providers

    assert callable(providers.is_local_module_file)


def test_the_struct_step_lays_fields_out_as_the_binding_does():
    steps, location = DriverSteps(), abi.Location(abi.LOCATION_TYPE_DEVICE, 3)
    for kind, struct in {
        "allocation": abi.AllocationProp(type=abi.ALLOCATION_TYPE_PINNED, location=location),
        "access": abi.AccessDesc(location, abi.ACCESS_READ_WRITE),
    }.items():
        assert ctypes.string_at(int(steps.struct(kind, 3)), ctypes.sizeof(struct)) == bytes(struct)
