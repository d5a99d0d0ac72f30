"""Which cases exist: markers, shards, and what real machines allow."""

import importlib.metadata
import re
from collections import Counter

MARKED = """
pytestmark = []

@pytest.mark.allocator
def test_allocator(): pass

@pytest.mark.offloader
@pytest.mark.axes("pinned", "async")
def test_offloader(): pass

@pytest.mark.targets("driver")
@pytest.mark.axes("current_device")
def test_named(): pass

@pytest.mark.allocator
@pytest.mark.only(devices=(2, 4), platform="linux")
def test_two(): pass

@pytest.mark.allocator
@pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.depth("full"))])
def test_depth(n): pass

@pytest.mark.allocator
@pytest.mark.depth("soak")
def test_soak(worker, case_details):
    case_details["duration_s"] = worker.duration_s
"""
OFFERS = """
import dataclasses
from vramlab.targets import registry

pytest_plugins = ["vramlab.runner.plugin"]
resolve = registry.resolve
registry.resolve = lambda name: dataclasses.replace(resolve(name), offers=("red", "green"))
"""
OFFERING = """
pytestmark = []
offering = pytest.mark.offering

@offering("blue", "green")
def test_either(): pass

@offering("blue")
def test_neither(): pass

@offering("red")
@pytest.mark.parametrize(
    "n", [pytest.param(1, marks=offering("green")), pytest.param(2, marks=offering("blue"))]
)
def test_each(n): pass
"""
SAFETY = """
@pytest.mark.fills
def test_fills(): pass

@pytest.mark.exact
def test_exact(): pass

def test_sees(cell, case_details):
    from vramlab import gpu
    driver = gpu.load(cell.vendor)
    case_details["cards"] = [driver.describe(d).pci_address for d in range(driver.device_count())]
"""
BUSY = """
name: busy
vendor: cuda
device_name: Busy card
memory: 8 GiB
neighbour: {cards: 0, memory: 1 GiB}
"""


def test_markers_choose_the_cases(project):
    project.tests(MARKED)
    project.write("m.yaml", "{targets: [driver, reference-offload], axes: {vendor: rocm}}")
    project.run("vramlab run --virtual --matrix m.yaml", status=0)
    counts = Counter((c.test.partition("::")[2], c.target) for c in project.results().cases)
    assert counts == {
        ("test_allocator", "driver"): 2,
        ("test_offloader", "reference-offload"): 8,
        ("test_named", "driver"): 3,
        ("test_two", "driver"): 1,
        ("test_depth[1]", "driver"): 2,
    }


def test_offering_asks_for_one_feature_of_each_mark(project):
    project.write("suite/conftest.py", OFFERS)
    project.tests(OFFERING)
    output = project.run("pytest suite --virtual --target driver --collect-only -q", status=0)
    assert re.findall(r"::(\w+(?:\[\d)?)", output) == ["test_either", "test_each[1"]


def test_a_soak_matrix_runs_only_soak_tests_and_a_slip_in_a_marker_fails(project):
    project.tests(MARKED)
    project.tests("@pytest.mark.axes('pined')\ndef test_slip(): pass", "test_slip.py")
    project.write("soak.yaml", "depth: soak")
    project.run(f"vramlab run {project.one_group} --matrix soak.yaml --duration 10m", status=1)
    cases = project.cases()
    assert cases.keys() == {"test_soak", "test_slip.py"}
    assert cases["test_soak"].details == {"duration_s": 600}
    assert "did you mean 'pinned'?" in cases["test_slip.py"].message


def test_shards_divide_the_cases_evenly_and_each_knows_them_all(project):
    project.tests("@pytest.mark.parametrize('n', range(7))\ndef test_n(n): pass")
    for index in (1, 2):
        project.run(f"vramlab run {project.one_group} --shard {index}/2 --out {index}", status=0)
    shards = [project.results(index) for index in "12"]
    assert sorted(len(shard.cases) for shard in shards) == [3, 4]
    ran = sorted(case.id for shard in shards for case in shard.cases)
    assert [shard.plan.groups[0].case_ids for shard in shards] == [ran, ran]


def test_a_rehearsal_takes_the_hardware_path_and_avoids_a_neighbour(project):
    project.tests(SAFETY)
    project.write("busy.yaml", BUSY)
    inside = "vramlab exec --machine busy.yaml --devices 2 --"
    project.write("m.yaml", "{targets: driver, axes: {vendor: cuda, platform: [linux, windows]}}")
    project.run(f"{inside} vramlab run --hardware --matrix m.yaml", status=0)
    run = project.results()
    assert all(case.virtual for case in run.cases)
    cases = {
        (case.test.partition("::")[2], case.cell["devices"], case.cell["platform"]): case
        for case in run.cases
    }
    assert cases["test_sees", 1, "linux"].details["cards"] == [
        run.environment.gpus[0].cards[1].pci_address
    ]
    assert cases["test_fills", 1, "linux"].outcome == "passed"
    assert cases["test_fills", 2, "linux"].outcome == "not-run"
    assert "--allow-shared" in cases["test_fills", 2, "linux"].message
    assert cases["test_exact", 2, "linux"].outcome == "unsupported"
    assert cases["test_sees", 2, "windows"].outcome == "not-run"


def test_allow_shared_is_the_opt_in(project):
    project.tests(SAFETY)
    project.write("busy.yaml", BUSY)
    command = f"vramlab run {project.one_group} --only machine=busy.yaml --test test_fills"
    project.run(command, status=3)
    project.run(f"{command} --allow-shared", status=0)


def test_version_is_that_of_the_installed_package(project):
    printed = project.run("vramlab --version", status=0)
    assert printed == f"vramlab {importlib.metadata.version('vramlab')}\n"
