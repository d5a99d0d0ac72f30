"""A short run of the state machine. `nox -s twins` has the long one."""

import pytest
from machine import first_failure


@pytest.mark.filterwarnings("ignore")
def test_an_offloaded_model_does_what_its_resident_twin_does():
    failure, counts = first_failure(range(20), ["scaled"])
    assert failure is None, failure
    assert counts["(on an offloaded model)"] > 640
    assert counts["(raised in both twins)"] < 20
