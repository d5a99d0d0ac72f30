"""Getting back the steps of a case whose process died, by running it again with this plugin.

Before each step is taken, whatever has changed in the record is appended to a file.
"""

import json
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from vramlab.harness import LABS, Lab
from vramlab.repro.record import Step

FILE_VARIABLE = "_VRAMLAB_STEP_JOURNAL"


def read_journal(path: Path) -> tuple[str, list[Step]]:
    """The kind of the last lab, and its steps up to the one that it was taking."""
    kind = ""
    steps: list[Step] = []
    for line in path.read_bytes().split(b"\n")[:-1]:
        kind, start, tail = json.loads(line)
        steps[start:] = tail
    return kind, steps


@pytest.fixture(autouse=True)
def _keep_journal(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    kinds = {lab_class: kind for kind, lab_class in LABS.items()}
    written: dict[Lab, int] = {}
    writing, take = threading.Lock(), Lab._take

    def note_and_take(lab: Lab, *step: Any) -> Any:
        with writing:
            # The step before has got its handle since, and a loop or a thread has grown.
            start, written[lab] = max(written.get(lab, 0) - 1, 0), len(lab.steps)
            file.write(json.dumps([kinds[type(lab)], start, lab.steps[start:]]).encode() + b"\n")
        return take(lab, *step)

    with Path(os.environ[FILE_VARIABLE]).open("ab", buffering=0) as file:
        monkeypatch.setattr(Lab, "_take", note_and_take)
        yield
