"""The README's session runs as printed, the examples load, and every name and link is real."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from vramlab.cli import build_app
from vramlab.runner.plan.known_failures import KnownFailureFile
from vramlab.runner.plan.matrix import load_matrix
from vramlab.userfiles import load_file
from vramlab.virtual.machines import load_machine

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.M | re.S)


def vramlab(words, folder):
    command = [sys.executable, "-m", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def test_the_readmes_session_gives_the_output_shown(tmp_path):
    (session,) = blocks(ROOT / "README.md", "console")
    _, run, repro = (part.splitlines() for part in session.split("$ ")[1:])

    done = vramlab(shlex.split(run[0]), tmp_path)

    printed = [line.rstrip() for line in done.stdout.splitlines()]
    assert [line for line in run[1:] if line != "..." and line not in printed] == []
    assert vramlab(shlex.split(repro[0]), tmp_path).returncode == 0
    assert list(tmp_path.glob("packs/*/repro.py"))


@each_page
def test_every_command_parses(page):
    commands = typer.main.get_command(build_app()).commands
    text = read(page).replace("\\\n", " ")
    for line in re.findall(rf"^ *(?:\$ )?vramlab ((?:{'|'.join(commands)})\b.*)", text, re.M):
        name, *arguments = shlex.split(line.partition(" | ")[0].replace('"$@"', ""), comments=True)
        assert commands[name].make_context(name, arguments)


@each_page
def test_every_nox_session_exists(page):
    noxfile = read(ROOT / "noxfile.py")
    for name in re.findall(r"nox -s ([\w-]+)", read(page)):
        assert f"def {name.replace('-', '_')}(session" in noxfile


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(linked), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    ("page", "number", "load"),
    [
        ("running", 0, lambda path: load_matrix(str(path))),
        ("running", 1, lambda path: load_file(path, KnownFailureFile)),
        ("virtual-gpus", 0, load_machine),
        ("virtual-gpus", 1, load_machine),
    ],
)
def test_the_example_files_load(tmp_path, page, number, load):
    example = tmp_path / "example.yaml"
    example.write_text(blocks(ROOT / "docs" / f"{page}.md", "yaml")[number])
    assert load(example).format == 1


def test_the_references_examples_without_torch_run(run_script):
    examples = blocks(ROOT / "docs" / "reference.md", "python")
    printed = [run_script(example) for example in examples if "import torch" not in example]
    assert printed[0] == f"{64 << 20}\n"
    assert "streamed_bytes" in printed[1]
