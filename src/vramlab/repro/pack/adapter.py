"""What a pack's reader needs in order to make the target: packages, and the user's own files."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator
from pathlib import Path

from vramlab.repro.evidence import Evidence
from vramlab.repro.pack.labels import secret_literals
from vramlab.repro.pack.redaction import SHORTEST_SECRET, Redactor
from vramlab.sizes import MiB, format_size
from vramlab.targets.origins import origins_of

_MOST_BYTES = 2 * MiB
# From Python 3.12 on, an f-string comes in pieces.
_TEXT_TOKENS = {"STRING", "COMMENT", "FSTRING_MIDDLE", "TSTRING_MIDDLE"}
_FIELD_OR_TEXT = re.compile(rf"(\{{[^{{}}]*\}})|[^{{}}]{{{SHORTEST_SECRET},}}")


def add_origins(evidence: Evidence, redact: Redactor) -> None:
    if evidence.spec is None:
        return
    origins, recorded = origins_of(evidence.spec), evidence.run.environment.packages
    evidence.packages = {name: recorded.get(name, now) for name, now in origins.packages.items()}
    try:
        if sum(path.stat().st_size for path in origins.files.values()) > _MOST_BYTES:
            raise ValueError(f"its files come to more than {format_size(_MOST_BYTES)}")
        sources = {name: _read(path) for name, path in origins.files.items()}
        for source in sources.values():
            learn_secrets(source, redact)
        evidence.adapter = {name: redacted_source(text, redact) for name, text in sources.items()}
    except (OSError, SyntaxError, ValueError, RecursionError, tokenize.TokenError) as error:
        evidence.no_adapter_because = str(error)
    else:
        depths = ((path, name.count("/")) for name, path in origins.files.items())
        evidence.adapter_roots = {path.resolve().parents[depth] for path, depth in depths}


def _read(path: Path) -> str:
    with tokenize.open(path) as file:
        return file.read()


def learn_secrets(source: str, redact: Redactor) -> None:
    """A message may repeat one. A plain word is spared, since the report may need it elsewhere."""
    values = (getattr(literal, "value", None) for literal in secret_literals(source))
    texts = (value for value in values if isinstance(value, str))
    redact.add_secrets(text for text in texts if not re.fullmatch(r"[A-Za-z_]*|.{,7}", text))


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
    spans = [
        ((each.lineno, each.col_offset), (each.end_lineno or 0, each.end_col_offset or 0))
        for each in secret_literals(source)
    ]
    lines = io.StringIO(source).readlines()
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if tokenize.tok_name[token.type] in _TEXT_TOKENS:
            row, column = token.start
            place = row, len(lines[row - 1][:column].encode())  # the tree counts in bytes
            is_secret = any(start <= place < end for start, end in spans)
            text = _redacted_token(token, is_secret, redact)
            if text != token.string:
                yield token, text


def _redacted_token(token: tokenize.TokenInfo, is_secret: bool, redact: Redactor) -> str:
    def template(text: str) -> str:
        return (
            _FIELD_OR_TEXT.sub(lambda it: it[1] or "<secret>", text) if is_secret else redact(text)
        )

    if token.type != tokenize.STRING:
        return redact(token.string) if token.type == tokenize.COMMENT else template(token.string)
    try:
        value = ast.literal_eval(token.string)
    except ValueError:  # an f-string, whose quotes must stay
        quote = token.string[-3:] if token.string[-3:] in ('"""', "'''") else token.string[-1]
        prefix, _, inside = token.string.removesuffix(quote).partition(quote)
        return f"{prefix}{quote}{template(inside)}{quote}"
    is_bytes = isinstance(value, bytes)
    text = value.decode("latin-1") if is_bytes else value
    redacted = "<secret>" if is_secret and len(text) >= SHORTEST_SECRET else redact.value(text)
    if redacted == text:
        return token.string
    return repr(redacted.encode("latin-1") if is_bytes else redacted)
