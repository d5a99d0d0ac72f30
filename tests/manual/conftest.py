"""A folder with the files that the manual supposes its reader to have."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from vramlab.virtual import launch

ROOT = Path(__file__).parents[2]
PROGRAM = f"""#!{sys.executable}
import vramlab
with vramlab.Allocator() as allocator:
    allocator.allocate(1 << 20)
"""
LOG = (
    "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 8.00 GiB total capacity; "
    "7.00 GiB already allocated; 0 bytes free; 7.10 GiB reserved in total by PyTorch)"
)
READERS_FILES = {
    "train.py": PROGRAM,
    "my_allocator_test.py": PROGRAM,
    "my_program": PROGRAM,
    "main.py": "print('an application')",
    "train.log": LOG,
    "pytest.ini": "[pytest]\ntestpaths = test_mine.py\n",
    "test_mine.py": "def test_two_gpus(vramlab_devices):\n    assert vramlab_devices == 2\n",
    "bin/python": f'#!/bin/sh\nexec "{sys.executable}" "$@"\n',
    "bin/vramlab": '#!/bin/sh\nexec python -m vramlab "$@"\n',
    "bin/pytest": '#!/bin/sh\nexec python -m pytest "$@"\n',
    # The session runs in this environment, in place of compiling one of its own.
    "bin/nox": f'#!/bin/sh\nexec python -m nox -f "{ROOT}/noxfile.py" --no-venv --no-install "$@"',
}


@pytest.fixture
def shell(tmp_path, page):
    """Runs a command in that folder."""
    for name, text in READERS_FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    for name in ("fixtures", "suite"):
        shutil.copytree(ROOT / name, tmp_path / name)
    add_what_the_page_needs(page.read_text(encoding="utf-8"), tmp_path)
    # On GitHub a pull request gets no hardware jobs, and a report would join the job's summary.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    env["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{env['PATH']}"
    options = {"cwd": tmp_path, "env": env, "encoding": "utf-8", "timeout": 600}
    return lambda command: subprocess.run(
        ["sh", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )


def add_what_the_page_needs(text, folder):
    if "leaky.yaml" in text:
        (profile,) = re.findall(r"```yaml\n(name: leaky.*?)```", text, re.S)
        (folder / "leaky.yaml").write_text(profile)
    if "libmine.so" in text:
        source = ROOT / "tests" / "targets" / "caching_allocator.cpp"
        names = ["-DFAULT=none", "-Dallocate=my_alloc", "-Drelease=my_free"]
        runtime = launch.library_dir("cuda") / "libcudart.so.13"
        build = ["c++", "-shared", "-fPIC", "-std=c++17", *names, source, runtime]
        subprocess.run([*build, "-o", "libmine.so"], cwd=folder, check=True)
    for name in set(re.findall(r"--out (hip-\w+)", text)):  # stored runs stand for those
        shutil.copytree(ROOT / "tests" / "results" / "format-1", folder / name)
