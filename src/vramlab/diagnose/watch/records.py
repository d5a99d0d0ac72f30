"""The lines of a recording, format 1. Readers ignore fields and types that they do not know.

A `sample` is written when a figure changes, and every 10 s. A card's `id` is its PCI address. The
host's figures are in steps of 16 MiB.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from vramlab.diagnose.history.model import MAX_DEVICES

Bytes = Annotated[int, Field(ge=0, le=1 << 64)]
Time = Annotated[float, Field(ge=0, le=1e11)]


class _JsonLine(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class Setting(_JsonLine):
    """What the header says of the machine, and a `process` record of one process."""

    platform: str | None = None
    virtual: str | None = None
    driver: str | None = None
    python: str | None = None
    allocator: str | None = None
    environment: dict[str, str] = {}
    packages: dict[str, str] = {}


class Header(Setting):
    time: Time
    command: list[str] = []
    system: str | None = None
    allocations: bool = False


class CardSample(_JsonLine):
    id: str
    device: int | None = None
    name: str | None = None
    total_bytes: Bytes | None = None
    used_bytes: Bytes | None = None
    processes: dict[int, Bytes] = {}
    allocated_bytes: Bytes | None = None
    peak_allocated_bytes: Bytes | None = None
    reserved_bytes: Bytes | None = None
    peak_reserved_bytes: Bytes | None = None
    # On a virtual card.
    spilled_bytes: Bytes | None = None
    peak_spilled_bytes: Bytes | None = None


class Record(Setting):
    type: str
    time: Time
    pid: int

    # sample, oom and host
    cards: list[CardSample] = []
    # sample and oom
    pinned_bytes: Bytes | None = None
    ledger_pinned_bytes: Bytes | None = None
    peak_pinned_bytes: Bytes | None = None
    # allocations: these, or else the fields of a sample
    device: Annotated[int, Field(ge=0, lt=MAX_DEVICES)] | None = None
    sequence: int = 0
    origins: list[tuple[int, Annotated[str, Field(max_length=400)] | None, str, bool]] = []
    rows: list[list[Bytes]] = []
    # oom and uncaught
    message: str = ""
    stack: list[str] = []
    calls: list[tuple[str, str]] = []
    pinning: bool = False
    requested_bytes: Bytes | None = None
    # host
    host_total_bytes: Bytes | None = None
    host_available_bytes: Bytes | None = None
    resident_bytes: Bytes | None = None
    windows_total_bytes: Bytes | None = None
    windows_available_bytes: Bytes | None = None
    windows_commit_available_bytes: Bytes | None = None
    # gap
    text: str = ""
    # exit
    failed: bool = False
    # end
    status: int | None = None
    signal: int | None = None

    @property
    def all_pinned_bytes(self) -> int | None:
        """A virtual driver's ledger also sees what was pinned behind PyTorch's back."""
        return self.pinned_bytes if self.ledger_pinned_bytes is None else self.ledger_pinned_bytes
