"""Everything that `vramlab explain` found in one input, and its JSON form."""

import contextlib
import dataclasses
import io
import os
from dataclasses import dataclass
from typing import Any

from vramlab.diagnose.explain.advice import advise
from vramlab.diagnose.explain.failure import Failure
from vramlab.diagnose.explain.logs import read_log
from vramlab.diagnose.explain.recorded import recorded_failures
from vramlab.diagnose.explain.verdicts import diagnose
from vramlab.diagnose.watch.files import HEAD_BYTES, starts_recording
from vramlab.diagnose.watch.recording import Recording, read_recording
from vramlab.errors import UsageError
from vramlab.results.store import check_size
from vramlab.sizes import GiB
from vramlab.text import decoded

FORMAT = 1
# The input is not held in memory, so this bounds only the time.
MAX_INPUT_BYTES = 2 * GiB
_PRIVATE_FIELDS = ("clues", "stated_verdict", "remedy")
_NOT_TEXT = {
    (
        b"\x1f\x8b",
        b"PK\x03\x04",
        b"\x28\xb5\x2f\xfd",
        b"\xfd7zXZ",
    ): "is compressed; unpack it first",
    (b"\x89PNG", b"\xff\xd8\xff"): "is a picture; give the text of the log instead",
}


@dataclass(frozen=True)
class OomReport:
    name: str
    failures: list[Failure]
    omitted_failures: int = 0
    recording: Recording | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "input": "recording" if self.recording else "log",
            # A log does not say what it ran on.
            "virtual": bool(self.recording.virtual) if self.recording else None,
            "failures": [_failure_as_json(failure) for failure in self.failures],
            "omitted_failures": self.omitted_failures,
        }


def explain(stream: io.BufferedIOBase, name: str) -> OomReport:
    with contextlib.suppress(io.UnsupportedOperation):  # it is in memory
        check_size(name, os.fstat(stream.fileno()).st_size, MAX_INPUT_BYTES)
    head = stream.read(HEAD_BYTES)
    for magic, problem in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UsageError(f"{name} {problem}")
    text = decoded(io.BufferedReader(_Rejoined(head, stream, name)), head, newline="")
    if not starts_recording(head):
        tally = read_log(text)
        return OomReport(name, tally.failures, tally.omitted)
    recording = read_recording(text, name)
    return OomReport(name, recorded_failures(recording), recording.omitted_ooms, recording)


class _Rejoined(io.RawIOBase):
    """A pipe cannot be rewound after a look at its first bytes, nor asked for its size."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase, name: str) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest
        self._name = name
        self._read_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview | bytearray") -> int:  # type: ignore[override]
        size_bytes = self._head.readinto(buffer) or self._rest.readinto(buffer)
        self._read_bytes += size_bytes
        check_size(self._name, self._read_bytes, MAX_INPUT_BYTES)
        return size_bytes


def _failure_as_json(failure: Failure) -> dict[str, Any]:
    diagnosis = diagnose(failure)
    facts = dataclasses.asdict(failure)
    return {
        **dataclasses.asdict(diagnosis),
        **{name: value for name, value in facts.items() if name not in _PRIVATE_FIELDS},
        "advice": advise(failure, diagnosis),
    }
