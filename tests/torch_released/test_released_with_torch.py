"""The part of tests/released that needs PyTorch."""

import json
import subprocess
import sys
from pathlib import Path

RELEASE = Path(__file__).parents[1] / "released" / "0.1.0"
VRAMLAB = [sys.executable, "-m", "vramlab"]


def on_virtual_gpus(folder, options, *command):
    words = [*VRAMLAB, "exec", "--machine=rtx5090", *options, "--", *command]
    return subprocess.run(words, cwd=folder, capture_output=True, encoding="utf-8", timeout=600)


def test_a_program_on_offload_and_tensors_keeps_working(tmp_path):
    program = RELEASE / "programs" / "users_training.py"

    done = on_virtual_gpus(tmp_path, ["--devices=2"], sys.executable, program)

    assert done.returncode == 0, done.stderr


def test_every_test_id_of_the_torch_targets_still_names_a_test(tmp_path):
    (tmp_path / "matrix.yaml").write_text(
        "targets: [torch, torch-async, reference-torch]\n"
        "axes: {vendor: cuda, devices: 1, platform: [linux, wsl], pinned: on, async: on}\n"
    )
    run = [*VRAMLAB, "run", "--hardware", "--matrix=matrix.yaml", "--out=run"]

    # A Windows machine can run none of these cells, so it lists their cases as not run.
    on_virtual_gpus(tmp_path, ["--platform=windows"], *run)

    cases = json.loads((tmp_path / "run" / "results.json").read_text("utf-8"))["cases"]
    released = set((RELEASE / "test-ids" / "torch.txt").read_text("utf-8").splitlines())
    assert released - {case["test"] for case in cases} == set()
