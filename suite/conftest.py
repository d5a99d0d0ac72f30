"""The `lab` fixture, through which every test acts."""

import functools
import random

import pytest

from vramlab.harness import LABS, Conditions, gates, races
from vramlab.harness.offloaders import OffloadingLab
from vramlab.outcomes import NotRun, Violation

pytest_plugins = ["vramlab.runner.plugin"]

CUT = 8


@pytest.fixture
def lab_kind(request):
    return next(filter(request.node.get_closest_marker, ("offloader", "model")), "allocator")


@pytest.fixture
def new_lab(request, lab_kind, cell, target_spec, worker, case_details):
    """Makes labs that are not started yet. The steps of the last one are the case's record."""
    race = request.node.get_closest_marker("races")
    is_brief = race and race.kwargs.get("briefly")
    conditions = Conditions(
        vendor=cell.vendor,
        exact=worker.exact,
        exclusive=worker.exclusive,
        may_fill=worker.exclusive is True or worker.allow_shared,
        mismatch=cell.current_device == "other",
        race_patience_s=race and (gates if is_brief else races).PATIENCE_S,
    )
    labs, open_new_target = [], functools.partial(target_spec.open, cell.vendor)

    def close_last(strictly=False):
        if labs:
            labs[-1].close()
            closed = labs.pop()
            if closed.spoiled or closed.left_memory or closed.damaged_card:
                worker.retire()
            worker.damaged_card |= closed.damaged_card
            if closed.witness.noise_bytes:
                case_details["noise_bytes"] = closed.witness.noise_bytes
            make.doubt = make.doubt or closed.doubt
            if strictly and (error := closed.closing_error):
                raise Violation("cleaning up succeeds", "no error", repr(error)) from error

    def make():
        earlier, open_target = labs[-1] if labs else None, open_new_target
        close_last()
        if earlier and (lasting := earlier.lasting_target) is not None:
            open_target = lambda: lasting  # noqa: E731
        elif earlier and earlier.left_memory and earlier.is_half_full():
            raise NotRun("the target keeps memory after close(), and the test needs many of it")
        labs.append(LABS[lab_kind](open_target, conditions))
        case_details.update(kind=lab_kind, steps=labs[-1].steps)
        return labs[-1]

    make.open_labs, make.close_last, make.doubt = labs, close_last, None
    yield make
    close_last()


@pytest.fixture
def lab(new_lab):
    """A lab with a fresh target. It is started as the test begins, on device 0."""
    return new_lab()


@pytest.fixture
def effort(new_lab, worker, case_details):
    """Turns a test's count of repeats into this run's. It is the same for every target.

    Only one that declares costly calls gets less, in a quick run, and the result says so.
    """

    def scaled(count):
        if worker.depth != "quick":
            return 2 * count
        if getattr(new_lab.open_labs[-1].target, "call_cost", None) != "high":
            return count
        case_details["cut_to_one_in"] = CUT
        return max(1, count // CUT)

    return scaled


class Draws(random.Random):
    def between(self, low, high):
        """As likely in one order of magnitude as in another."""
        return int(low * (high / low) ** self.random())

    def past(self, count):
        """A little more, so that no limit of a target's can be tuned to the suite."""
        return count + self.randrange(count // 16, count // 4) + 1


@pytest.fixture
def draws(request, worker):
    """Sizes, counts and orders that follow from the run's seed, and are each test's own."""
    return Draws(f"{worker.seed}/{request.node.originalname}")


@pytest.fixture
def copy_options(cell):
    """What an offloader is told. An axis that the test does not use is on."""
    return {"pinned": cell.pinned is not False, "async_copies": cell.async_copies is not False}


@pytest.fixture
def new_model(lab, copy_options):
    """Makes a model of which only a part fits in its budget. Sizes are in the target's units."""

    def make(layers=(1,) * 5, budget=3, *, device=0, unit_bytes=None):
        unit_bytes = unit_bytes or lab.unit_bytes()
        return lab.model(
            [int(units * unit_bytes) for units in layers],
            device=device,
            budget_bytes=budget * unit_bytes,
            **copy_options,
        )

    return make


def require_heeded_axes(lab, cell):
    for argument in ("pinned", "async_copies"):
        if getattr(cell, argument) and isinstance(lab, OffloadingLab):
            lab.require_heeded(argument)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    __tracebackhide__ = True
    new_lab = pyfuncitem.funcargs.get("new_lab")
    if new_lab is None:
        return (yield)
    lab, cell = pyfuncitem.funcargs.get("lab"), pyfuncitem.funcargs["cell"]
    try:
        if lab:
            lab.start()
            require_heeded_axes(lab, cell)
        result = yield
        for each in new_lab.open_labs:
            if pyfuncitem.get_closest_marker("allocator") and each.target is not None:
                each.expect_nothing_invented()
            each.finish()
        new_lab.close_last(strictly=True)
        if cell.pinned and isinstance(lab, OffloadingLab):
            lab.require_pinning_seen()
    except Violation:
        if any(each.witness.may_have_seen_neighbour for each in new_lab.open_labs):
            pyfuncitem.funcargs["case_details"]["unconfirmed"] = True
        raise
    # A pass needs no repro, and thousands of records would swell the results.
    del pyfuncitem.funcargs["case_details"]["steps"]
    if new_lab.doubt:
        raise NotRun(new_lab.doubt)
    return result
