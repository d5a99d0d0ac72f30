"""Traces as CSV: op, id and bytes, and optionally stream and device.

Spreadsheets' habits are accepted: any letter case, other delimiters, title lines, empty rows, `#`
comments and thousands separators. A size that is ambiguous (4.096) or rounded (4.2E+07) is not.
"""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import Any, TextIO

from vramlab.diagnose.replay.trace import DeviceTrace, Trace
from vramlab.errors import unknown_word
from vramlab.sizes import parse_size

_REQUIRED = ("op", "id", "bytes")
_COLUMNS = (*_REQUIRED, "stream", "device")
_DELIMITERS = ",;\t| "
_MAX_TITLE_LINES = 50
_MAX_LINE_CHARS = 1 << 16
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\u2019_\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]0+)?")
_WHOLE = re.compile(r"(\d+)[.,]0+")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_SCIENTIFIC = re.compile(r"(\d)[.,]?(\d*)e\+?(\d\d?)", re.I)


def read_table(text: TextIO) -> Trace:
    """Raises ValueError, which names the line."""
    lines = iter(lambda: text.readline(_MAX_LINE_CHARS), "")
    header_line, delimiter, header = _find_header(lines)
    columns = {name: header.index(name) for name in _COLUMNS if name in header}
    rows = _rows(lines, delimiter)
    devices: dict[int, DeviceTrace] = {}
    line = header_line + 1
    try:
        for row in rows:
            cells = {name: row[at].strip() for name, at in columns.items() if at < len(row)}
            if not _is_filler(cells):
                if any(cell.strip() for cell in row[len(header) :]):
                    raise ValueError(f"more cells than columns; quote any that has a {delimiter!r}")
                _add(cells, devices)
            line = header_line + rows.line_num + 1
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {line}: {error}") from None
    return Trace([devices[device] for device in sorted(devices)])


def _rows(lines: Iterator[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _find_header(lines: Iterator[str]) -> tuple[int, str, list[str]]:
    nearly = ""
    for number, line in enumerate(itertools.islice(lines, _MAX_TITLE_LINES), start=1):
        for delimiter in _DELIMITERS:
            names = [cell.strip().casefold() for cell in next(_rows(iter([line]), delimiter), [])]
            missing = [name for name in _REQUIRED if name not in names]
            if len(missing) == 1:
                nearly = nearly or f"line {number}: the header has no column {missing[0]!r}"
            if missing:
                continue
            if repeated := [name for name in _COLUMNS if names.count(name) > 1]:
                raise ValueError(f"line {number}: two columns are named {repeated[0]!r}")
            return number, delimiter, names
    raise ValueError(nearly or "neither a PyTorch snapshot nor CSV with the header op,id,bytes")


def _is_filler(cells: dict[str, str]) -> bool:
    """An empty row, a comment, or the header again where two files were joined."""
    op = cells.get("op", "").lstrip("\ufeff").casefold()
    return op == "op" or op.startswith("#") or not any(cells.values())


def _add(cells: dict[str, str], devices: dict[int, DeviceTrace]) -> None:
    op, size = cells.get("op", "").casefold(), cells.get("bytes")
    if op not in ("alloc", "free"):
        raise ValueError(unknown_word("op", cells.get("op", "")[:40], ("alloc", "free")))
    if not (name := _plain(cells.get("id", ""))):
        raise ValueError("the id is missing")
    device = _device(cells.get("device", ""))
    if device not in devices:
        devices[device] = DeviceTrace(device)
    trace = devices[device]
    if op == "alloc":
        if not size:
            raise ValueError("an alloc needs its bytes")
        stream = _plain(cells.get("stream", ""))
        trace.allocate(name, _size_bytes(size), 0 if stream in ("", "0", "0x0") else stream)
        return
    allocated_bytes = trace.size_of(name)
    trace.free(name)
    if size and _size_bytes(size) not in (0, allocated_bytes):
        raise ValueError(f"block {name!r} has {allocated_bytes} bytes, but is freed with {size}")


def _plain(cell: str) -> str:
    """A whole number without the zero decimals that a spreadsheet or pandas gave it."""
    return whole[1] if not cell.isdigit() and (whole := _WHOLE.fullmatch(cell)) else cell


def _device(cell: str) -> int:
    number = _plain(cell.casefold().removeprefix("cuda:")) or "0"
    if not number.isdecimal():
        raise ValueError(f"a device is a number, not {cell[:40]!r}")
    return int(number)


def _size_bytes(cell: str) -> int:
    if cell.isdecimal() and len(cell) <= 20:
        return int(cell)
    if _AMBIGUOUS.fullmatch(cell):
        raise ValueError(f"{cell} may have a decimal point or a separator; write digits alone")
    if scientific := _SCIENTIFIC.fullmatch(cell):
        first, decimals, places = scientific[1], scientific[2], int(scientific[3])
        if len(decimals) < places or decimals[places:].strip("0"):
            raise ValueError(f"{cell} may have been rounded; save the column as whole numbers")
        return int(first + decimals[:places])
    if grouped := _GROUPED.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    return parse_size(_plain(cell)[:80])
