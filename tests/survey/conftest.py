"""Holding the virtual driver to a stored survey, and making surveys in a few seconds."""

import contextlib
import json
import os
import shutil
from types import SimpleNamespace
from unittest import mock

import pydantic
import pytest

from vramlab.paths import shipped
from vramlab.results import load_run
from vramlab.runner.cases import matches
from vramlab.runner.plan.matrix import machine_source
from vramlab.sizes import MiB
from vramlab.survey import stages, surveying
from vramlab.survey.rerun import compare_with_virtual
from vramlab.userfiles import UserModel, load_file
from vramlab.virtual import launch
from vramlab.virtual.machines import Machine, load_machine

MAX_CONTRIBUTED_BYTES = MiB


class Accepted(UserModel):
    case: str
    difference: str
    reason: str = pydantic.Field(min_length=1)

    def covers(self, found):
        return matches(found.id, self.case) and matches(str(found), self.difference)


class Terms(UserModel):
    """NAME.yaml, beside NAME.json."""

    machine: str | None = None
    accepted: tuple[Accepted, ...] = ()


def check_is_evidence(path):
    assert path.stat().st_size <= MAX_CONTRIBUTED_BYTES, f"{path.name} is larger than 1 MiB"
    stored = json.loads(path.read_bytes())
    assert "answers" in stored, f"{path.name} is no survey, and so is not redacted"
    marks = [case.virtual for case in load_run(path).cases]
    marks += [gpus.get("machine") for gpus in stored["environment"]["gpus"]]
    assert not any(marks), f"{path.name} was made on virtual GPUs"


def hold_driver_to(path):
    beside = path.with_suffix(".yaml")
    terms = load_file(beside, Terms) if beside.exists() else Terms()
    machine = terms.machine and load_machine(machine_source(terms.machine, path.parent))
    comparison = compare_with_virtual(load_run(path), machine)
    assert all(gpus.compared for gpus in comparison.gpus), "nothing was compared"
    found = comparison.behaviour
    new = [f"{d.id}: {d}" for d in found if not any(a.covers(d) for a in terms.accepted)]
    assert not new, "the virtual driver differs:\n" + "\n".join(new)
    gone = [a.case for a in terms.accepted if not any(map(a.covers, found))]
    assert not gone, f"accepted, but no longer different: {gone}"


@pytest.fixture(scope="session")
def holding():
    return SimpleNamespace(check_is_evidence=check_is_evidence, hold_driver_to=hold_driver_to)


@pytest.fixture(scope="session")
def small_suite(tmp_path_factory):
    """Some of the real driver tests, with those that the shipped known failures name."""
    suite = tmp_path_factory.mktemp("small") / "suite"
    (suite / "driver").mkdir(parents=True)
    names = ("conftest", "test_costs", "test_error_codes", "test_mappings")
    names += ("test_exhaustion", "test_stream_order")
    for name in ("conftest.py", *(f"driver/{name}.py" for name in names)):
        shutil.copy(shipped("suite") / name, suite / name)
    return suite


@pytest.fixture(scope="session")
def inside(tmp_path_factory):
    """Children of this process see a virtual machine, and `vramlab run` this suite."""
    if reason := launch.why_unavailable():
        pytest.skip(reason)

    @contextlib.contextmanager
    def enter(suite, **keys):
        machine = Machine.model_validate({"name": "mine", "base": "rx9070xt"} | keys)
        own = {"_VRAMLAB_SUITE": suite, "VRAMLAB_LEASE_DIR": tmp_path_factory.mktemp("leases")}
        variables = launch.environment(machine) | {name: str(path) for name, path in own.items()}
        with mock.patch.dict(os.environ, variables):
            yield

    return enter


@pytest.fixture(scope="session")
def leaky_survey(tmp_path_factory, inside, small_suite):
    """The driver tests alone, of a card with one defect. With no SMI, no risky one runs."""
    path = tmp_path_factory.mktemp("survey") / "leaky.json"
    with (
        inside(small_suite, defects=["unmap-keeps-memory"], granularity=65536, smi=False),
        mock.patch.object(surveying, "stages_for", lambda found: [stages.driver_tests(found[0])]),
    ):
        surveying.take_survey(path, ["rocm"], [], 600, print)
    return path
