"""The steps that any test can take, whatever its target."""

import gc
from collections.abc import Iterable
from typing import Any, SupportsInt

from vramlab.gpu import Driver, InvalidValue, host
from vramlab.outcomes import NotRun, Unsupported
from vramlab.sizes import GiB, MiB, format_size
from vramlab.steps.claims import Reading, StepResult
from vramlab.steps.declaration import Trait, step
from vramlab.steps.witness import Gates, Witness
from vramlab.virtual.control import FINDINGS, LEDGER, Control

DRIVER_SLACK_BYTES = 4 * MiB  # a driver takes a granule or two for its own tables as it goes
RESERVE_BYTES = 64 * MiB  # ballast never takes the last of a card


def is_a_refusal(error: Exception) -> bool:
    """Whether a target may answer a failed driver call so. A NameError, say, is a second bug."""
    kinds = [kind for kind in type(error).__mro__ if kind.__module__ in ("builtins", "ctypes")]
    return kinds[0] in (MemoryError, RuntimeError, Exception) or OSError in kinds


class Stream(StepResult):
    def __init__(self, device: int, raw: int) -> None:
        self.device, self.raw = device, raw


class Ballast(StepResult):
    def __init__(self, device: int) -> None:
        self.device, self.device_bytes = device, 0
        self.on_device: list[int] = []
        self.pinned: list[int] = []


