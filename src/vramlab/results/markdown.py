"""Targets, logs and users' files supply arbitrary text. In Markdown it stays text."""

import re
from collections.abc import Iterable, Sequence


def _longer_run(text: str, at_least: int) -> str:
    return "`" * max(at_least, 1 + max(map(len, re.findall("`+", text)), default=0))


def text(words: str) -> str:
    """For the middle of a line. Neither markup, HTML, a mention nor a link comes of it."""
    words = " ".join(words.split())
    if re.search(r"[@#:]\w|://|www\.", words):  # no escape stops GitHub from linking these
        return code(words)
    return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", words)


def code(words: str) -> str:
    words = " ".join(words.split()) or " "
    ticks = _longer_run(words, 1)
    padding = " " if "`" in words else ""
    return f"{ticks}{padding}{words}{padding}{ticks}"


def block(content: str, language: str = "text") -> str:
    fence = _longer_run(content, 3)
    return f"{fence}{language}\n{content.strip(chr(10))}\n{fence}"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already. A bar would end a cell even inside code."""
    lines = [heading, ["---"] * len(heading), *rows]
    cells = ([re.sub(r"(?<!\\)\|", r"\\|", cell) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
