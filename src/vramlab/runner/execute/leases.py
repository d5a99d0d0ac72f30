"""Leases on cards and on output folders, across every vramlab process on the machine.

A lease is a file lock, so the operating system releases it when its holder dies.
"""

import contextlib
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import filelock

from vramlab.errors import CannotRunError, UsageError
from vramlab.results.model import Card

_RETRY_S = 0.2


class StoppedError(Exception):
    """The run is ending early."""


def lease_folder() -> Path:
    """Not the temporary folder, which differs from user to user and from one CI job to the next."""
    if chosen := os.environ.get("VRAMLAB_LEASE_DIR"):
        return Path(chosen)
    shared = Path(os.environ.get("PROGRAMDATA", "") if os.name == "nt" else "/tmp")
    usable = shared.is_absolute() and os.access(shared, os.W_OK)
    return (shared if usable else Path(tempfile.gettempdir())) / "vramlab-leases"


def _try_lock(name: str) -> filelock.BaseFileLock | None:
    folder = lease_folder()
    path = folder / f"{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.lock"
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o777)
        lock = filelock.FileLock(path, mode=0o666, thread_local=False)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        return None
    except OSError as error:
        problem = f"cannot take a lease in {folder}: {error.strerror}"
        raise CannotRunError(f"{problem}; set VRAMLAB_LEASE_DIR to another folder") from None
    return lock


@contextlib.contextmanager
def output_folder(folder: Path) -> Iterator[None]:
    lock = _try_lock(os.path.normcase(folder.resolve()))
    if lock is None:
        raise UsageError(f"another run is writing to {folder}; choose another --out")
    try:
        yield
    finally:
        lock.release()


class CardLeases:
    """Hands cards to this run's threads. `on_wait` hears when another run is in the way."""

    def __init__(self, stop: threading.Event, on_wait: Callable[[], None]) -> None:
        self._stop = stop
        self._on_wait = on_wait
        self._held: dict[str, filelock.BaseFileLock] = {}
        self._turn = threading.Lock()

    @contextlib.contextmanager
    def lease(self, cards: Mapping[int, Card], count: int) -> Iterator[list[int]]:
        """Wait for any `count` of `cards`, and give their device numbers."""
        names = {device: f"{card.pci_address} {card.uuid}" for device, card in cards.items()}
        while (devices := self._take(names, count)) is None:
            if self._stop.wait(_RETRY_S):
                raise StoppedError
        try:
            yield devices
        finally:
            with self._turn:
                self._release([names[device] for device in devices])

    def _take(self, names: Mapping[int, str], count: int) -> list[int] | None:
        """All or nothing, so that two runs can never each hold half of what both need."""
        with self._turn:
            devices: list[int] = []
            for device, name in names.items():
                if name not in self._held and (lock := _try_lock(name)):
                    self._held[name] = lock
                    devices.append(device)
                    if len(devices) == count:
                        return devices
            self._release([names[device] for device in devices])
            if not self._held:
                self._on_wait()
            return None

    def _release(self, names: list[str]) -> None:
        for name in names:
            self._held.pop(name).release()
