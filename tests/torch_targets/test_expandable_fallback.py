"""On Windows, and before ROCm 7.0, PyTorch ignores `expandable_segments`."""

import os

ONE_CELL = ("--virtual", "--vendor", "cuda", "--only", "platform=linux", "--only", "devices=2")
IGNORING = """
import os
for name, value in os.environ.items():
    if name.startswith("PYTORCH_"):
        os.environ[name] = value.replace("expandable_segments:True", "expandable_segments:False")
"""


def test_the_native_allocator_does_not_pass_for_the_expandable(run_suite, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(IGNORING)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    ordinary, known_failure = "test_blocks_are_aligned", "test_trimming_waits_for_queued_work"

    run = run_suite(*ONE_CELL, "--target=torch-expandable", "-k", f"{ordinary} or {known_failure}")

    assert {case["test"].split("::")[1].split("[")[0] for case in run.cases} == {
        ordinary,
        known_failure,
    }
    assert {(case["outcome"], case["message"]) for case in run.cases} == {
        ("unsupported", "this PyTorch ignores expandable_segments on this platform")
    }
