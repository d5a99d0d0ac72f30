"""What a pack's reader needs in order to make the target: packages, and the user's own files."""

import ast
import io
import tokenize
from collections.abc import Iterator
from pathlib import Path

from vramlab.repro.evidence import Evidence
from vramlab.repro.pack.redaction import Redactor
from vramlab.sizes import MiB, format_size
from vramlab.targets.origins import origins_of

_MOST_BYTES = 2 * MiB
# From Python 3.12 on, an f-string comes in pieces.
_TEXT_TOKENS = {"STRING", "COMMENT", "FSTRING_MIDDLE", "TSTRING_MIDDLE"}


def add_origins(evidence: Evidence, redact: Redactor) -> None:
    if evidence.spec is None:
        return
    origins, recorded = origins_of(evidence.spec), evidence.run.environment.packages
    evidence.packages = {name: recorded.get(name, now) for name, now in origins.packages.items()}
    try:
        if sum(path.stat().st_size for path in origins.files.values()) > _MOST_BYTES:
            raise ValueError(f"its files come to more than {format_size(_MOST_BYTES)}")
        evidence.adapter = {name: _read(path, redact) for name, path in origins.files.items()}
    except (OSError, SyntaxError, ValueError, tokenize.TokenError) as error:
        evidence.no_adapter_because = str(error)
    else:
        depths = ((path, name.count("/")) for name, path in origins.files.items())
        evidence.adapter_roots = {path.resolve().parents[depth] for path, depth in depths}


def _read(path: Path, redact: Redactor) -> str:
    with tokenize.open(path) as file:
        return redacted_source(file.read(), redact)


def redacted_source(source: str, redact: Redactor) -> str:
    """Only comments and strings are touched, so that it remains the same program."""
    starts = [0]
    for line in io.StringIO(source):
        starts.append(starts[-1] + len(line))
    for token, text in reversed([*_changes(source, redact)]):
        start, end = (starts[row - 1] + column for row, column in (token.start, token.end))
        source = source[:start] + text + source[end:]
    return source


def _changes(source: str, redact: Redactor) -> Iterator[tuple[tokenize.TokenInfo, str]]:
    name = ""
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if tokenize.tok_name[token.type] in _TEXT_TOKENS:
            text = _redacted_token(token, name, redact)
            if text != token.string:
                yield token, text
        if token.string != "=":
            name = token.string if token.type == tokenize.NAME else ""


def _redacted_token(token: tokenize.TokenInfo, assigned_to: str, redact: Redactor) -> str:
    if token.type != tokenize.STRING:
        return redact(token.string)
    try:
        value = ast.literal_eval(token.string)
    except ValueError:  # an f-string, whose quotes must stay
        quote = token.string[-3:] if token.string[-3:] in ('"""', "'''") else token.string[-1]
        prefix, _, inside = token.string.removesuffix(quote).partition(quote)
        return f"{prefix}{quote}{redact(inside)}{quote}"
    is_bytes = isinstance(value, bytes)
    text = value.decode("latin-1") if is_bytes else value
    if (redacted := redact.value(assigned_to, text)) == text:
        return token.string
    return repr(redacted.encode("latin-1") if is_bytes else redacted)
