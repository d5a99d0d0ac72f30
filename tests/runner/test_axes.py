"""An axis is one entry in vramlab/axes.py. Here a copy of that file gains one of each kind."""

import json
import re
from pathlib import Path

from vramlab import axes

NEW_AXES = """
    zeroed: bool | None = _switch("zeroed", "Whether it is cleared.", on="zeroed", off="dirty")
    loading: str = _axis(Axis("loading", "When modules load.", ("lazy", "eager"), usual="lazy"))

    @classmethod
"""
SITECUSTOMIZE = "import sys, more_axes; sys.modules['vramlab.axes'] = more_axes"
TESTS = """
def test_old(): pass

@pytest.mark.axes("zeroed")
def test_new(cell):
    assert (cell.zeroed, cell.loading) != (False, "eager")
"""
KNOWN = """
known_failures: {target: driver, test: test_new, cell: {zeroed: off, loading: eager}, reason: r}
"""


def test_a_new_axis_needs_only_its_entry_and_renames_no_case(project):
    table = Path(axes.__file__).read_text(encoding="utf-8")
    project.write("site/more_axes.py", table.replace("\n    @classmethod\n", NEW_AXES))
    project.write("site/sitecustomize.py", SITECUSTOMIZE)
    project.environment["PYTHONPATH"] = str(project.root / "site")
    project.tests(TESTS)
    project.write("k.yaml", KNOWN)
    project.write("m.yaml", "{axes: {loading: [lazy, eager]}, known_failures: k.yaml}")

    output = project.run(f"vramlab run {project.one_group} --matrix m.yaml", status=0)
    project.run("vramlab report vramlab-results", status=0)
    plain = project.run("pytest suite --virtual --target driver --loading eager", status=1)

    cell = "@driver,vendor=cuda,devices=2,platform=linux"
    assert {case.id.partition("::")[2]: case.outcome for case in project.results().cases} == {
        f"test_old{cell}": "passed",
        f"test_old{cell},loading=eager": "passed",
        f"test_new{cell}": "passed",
        f"test_new{cell},loading=eager": "passed",
        f"test_new{cell},zeroed=off": "passed",
        f"test_new{cell},zeroed=off,loading=eager": "known-failure",
    }
    assert "linux, 2 GPUs, eager" in output
    assert "FAILED suite/test_tiny.py::test_new[driver-cuda-2gpu-linux-dirty-eager]" in plain
    page = (project.root / "vramlab-report/index.html").read_text(encoding="utf-8")
    assert {"zeroed", "loading"} <= set(json.loads(re.search(r'"axes":(\[.*?\])', page)[1]))
