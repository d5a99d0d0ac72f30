"""Getting back the steps of a case whose process died, by running it again with this plugin.

Before each step is taken, whatever has changed in the record is appended to a file.
"""

import json
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import pytest

from vramlab.harness import LABS, Step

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
def _keep_journal() -> Iterator[None]:
    kinds = {lab_class: kind for kind, lab_class in LABS.items()}
    methods = (getattr(lab_class, name) for lab_class in kinds for name in dir(lab_class))
    step_code = {method.__wrapped__.__code__ for method in methods if hasattr(method, "is_step")}
    written: dict[Any, int] = {}
    writing = threading.Lock()

    def on_call(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code in step_code:
            lab = frame.f_locals["self"]
            with writing:
                # The step before has got its handle since, and a loop or a thread has grown.
                start, written[lab] = max(written.get(lab, 0) - 1, 0), len(lab.steps)
                line = json.dumps([kinds[type(lab)], start, lab.steps[start:]])
                file.write(line.encode() + b"\n")

    with Path(os.environ[FILE_VARIABLE]).open("ab", buffering=0) as file:
        threading.setprofile(on_call)
        sys.setprofile(on_call)
        yield
        sys.setprofile(None)
        threading.setprofile(None)
