"""Every command in the manual's blocks runs: here, in its page's order, or as elsewhere.yaml says.

Two things are changed. A run that selects no test is narrowed, so that it takes seconds. A run on
hardware is rehearsed inside `vramlab exec`. What a `console` block shows must be printed.
"""

import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import typer
import yaml
from markdown_it import MarkdownIt

from vramlab.cli import build_app
from vramlab.virtual import DEFAULT_MACHINES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ELSEWHERE = yaml.safe_load(Path(__file__).with_name("elsewhere.yaml").read_text())
APP = typer.main.get_command(build_app())

NOT_SHELL = {"text", "python", "yaml", "toml", "json", "csv", "c"}
# Any other program could install or fetch something, so it has to be in elsewhere.yaml.
RUNS_HERE = re.compile(r"(vramlab|pytest) |nox$")
SLOW = re.compile(r"--target (torch|my_offloader)|^nox$")
FAILING = re.compile(r"--strict .*comfy-aimdo|--target fault:|repro\.py$")
FEW_TESTS = "-k 'are_aligned or empty_block or forward_pass_stays'"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    """For each shell block, fenced or indented, its commands with the output that it shows."""
    for token in tokens(page):
        if token.type in ("fence", "code_block") and token.info not in NOT_SHELL:
            yield list(commands_in(token.content, is_session=token.info == "console"))


def commands_in(text, *, is_session):
    if text.startswith("#!"):
        yield text, []
        return
    text = re.sub(r"\\\n *", "", text)
    parts = re.split(r"(?m)^\$ ", text) if is_session else text.splitlines()
    for line, *shown in (part.splitlines() for part in parts if part.strip()):
        for command in line.partition(" #")[0].split(" && "):
            yield command.strip(), [each for each in shown if each != "..."]


def in_blocks(page):
    return [command for block in blocks(page) for command, _ in block]


def in_prose(page):
    spans = (child for token in tokens(page) for child in token.children or [])
    return [span.content for span in spans if span.type == "code_inline"]


def runs_elsewhere(command):
    return any(fnmatchcase(command, pattern) for pattern in ELSEWHERE)


def is_whole(command):
    """Whether a vramlab command needs nothing more. Raises for an unknown command or option."""
    words = shlex.split(command.partition(" | ")[0])[1:]
    try:
        if words[0].startswith("-"):
            APP.make_context("vramlab", words)
        else:
            APP.commands[words[0]].make_context(words[0], words[1:])
    except typer.BadParameter:  # an argument is left out, or is a placeholder
        return False
    except typer.Exit:  # it has printed its help or its version
        pass
    return True


def can_run(span):
    """Most commands in prose are only named, or have a placeholder."""
    if re.search(r" [A-Z]+\b|\.\.\.", span):
        return False
    try:
        return span.startswith("pytest suite/ ") or (span.startswith("vramlab ") and is_whole(span))
    except Exception:  # test_every_vramlab_command_parses reports it
        return False


def adapted(command):
    if "--help" in command:
        return command
    if command == "nox":
        return f'nox -- {FEW_TESTS} --only platform=wsl --out "$PWD/vramlab-results"'
    if command.startswith("pytest suite/ "):
        return f"{command} {FEW_TESTS}"
    if not re.search(r"vramlab run\b", command):
        return command
    for present, narrowing in {
        " -k | --test ": FEW_TESTS,
        "--target": "--target reference",
        "--only": "--only platform=linux --only devices=2",
        "--vendor|--hardware|--shard": "--vendor cuda",
    }.items():
        command += "" if re.search(present, command) else f" {narrowing}"
    if command.startswith("vramlab run --hardware"):
        machine = DEFAULT_MACHINES["rocm" if "rocm" in command else "cuda"]
        return f"vramlab exec --machine {machine} --devices 2 -- {command}"
    return command


def sessions():
    """A page's slow blocks, and the commands in its prose, are sessions of their own."""
    for page in PAGES:
        parts = {"quick": [], "slow": [], "prose": []}
        for block in blocks(page):
            here = [(c, shown) for c, shown in block if RUNS_HERE.match(c)]
            parts["slow" if any(SLOW.search(c) for c, _ in here) else "quick"] += here
        parts["prose"] = [(span, []) for span in dict.fromkeys(in_prose(page)) if can_run(span)]
        for name, commands in parts.items():
            if commands := [each for each in commands if not runs_elsewhere(each[0])]:
                marks = [] if name == "quick" else [pytest.mark.slow]
                yield pytest.param(page, commands, id=f"{page.stem}-{name}", marks=marks)


@pytest.mark.parametrize(("page", "commands"), list(sessions()))
def test_a_pages_commands_run(shell, page, commands):
    for command, shown in commands:
        done = shell(adapted(command))
        status = 1 if FAILING.search(command) else 0
        assert done.returncode == status, f"{command}\n{done.stdout}"
        assert status == 0 or "observed" in done.stdout, f"{command}\n{done.stdout}"
        printed = [line.rstrip() for line in done.stdout.splitlines()]
        assert [line for line in shown if line not in printed] == [], done.stdout


@each_page
def test_no_command_in_a_block_is_left_out(page):
    assert [c for c in in_blocks(page) if not (RUNS_HERE.match(c) or runs_elsewhere(c))] == []


@each_page
def test_every_vramlab_command_parses(page):
    for span in in_prose(page):
        if span.startswith("vramlab "):
            is_whole(span)
    assert [c for c in in_blocks(page) if c.startswith("vramlab ") and not is_whole(c)] == []


def test_what_is_said_to_run_elsewhere_is_in_the_manual_and_has_its_step():
    commands = [command for page in PAGES for command in in_blocks(page)]
    for pattern, (file, step) in ELSEWHERE.items():
        assert any(fnmatchcase(command, pattern) for command in commands), pattern
        assert step in (ROOT / file).read_text(encoding="utf-8"), pattern
