"""One way of saying that memory has run out. The syntax is that of `phrases`.

A slot is named after a field of Failure, less `_bytes`. `idle` and `process` are converted.
"""

from dataclasses import dataclass

from vramlab.diagnose.explain.failure import Clue, Verdict
from vramlab.diagnose.explain.phrases import Phrase

PYTORCH = "PyTorch"
REFERENCE = "vramlab's reference allocator"
XLA = "JAX or TensorFlow"
TGI = "TGI"
GGML = "llama.cpp"
DRIVER = "the GPU runtime"
LIBRARY = "a GPU math library"
APPLICATION = "the application"


@dataclass(frozen=True)
class Wording:
    source: str
    # Any of these starts a message.
    openings: tuple[Phrase, ...]
    # These may follow, before the next message.
    details: tuple[Phrase, ...]
    clues: frozenset[Clue]
    note: str | None
    verdict: Verdict | None
    remedy: str | None
    # A warning or a passing mention: it counts only in a log that has nothing better.
    weak: bool


def wording(
    source: str,
    *openings: str,
    details: tuple[str, ...] = (),
    clue: Clue | None = None,
    note: str | None = None,
    verdict: Verdict | None = None,
    remedy: str | None = None,
    weak: bool = False,
) -> Wording:
    clues = frozenset([clue] if clue else [])
    phrases = tuple(map(Phrase, openings)), tuple(map(Phrase, details))
    return Wording(source, *phrases, clues, note, verdict, remedy, weak)