class Steps:
    driver: Driver
    witness: Witness
    gates: Gates
    control: Control
    target: Any
    used_devices: Iterable[int]
    """Only these are ever waited for, so that the others stay without a context."""

    def __init__(self) -> None:
        self._ballasts: list[Ballast] = []

    # Devices and streams

    @step(Trait.USES_DEVICE | Trait.INERT)
    def set_device(self, device: int) -> None:
        self.driver.set_device(device)

    @step(Trait.USES_DEVICE | Trait.INERT)
    def stream(self, device: int, *, default: bool = False) -> Stream:
        self._prepare_for_work(device)
        return Stream(device, 0 if default else self._side_stream(device))

    @step(Trait.ORDERS | Trait.NEVER_WAITS)
    def gate(self, stream: Stream) -> None:
        """Stands in for a long kernel: what is queued on `stream` next has to wait."""
        with self.driver.using(stream.device):
            self.gates.hold_back(stream.raw)

    @step(Trait.ORDERS | Trait.NEVER_WAITS)
    def wait(self, stream: Stream, earlier: Stream) -> None:
        with self.driver.using(earlier.device):
            event = self.driver.create_event()
            self.driver.record_event(event, earlier.raw)
            self.driver.wait_event(stream.raw, event)
            self.driver.destroy_event(event)

    @step(Trait.SETTLES)
    def synchronize(self, stream: Stream | None = None) -> None:
        if stream is None:
            for device in self.used_devices:
                self.driver.synchronize(device)
        else:
            with self.driver.using(stream.device):
                self.driver.synchronize_stream(stream.raw)

    @step()
    def finish(self) -> None:
        self.synchronize()

    # Pressure

    @step(Trait.SETTLES)
    def trim(self) -> None:
        if getattr(self.target, "trim", None):
            self.target.trim()
        self._empty_caches()

    @step(Trait.USES_DEVICE | Trait.FILLS)
    def leave_free(self, device: int, room_bytes: int) -> Ballast:
        """Take the rest of the card from the driver, behind the target's back."""
        if self.driver.is_integrated(device):
            raise NotRun("filling an integrated GPU would fill the host's memory")
        self._ballasts.append(ballast := Ballast(device))
        room_bytes, piece_bytes = max(room_bytes, RESERVE_BYTES), 16 * GiB
        # Bounded by one reading, because a card that spills never says no.
        wanted_bytes = self.driver.memory_info(device).free_bytes - room_bytes
        if wanted_bytes < 0:
            raise NotRun(f"needs {format_size(room_bytes)} free on device {device}")
        while piece_bytes >= 2 * MiB:
            spare_bytes = self.driver.memory_info(device).free_bytes - room_bytes
            try:
                if piece_bytes > min(spare_bytes, wanted_bytes - ballast.device_bytes):
                    raise MemoryError
                with self.driver.using(device):
                    ballast.on_device.append(self.driver.allocate(piece_bytes))
                ballast.device_bytes += piece_bytes
            except MemoryError:
                piece_bytes //= 2
        return ballast

    @step(Trait.USES_DEVICE | Trait.FILLS)
    def use_up_pinned(self) -> Ballast:
        self._ballasts.append(ballast := Ballast(0))
        allowed_bytes = min(4 * GiB, self.pin_room_bytes())
        taken_bytes, piece_bytes = 0, 256 * MiB
        while piece_bytes >= MiB:
            if taken_bytes + piece_bytes > allowed_bytes:
                raise NotRun(f"no limit was met in a pin budget of {format_size(allowed_bytes)}")
            try:
                with self.driver.using(0):
                    ballast.pinned.append(self.driver.allocate_pinned(piece_bytes))
                taken_bytes += piece_bytes
            except (MemoryError, InvalidValue):
                piece_bytes //= 2
        return ballast

    @step(Trait.GIVES_BACK)
    def release(self, ballast: Ballast) -> None:
        with self.driver.using(ballast.device):
            while ballast.on_device:
                self.driver.free(ballast.on_device.pop())
            while ballast.pinned:
                self.driver.free_pinned(ballast.pinned.pop())
        ballast.device_bytes = 0

    @step(Trait.EXACT)
    def inject(self, kind: str, nth: int = 1, *, persistent: bool = False) -> None:
        self.control.inject(kind, nth, persistent=persistent)

    @step(Trait.EXACT)
    def stop_injecting(self) -> Reading:
        """How many calls were made to fail."""
        injected = self.control.injected_count()
        self.control.clear_injection()
        return Reading(injected)

    # Readings

    @step(Trait.OBSERVES)
    def current_device(self) -> Reading:
        return Reading(self.driver.current_device() or 0)  # as runtimes count no context

    @step()
    def pending_error(self) -> Reading:
        return Reading(self.driver.take_pending_error())

    @step(Trait.USES_DEVICE | Trait.AMOUNT | Trait.BASELINE)
    def used(self, device: int) -> Reading:
        return Reading(self.witness.settled_bytes(device), "bytes")

    @step(Trait.AMOUNT)
    def growth(self, device: int, since: SupportsInt) -> Reading:
        used_bytes = self.witness.lowest_bytes(device, int(since) + DRIVER_SLACK_BYTES)
        return Reading(used_bytes - int(since), "bytes", f"on device {device}")

    @step(Trait.AMOUNT)
    def used_by_smi(self, device: int) -> Reading:
        """Unlike the driver, SMI answers without a context on the device."""
        return Reading(self.witness.smi_bytes(device), "bytes", f"on device {device}")

    @step(Trait.AMOUNT | Trait.BASELINE)
    def host_bytes(self) -> Reading:
        self.synchronize()
        return Reading(self.witness.resident_bytes(), "bytes")

    @step(Trait.EXACT | Trait.AMOUNT | Trait.BASELINE)
    def ledger(self, entry: str) -> Reading:
        value = self.control.report(LEDGER)[entry]
        total = sum(value) if isinstance(value, list) else value
        return Reading(total, "bytes" if entry.endswith("_bytes") else "count", entry)

    @step(Trait.EXACT)
    def reset_peaks(self) -> None:
        self.control.reset_peaks()

    @step(Trait.SETTLES)
    def collect_garbage(self) -> None:
        gc.collect()

    def take_findings(self) -> list[str]:
        return [f"{found['kind']}: {found['message']}" for found in self.control.report(FINDINGS)]

    def pin_room_bytes(self) -> int:
        return self.witness.available_host_bytes() // 4

    def _prepare_for_work(self, device: int) -> None:
        """Take what the steps themselves need there, before the test takes any reading."""

    def _empty_caches(self) -> None:
        """Those between the target and the driver, which are not the target's to trim."""

    def _side_stream(self, device: int) -> int:
        with self.driver.using(device):
            return self.driver.create_stream()

    def _refuse_if_spilling(self) -> None:
        if host.may_spill():
            raise Unsupported("this platform spills to system memory instead of refusing")
