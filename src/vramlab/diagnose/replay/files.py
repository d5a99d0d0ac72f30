"""Opening a trace of either kind."""

import io
from pathlib import Path

from vramlab.diagnose.replay.snapshot import read_snapshot
from vramlab.diagnose.replay.table import read_table
from vramlab.diagnose.replay.trace import Trace
from vramlab.errors import UsageError, reading, refusing
from vramlab.sizes import GiB, format_size
from vramlab.text import decoded

MAX_FILE_BYTES = 4 * GiB
_PICKLE_STARTS = (b"\x80", b"(dp", b"}q")  # protocols 2 and later, 0 and 1
_PACKED_STARTS = (b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")


def read_trace(path: Path) -> Trace:
    """Raises UsageError, which names the file and the place in it."""
    with reading(path), refusing(path), path.open("rb") as file:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"larger than the limit of {format_size(MAX_FILE_BYTES)}")
        trace = _read(file)
    trace.devices = [device for device in trace.devices if device.peak_live_bytes]
    if not trace.devices:
        raise UsageError(f"{path}: it allocates nothing")
    return trace


def _read(file: io.BufferedReader) -> Trace:
    head = file.peek(4)[:4]
    if head.startswith(_PICKLE_STARTS):
        return read_snapshot(file)
    if head.startswith(_PACKED_STARTS):
        raise ValueError(
            "an archive, a workbook or the work of torch.save; give a CSV file, or a snapshot "
            "from torch.cuda.memory._dump_snapshot"
        )
    with decoded(file, head, errors="surrogateescape") as text:
        return read_table(text)
