"""Whom an issue addresses, and what it claims."""

import re

import pytest

from vramlab.repro.evidence import Evidence, Proof
from vramlab.repro.pack import contents, surroundings
from vramlab.repro.pack.issue import choose_template, write_issue
from vramlab.repro.pack.redaction import Redactor
from vramlab.results.model import Case, Run
from vramlab.targets.registry import resolve
from vramlab.virtual.launch import HipRuntime
from vramlab.virtual.machines import load_machine


def evidence(target="driver", vendor="rocm", virtual=False, layer="driver", failures=5, **more):
    cell = {"vendor": vendor, "devices": 1, "platform": "linux"}
    case = Case(id="i", test="f.py::t", target=target, virtual=virtual, outcome="failed", cell=cell)
    script = Proof("pass\n", runs=5, failures=failures)
    facts = {"rule": "r", "expected": "0", "observed": "1", "script": script} | more
    return Evidence(Run(cases=[case]), case, None, spec=resolve(target), layer=layer, **facts)


def issue(found):
    return write_issue(found, surroundings.describe(found), Redactor())


@pytest.mark.parametrize(
    ("facts", "template"),
    [
        ({}, "rocm"),
        ({"vendor": "cuda"}, "nvidia"),
        ({"virtual": True}, "general"),
        ({"failures": 0}, "general"),
        ({"script": None, "rerun": Proof("", runs=2, failures=2)}, "general"),
        ({"layer": "caller"}, "general"),
        ({"steps": [{"do": "kernel_fill", "args": {}}]}, "general"),
        ({"target": "comfy-aimdo", "layer": "allocator"}, "general"),
        ({"target": "torch-async", "layer": "allocator"}, "pytorch"),
        ({"target": "torch", "layer": "unknown"}, "general"),
    ],
)
def test_a_vendor_is_addressed_only_after_a_bare_reproduction_on_hardware(facts, template):
    assert choose_template(evidence(**facts)) == template


@pytest.mark.parametrize(
    ("facts", "first_fields"),
    [
        ({}, ["Problem Description", "Operating System", "CPU", "GPU", "ROCm Version"]),
        ({"vendor": "cuda"}, ["NVIDIA Open GPU Kernel Modules Version"]),
        ({"target": "torch", "layer": "allocator"}, ["Describe the bug", "Versions"]),
    ],
)
def test_fields_are_in_the_recipients_order(facts, first_fields):
    text = issue(evidence(**facts))

    assert re.findall("^## (.*)", text, re.MULTILINE)[: len(first_fields)] == first_fields
    assert "**Seen on hardware:**" in text


@pytest.mark.parametrize(
    ("defects", "template", "layer"),
    [
        ((), "rocm", "AMD's HIP runtime"),
        (("release-leaks",), "general", "vramlab's virtual driver"),
    ],
)
def test_amds_own_runtime_is_blamed_unless_a_virtual_defect_is_on(defects, template, layer):
    runtime = HipRuntime("/srv/alice/lib/libamdhip64.so.7", "7.2.53211", "2641cd68", "/links")
    found = evidence(virtual=True, hip_runtime=runtime)
    found.machine = load_machine("mi300x").model_copy(update={"defects": defects})
    text = write_issue(found, Redactor().data(surroundings.describe(found)), Redactor())

    assert choose_template(found) == template
    assert f"**Layer at fault:** {layer}" in text
    assert "AMD's real HIP 7.2.53211 on virtual GPUs, not on hardware" in text
    assert "--hip-runtime PATH_TO_HIP" in text
    assert "alice" not in text


def test_a_targets_words_cannot_add_markup():
    text = issue(evidence(observed="<img src=x>\n## Heading", rule="[a](b)"))

    assert r"\<img src=x\> ## Heading" in text
    assert r"\[a\](b)" in text.splitlines()[0]


def test_vendor_dumps_are_kept_apart_and_unredacted(tmp_path, monkeypatch):
    tool = tmp_path / "rocminfo"
    tool.write_text("#!/bin/sh\necho Uuid: GPU-1a2b3c4d5e6f7a8b\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    assert contents.write_dumps(tmp_path / "pack", [evidence()]) == ["rocminfo.txt"]

    assert "1a2b3c4d" in (tmp_path / "pack-unredacted" / "rocminfo.txt").read_text()
    assert not list(tmp_path.glob("*.zip"))
