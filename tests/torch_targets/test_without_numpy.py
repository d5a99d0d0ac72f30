"""torch does not require numpy, and a machine's own may have come without."""

import os


def test_what_needs_numpy_is_not_run_and_accuses_nobody(run_suite, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys; sys.modules['numpy'] = None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    cell = ("--virtual", "--vendor=cuda", "--only=platform=linux", "--only=devices=1")

    run = run_suite(*cell, "--target=torch", "-k", "fresh_memory")

    outcomes = {(case["outcome"], "numpy" in case["message"]) for case in run.cases}
    assert outcomes == {("not-run", True)}, run.output
