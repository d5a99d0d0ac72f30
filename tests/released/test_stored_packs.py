"""Packs of 0.1.0 still run, and the steps in its results still become packs."""

import importlib.metadata
import json
import sys
from pathlib import Path

import pytest

RELEASE = Path(__file__).parent / "0.1.0"


def read(*parts):
    return json.loads(Path(*parts).read_text("utf-8"))


def has_aimdo_with_the_bug():
    return any(d.version == "0.4.15" for d in importlib.metadata.distributions(name="comfy-aimdo"))


@pytest.mark.parametrize(
    "pack",
    [
        "fault",  # imports vramlab.targets.registry.resolve
        "injected",  # also calls the virtual driver's own C functions
        "driver",  # brings its machine.yaml, and has no control
        pytest.param(
            "comfy-aimdo",
            marks=pytest.mark.skipif(not has_aimdo_with_the_bug(), reason="needs its 0.4.15"),
        ),
    ],
)
def test_a_stored_packs_script_fails_and_its_control_passes(stored, spawn, pack):
    stored(f"packs/{pack}")
    manifest = read("manifest.json")
    command = [*manifest["exec"], sys.executable, "repro.py"]

    done = spawn(*command)

    assert done.status == 1, done.output
    assert f"FAILED: {manifest['rule']}" in done.stdout
    if manifest["control"]:
        control = spawn(*command, "--control")
        assert control.status == 0, control.output


def repro(spawn, results, case, out):
    """The manifest of a new pack, which must come from the steps and not from a rerun."""
    arguments = [results, case["id"], "--out", out, "--time-limit", "0.01s"]
    done = spawn("vramlab", "repro", *arguments)
    assert done.status == 0, done.output
    manifest = read(out, "manifest.json")
    assert (manifest["case"], manifest["rule"]) == (case["id"], case["details"]["rule"])
    assert manifest["status"] == "reproduces"
    assert "repro.py" in manifest["files"], manifest["no_script_because"]
    return manifest


@pytest.mark.parametrize("layer", ["allocator", "offloader", "driver"])
def test_a_stored_failure_gives_a_pack_in_place_of_a_stored_one(stored, spawn, layer):
    stored("packs")
    results = RELEASE / "results" / layer
    [case] = [c for c in read(results, "results.json")["cases"] if c["outcome"] == "failed"]

    manifest = repro(spawn, results, case, out="fault")

    assert manifest["layer"] == layer
    assert ("repro.c" in manifest["files"]) == (layer == "driver")
    assert Path("fault.zip").read_bytes() != (RELEASE / "packs" / "fault.zip").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("case", read(RELEASE, "steps.json")["cases"], ids=lambda c: c["target"])
def test_stored_steps_of_many_kinds_give_a_pack_that_reproduces(spawn, case):
    assert repro(spawn, RELEASE / "steps.json", case, out="pack")["failures"]
