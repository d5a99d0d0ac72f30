import runpy
from pathlib import Path

import pytest

from vramlab.virtual.machines import load_machine

REHEARSALS = runpy.run_path(str(Path(__file__).with_name("rehearsals.py")))["REHEARSALS"]


def pytest_generate_tests(metafunc):
    if "each_machine" in metafunc.fixturenames:
        metafunc.parametrize("each_machine", REHEARSALS)


@pytest.fixture
def rehearse(run_suite, monkeypatch, tmp_path):
    """`vramlab run --hardware` in the cells that a machine has. It is a name, or a file's keys."""

    def run(machine, *arguments, devices=1, platform="linux", cells=()):
        if it := REHEARSALS.get(machine):
            inside, devices, platform = it.exec_arguments, it.devices, it.platform
            for name, value in it.variables:
                monkeypatch.setenv(name, value)
        else:
            (path := tmp_path / "machine.yaml").write_text(f"{{name: own, {machine}}}")
            inside = "--machine", path, "--devices", str(devices), "--platform", platform
        cells = cells or (f"--only=platform={platform}", f"--only=devices={devices}")
        vendor = load_machine(inside[1]).vendor
        return run_suite("--hardware", "--vendor", vendor, *cells, *arguments, inside=inside)

    return run
