"""Everything that `vramlab explain` found in one input, and its JSON form.

In JSON, a failure has the fields of `Diagnosis` and the public ones of `Failure` (failure.py), and
`advice`. Where there are allocations, `held` is a `Moment` (holders/analysis.py), `settings` is a
`SettingTrials` (replay/settings.py), and each of `cards` is a `CardUse` (traced.py). Only the first
999 distinct failures and the last are listed.
"""

import contextlib
import dataclasses
import io
import os
from dataclasses import dataclass, field
from typing import Any, Literal

from vramlab.diagnose.explain.failure import Failure
from vramlab.diagnose.explain.logs import read_log
from vramlab.diagnose.explain.recorded import recorded_failures
from vramlab.diagnose.explain.traced import (
    CardUse,
    Case,
    from_recording,
    from_snapshot,
    try_settings_on_last,
)
from vramlab.diagnose.history.snapshot import MAX_FILE_BYTES, PICKLE_STARTS, read_snapshot
from vramlab.diagnose.watch.files import HEAD_BYTES, starts_recording
from vramlab.diagnose.watch.recording import Recording, read_recording
from vramlab.errors import UsageError, refusing
from vramlab.results.store import check_size
from vramlab.sizes import GiB
from vramlab.text import decoded

FORMAT = 1
# A log is not held in memory, so this bounds only the time.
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
    input: Literal["log", "recording", "snapshot"]
    cases: list[Case]
    omitted_failures: int = 0
    recording: Recording | None = None
    cards: list[CardUse] = field(default_factory=list)

    @property
    def failures(self) -> list[Failure]:
        return [case.failure for case in self.cases]

    def as_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "input": self.input,
            # Neither a log nor a snapshot says what it ran on.
            "virtual": bool(self.recording.virtual) if self.recording else None,
            "failures": [_case_as_json(case) for case in self.cases],
            "omitted_failures": self.omitted_failures,
            "cards": [use.as_json() for use in self.cards],
        }


def explain(stream: io.BufferedIOBase, name: str) -> OomReport:
    head = stream.read(HEAD_BYTES)
    # The older protocols are text, and a log may start as they do.
    is_pickle = head.startswith(PICKLE_STARTS) and (
        head[0] == 0x80 or b"segments" in head or b"device_traces" in head
    )
    limit_bytes = MAX_FILE_BYTES if is_pickle else MAX_INPUT_BYTES
    with contextlib.suppress(io.UnsupportedOperation):  # it is in memory
        check_size(name, os.fstat(stream.fileno()).st_size, limit_bytes)
    for magic, problem in _NOT_TEXT.items():
        if head.startswith(magic):
            raise UsageError(f"{name} {problem}")
    whole = io.BufferedReader(_Rejoined(head, stream, name, limit_bytes))
    if is_pickle:
        with refusing(name):
            histories = read_snapshot(whole)
        cases, cards = from_snapshot(histories)
        try_settings_on_last(cases)
        refusals = sum(len(history.refusals) for history in histories)
        omitted = refusals - sum(case.failure.mentions for case in cases)
        return OomReport(name, "snapshot", cases, omitted, cards=cards)
    text = decoded(whole, head, newline="")
    if not starts_recording(head):
        tally = read_log(text)
        return OomReport(name, "log", list(map(Case, tally.failures)), tally.omitted)
    recording = read_recording(text, name)
    cases, cards = from_recording(recording, recorded_failures(recording))
    try_settings_on_last(cases)
    return OomReport(name, "recording", cases, recording.omitted_ooms, recording, cards)


class _Rejoined(io.RawIOBase):
    """A pipe cannot be rewound after a look at its first bytes, nor asked for its size."""

    def __init__(self, head: bytes, rest: io.BufferedIOBase, name: str, limit_bytes: int) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest
        self._name = name
        self._limit_bytes = limit_bytes
        self._read_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview | bytearray") -> int:  # type: ignore[override]
        size_bytes = self._head.readinto(buffer) or self._rest.readinto(buffer)
        self._read_bytes += size_bytes
        check_size(self._name, self._read_bytes, self._limit_bytes)
        return size_bytes


def _case_as_json(case: Case) -> dict[str, Any]:
    facts = dataclasses.asdict(case.failure)
    return {
        **dataclasses.asdict(case.diagnosis),
        **{name: value for name, value in facts.items() if name not in _PRIVATE_FIELDS},
        "advice": case.advice,
        "held": case.held and case.held.as_json(),
        "settings": case.trials and dataclasses.asdict(case.trials),
    }
