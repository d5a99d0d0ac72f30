"""One way of saying that memory has run out. The syntax is that of `phrases`.

A slot is named after a field of Failure, less `_bytes`. `idle` and `process` are converted.
"""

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


class Wording:
    def __init__(
        self,
        source: str,
        *openings: str,
        details: tuple[str, ...] = (),
        clue: Clue | None = None,
        note: str | None = None,
        verdict: Verdict | None = None,
        remedy: str | None = None,
        weak: bool = False,
    ) -> None:
        self.source = source
        # Any of these starts a message.
        self.openings = tuple(map(Phrase, openings))
        # These may follow, before the next message.
        self.details = tuple(map(Phrase, details))
        self.clues = frozenset([clue] if clue else [])
        self.note = note
        self.verdict = verdict
        self.remedy = remedy
        # A warning or a passing mention: it counts only in a log that has nothing better.
        self.weak = weak
