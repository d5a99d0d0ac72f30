"""Telling a recording from any other file, and starting one without harming another."""

import io
import json
import re
from pathlib import Path
from typing import Any

from vramlab.errors import UsageError
from vramlab.text import decoded

FORMAT = 1
HEAD_BYTES = 256
_FIRST_WORDS = re.compile(r'\s*\{\s*"vramlab"\s*:\s*"recording"')


def starts_recording(head: bytes) -> bool:
    return bool(_FIRST_WORDS.match(decoded(io.BytesIO(head), head).read()))


def is_recording(path: Path | str) -> bool:
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            return starts_recording(file.read(HEAD_BYTES))
    except OSError:
        return False


def create(path: Path, run_id: str, header: dict[str, Any]) -> None:
    """Writers look for `run_id` in the first line, so that those of an earlier run stop."""
    first = {"vramlab": "recording", "format": FORMAT, "run": run_id, **header}
    try:
        is_empty = path.is_file() and path.stat().st_size == 0
        if path.exists() and not is_empty and not is_recording(path):
            raise UsageError(f"{path} exists and is not a recording; choose another --out")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(json.dumps(first).encode() + b"\n")
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
