"""The manual's vramlab and pytest commands run, block by block, on a reader's files.

Two things are changed. A run that selects no test is narrowed to one, so that it takes a second.
A run on hardware is rehearsed inside `vramlab exec`.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from vramlab.virtual import launch

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").glob("*.md"))
ONE_TEST = "test_blocks_are_aligned"

# These name commands by a part of them. The reader's stored runs hold a failure.
FAILING = ("--strict", "fault:", "block_swap.py", "vramlab report")
NEEDING_TORCH = ("--target torch", "qwen_image.py", "block_swap.py")
RUN_ELSEWHERE = {
    '"$@"': "tests/repro/test_bisect_recipe.py",
    "run-0.4.15": "it installs two releases from PyPI",
    "both_checkers.py": "tests/torch_virtual",
    "--hip-runtime": "tests/real_hip",
    "hip-old": "tests/real_hip",
    "survey": "tests/survey",
    "tests/gallery": "it is a part of these tests",
    "opinfo.py": "nox -s opinfo, and a sample in tests/torch_virtual",
}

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
    "bin/journalctl": "#!/bin/sh\ncat train.log\n",
    "bin/python": f'#!/bin/sh\nexec "{sys.executable}" "$@"\n',
    "bin/vramlab": '#!/bin/sh\nexec python -m vramlab "$@"\n',
    "bin/pytest": '#!/bin/sh\nexec python -m pytest "$@"\n',
}


def blocks(page):
    """The lines of each shell block, fenced or indented, that start one of our commands."""
    text = re.sub(r"\\\n *", "", page.read_text(encoding="utf-8"))
    for language, fenced, indented in re.findall(
        r"^```(\w*)\n((?s:.*?))^```|((?:^    .*\n)+)", text, re.M
    ):
        if language in ("", "sh", "console"):
            lines = [line.partition(" #")[0].strip() for line in (fenced + indented).splitlines()]
            ours = [line for line in lines if re.match(r"(vramlab|pytest|journalctl) ", line)]
            if ours := [line for line in ours if not mentions(line, RUN_ELSEWHERE)]:
                yield ours


def mentions(command, parts):
    return any(part in command for part in parts)


def adapted(command):
    if command.startswith("pytest suite"):
        return f"{command} -k {ONE_TEST}"
    if not re.search(r"vramlab run\b", command):
        return command
    if not mentions(command, (" -k ", " --test ")):
        test = "booked_on_its_owner" if "fault:" in command else ONE_TEST
        command += f" -k {test} --only platform=linux --only devices=2"
    if command.startswith("vramlab run --hardware"):
        return f"vramlab exec --machine rtx5090 --devices 2 -- {command}"
    return command


@pytest.fixture
def desk(tmp_path):
    """A folder with the files that the manual supposes its reader to have."""
    for name, text in READERS_FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    for name in ("fixtures", "suite"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("vramlab-results", "linux-run", "windows-run", "artifacts/job", "runs/old"):
        shutil.copytree(ROOT / "tests" / "results" / "format-1", tmp_path / name)
    return tmp_path


def shell(script, folder):
    env = os.environ | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        ["sh", "-c", script], cwd=folder, env=env, capture_output=True, text=True, timeout=600
    )


def prepare(page, folder):
    """Make what this page alone needs."""
    text = page.read_text(encoding="utf-8")
    if "leaky.yaml" in text:
        (profile,) = re.findall(r"```yaml\n(name: leaky.*?)```", text, re.S)
        (folder / "leaky.yaml").write_text(profile)
    if "libmine.so" in text:
        source = ROOT / "tests" / "targets" / "caching_allocator.cpp"
        names = ["-DFAULT=none", "-Dallocate=my_alloc", "-Drelease=my_free"]
        runtime = launch.library_dir("cuda") / "libcudart.so.13"
        build = ["c++", "-shared", "-fPIC", "-std=c++17", *names, source, runtime]
        subprocess.run([*build, "-o", "libmine.so"], cwd=folder, check=True)
    if page.stem == "explain":
        assert shell("vramlab watch --out oom.jsonl -- python main.py", folder).returncode == 0


def every_block():
    for page in PAGES:
        for number, lines in enumerate(blocks(page), 1):
            marks = [pytest.mark.slow] if mentions(" ".join(lines), NEEDING_TORCH) else []
            yield pytest.param(page, lines, id=f"{page.stem}-{number}", marks=marks)


@pytest.mark.parametrize(("page", "lines"), list(every_block()))
def test_a_block_of_commands_runs(desk, page, lines):
    prepare(page, desk)
    for line in lines:
        done = shell(adapted(line), desk)
        expected = 1 if mentions(line, FAILING) else 0
        assert done.returncode == expected, f"{line}\n{done.stdout}{done.stderr}"
        assert expected == 0 or re.search("FAILED|exceed allowed", done.stdout + done.stderr)
