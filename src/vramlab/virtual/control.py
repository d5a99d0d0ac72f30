"""What only a virtual GPU can offer: exact books, race findings and injected failures."""

import ctypes
import functools
import json
import os
from dataclasses import dataclass
from typing import Any

from vramlab.errors import CannotRunError
from vramlab.virtual.launch import CORE_LIBRARY

FINDINGS = 0
LEDGER = 1
_CALLS = 3


@dataclass(frozen=True)
class Ledger:
    """What this process holds. Tuples have one entry for each visible device."""

    device_bytes: tuple[int, ...]
    """Includes what has spilled; excludes contexts, streams, spare chunks and the neighbour."""
    peak_device_bytes: tuple[int, ...]
    spilled_bytes: tuple[int, ...]
    contexts: tuple[int, ...]
    pinned_bytes: int
    peak_pinned_bytes: int
    allocations: int
    """Plain, pooled, pinned and registered blocks."""
    handles: int
    mappings: int
    address_ranges: int
    streams: int
    events: int
    chunk_spare_bytes: tuple[int, ...]
    """The parts of chunks that no block has, which the card counts as used."""
    stream_bytes: tuple[int, ...]


@dataclass(frozen=True)
class Finding:
    kind: str
    """race, free-under-pending-work, use-after-free, illegal-address or misuse."""
    message: str
    count: int = 1
    """How often the same two operations met in this way."""


class Control:
    """The virtual driver in this process."""

    def __init__(self) -> None:
        try:
            # By name, so as to reach the copy in use even if another installation supplied it.
            self._core = ctypes.CDLL(CORE_LIBRARY, mode=os.RTLD_NOLOAD)
        except (OSError, AttributeError):  # Windows has no such mode
            raise CannotRunError("this process is not on virtual GPUs; see vramlab exec") from None
        self._core.vramlab_report.restype = ctypes.POINTER(ctypes.c_char)

    def ledger(self) -> Ledger:
        entries = self.report(LEDGER)
        entries |= {name: tuple(value) for name, value in entries.items() if type(value) is list}
        del entries["device_count"]
        return Ledger(**entries)

    def forget_machine(self) -> None:
        """Before the driver starts: go by the environment as it is now."""
        self._core.vramlab_forget_machine()

    def reset_peaks(self) -> None:
        self._core.vramlab_reset_peaks()

    def take_findings(self) -> list[Finding]:
        """What was found since the last call."""
        return [Finding(**finding) for finding in self.report(FINDINGS)]

    def inject(self, kind: str, nth: int = 1, *, persistent: bool = False, code: int = 0) -> None:
        """Fail the `nth` call of a kind from now, and if `persistent` every one after it."""
        if self._core.vramlab_inject(kind.encode(), ctypes.c_uint64(nth), persistent, code):
            raise ValueError(f"there is no call {nth} of the kind {kind!r}")

    def clear_injection(self) -> None:
        """Drop every rule, and zero `injected_count`."""
        self._core.vramlab_clear_injection()

    def injected_count(self) -> int:
        return int(self._core.vramlab_injected_count())

    def calls(self) -> dict[str, int]:
        """How many calls of each kind this process has made, failed ones included.

        These are the kinds that can be failed. "any" stands for all that acquire something.
        """
        return dict(self.report(_CALLS))

    def set_kernel_cost(self, cost_s: float, name: str | None = None) -> None:
        """Start the modelled clock, with this cost for kernels of one name, or for all others."""
        if not 0 <= cost_s <= 3600:
            raise ValueError(f"a kernel costs 0 to 3600 seconds, not {cost_s}")
        cost_ns = ctypes.c_uint64(round(cost_s * 1e9))
        self._core.vramlab_set_kernel_cost(None if name is None else name.encode(), cost_ns)

    def gate(self, stream: int, patience_s: float) -> int:
        """Hold a stream back, as vramlab.h describes. Gives the driver's status."""
        patience_ns = ctypes.c_uint64(round(patience_s * 1e9))
        return int(self._core.vramlab_gate(ctypes.c_void_p(stream), patience_ns))

    def renew_gates(self) -> None:
        self._core.vramlab_renew_gates()

    def open_gates(self) -> None:
        self._core.vramlab_open_gates()

    def report(self, subject: int) -> Any:
        text = self._core.vramlab_report(subject, 0)  # as JSON
        data = ctypes.string_at(text)
        self._core.vramlab_free_report(text)
        return json.loads(data.decode(errors="replace"))  # a site may be cut inside a character


shared_control = functools.cache(Control)
"""For those that would otherwise make one for every case."""
