"""A pack from each kind of fault in the catalogue reproduces, and passes once that is fixed."""

import sys

import pytest

from vramlab.axes import ATTRIBUTES, spell
from vramlab.targets.faults import catalogue

SOUND = {"allocator": "reference", "offloader": "reference-offload"}
SAMPLE = ("ordering", "offloader")


def one_of_each_kind():
    """Soak tests take minutes, and threads that collide by chance make for a flaky test."""
    chosen = {}
    for fault in catalogue().values():
        if not any(word in fault.caught_by[0] for word in ("trend", "concurrent", "contending")):
            chosen.setdefault((fault.group, fault.kind), fault)
    return [
        pytest.param(fault, id="-".join(kind), marks=[] if kind == SAMPLE else [pytest.mark.slow])
        for kind, fault in chosen.items()
    ]


@pytest.mark.parametrize("fault", one_of_each_kind())
def test_the_pack_reproduces(desk, fault):
    cell = {axis: fault.cell[name] for axis, name in ATTRIBUTES.items() if name in fault.cell}
    settings = [word for axis, v in cell.items() for word in ("--only", f"{axis}={spell(v)}")]
    selection = ("--matrix", "full", *settings, "--test", fault.caught_by[0])
    run = desk.vramlab("run", "--virtual", "--target", f"fault:{fault.name}", *selection)
    assert run.returncode == 1, run.stdout

    made = desk.vramlab("repro", "vramlab-results", "--out", "packs")

    assert made.returncode == 0, made.stdout
    for pack in map(desk.open, (desk.folder / "packs").glob("*/")):
        assert pack.manifest["layer"] == fault.kind
        assert (pack.run().returncode, pack.run("--control").returncode) == (1, 0)
        fixed = desk.folder / "fixed.py"
        fixed.write_text(pack.text("repro.py").replace(f"fault:{fault.name}", SOUND[fault.kind]))
        assert pack.execute(sys.executable, fixed).returncode == 0
