"""Turning a user's bytes into text."""

import io
import json
from typing import BinaryIO, TextIO


def decoded(
    stream: BinaryIO, head: bytes, *, errors: str = "replace", newline: str | None = None
) -> TextIO:
    """UTF-8, or the UTF-16 that PowerShell writes. `head` is a copy of the stream's first bytes."""
    return io.TextIOWrapper(stream, json.detect_encoding(head), errors=errors, newline=newline)
