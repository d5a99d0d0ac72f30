"""The `lab` fixture, through which every test acts."""

import functools

import pytest

from vramlab.harness import LABS, Conditions
from vramlab.outcomes import Violation

pytest_plugins = ["vramlab.runner.plugin"]


@pytest.fixture
def lab_kind(request):
    return "offloader" if request.node.get_closest_marker("offloader") else "allocator"


@pytest.fixture
def new_lab(lab_kind, cell, target_spec, worker, case_details):
    """Makes labs that are not started yet. The steps of the last one are the case's record."""
    conditions = Conditions(
        vendor=cell.vendor,
        exact=worker.exact,
        exclusive=worker.exclusive,
        mismatch=cell.current_device == "other",
    )
    labs = []

    def close_last(strictly=False):
        if labs:
            labs[-1].close()
            closed = labs.pop()
            if closed.spoiled:
                worker.retire()
            if strictly and (error := closed.closing_error):
                raise Violation("cleaning up succeeds", "no error", repr(error)) from error

    def make():
        close_last()
        labs.append(LABS[lab_kind](functools.partial(target_spec.open, cell.vendor), conditions))
        case_details.update(kind=lab_kind, steps=labs[-1].steps)
        return labs[-1]

    make.open_labs, make.close_last = labs, close_last
    yield make
    close_last()


@pytest.fixture
def lab(new_lab):
    """A lab with a fresh target. It is started as the test begins, on device 0."""
    return new_lab()


@pytest.fixture
def effort(worker, target_spec):
    """What a test multiplies its repeats by.

    A library gets more even in a quick run. It has no books and cannot be trimmed, so a leak shows
    only once it has outgrown the slabs.
    """
    if worker.depth != "quick":
        return 10
    return 8 if target_spec.call_cost == "low" else 1


@pytest.fixture
def new_model(lab, cell):
    """Makes a model of which only a part fits in its budget. Sizes are in the target's units."""

    def make(layers=(1,) * 5, budget=3, *, device=0, unit_bytes=None):
        unit_bytes = unit_bytes or lab.unit_bytes()
        return lab.model(
            [int(units * unit_bytes) for units in layers],
            device=device,
            budget_bytes=budget * unit_bytes,
            pinned=cell.pinned is not False,
            async_copies=cell.async_copies is not False,
        )

    return make


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    __tracebackhide__ = True
    new_lab = pyfuncitem.funcargs.get("new_lab")
    if new_lab is None:
        return (yield)
    try:
        if "lab" in pyfuncitem.funcargs:
            pyfuncitem.funcargs["lab"].start()
        result = yield
        for lab in new_lab.open_labs:
            lab.finish()
        new_lab.close_last(strictly=True)
    except Violation:
        if any(lab.witness.may_have_seen_neighbour for lab in new_lab.open_labs):
            pyfuncitem.funcargs["case_details"]["unconfirmed"] = True
        raise
    # A pass needs no repro, and thousands of records would swell the results.
    del pyfuncitem.funcargs["case_details"]["steps"]
    return result
