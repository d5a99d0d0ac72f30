"""Targets and logs supply arbitrary text. These keep it text."""

import os
import re
from collections.abc import Mapping

from vramlab.axes import AXES, PROCESS_AXES

# From the broadest to the finest, as grids and filters have them.
SHOWN_AXES = tuple(dict.fromkeys(("vendor", "machine", "platform", *AXES)))
# What tells one vendor's processes apart.
GRID_AXES = tuple(axis for axis in SHOWN_AXES if axis in PROCESS_AXES and axis != "vendor")

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_WORKFLOW_COMMAND = re.compile(r"^([^\S\n]*:):", re.MULTILINE)


def spelled_out(text: str) -> str:
    """Spell out the characters that would drive a terminal, or that XML forbids."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def printable(text: str) -> str:
    """For standard output, where a GitHub runner also looks for commands."""
    text = spelled_out(text)
    if on_github():
        text = _WORKFLOW_COMMAND.sub(r"\1\\:", text).replace("##[", "##\\[")
    return text


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def gpu_kind(virtual: bool, hip_runtime: str = "") -> str:
    return ("virtual GPUs" if virtual else "hardware") + under(hip_runtime)


def under(hip_runtime: str) -> str:
    """What follows the words for virtual GPUs, if the runtime on them is real."""
    return f" under AMD's real HIP {hip_runtime}" if hip_runtime else ""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def cell_words(cell: Mapping[str, bool | int | str]) -> dict[str, str]:
    """Each axis's value in words that need no axis name beside them."""
    phrases = {name: axis.phrase or axis.label for name, axis in AXES.items()}
    return {axis: phrases.get(axis, str)(value) for axis, value in cell.items()}
