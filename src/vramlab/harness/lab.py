"""The steps as the suite takes them: recorded, judged, and cleaned up after."""

import bisect
import functools
import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from vramlab import gpu
from vramlab.gpu import host
from vramlab.gpu.errors import DeviceError
from vramlab.gpu.host_memory import pin_budget_bytes
from vramlab.harness.gates import PatientGates
from vramlab.harness.recording import StepLog
from vramlab.harness.witness import ThoroughWitness
from vramlab.outcomes import NotRun, Unsupported, Violation
from vramlab.sizes import GiB, format_size
from vramlab.steps.claims import Claim, Reading
from vramlab.steps.common import DRIVER_SLACK_BYTES, Ballast, Steps, Stream
from vramlab.steps.declaration import DECLARATIONS, Trait, step
from vramlab.virtual.control import Control

__tracebackhide__ = True
RACE_RULE = "all use of memory is ordered"
# The ledger's entries for all that a target can leave behind, device bytes apart.
DRIVER_OBJECTS = ("allocations", "handles", "address_ranges", "streams", "events", "pinned_bytes")
OVERFILL_REASON = (
    "this may overfill the card, which under WSL can crash Windows; "
    "pass --risk-windows-crash to run it"
)
_MOST_SAMPLES = 2000

# Kept for the life of the process, as PyTorch keeps its own: a target may remember a stream from
# one case to the next, and a destroyed handle crashes ROCm 7.
_side_streams: dict[tuple[str, int], list[int]] = defaultdict(list)
_creating_streams = threading.Lock()
_pin_budget_bytes = functools.cache(pin_budget_bytes)


@dataclass(frozen=True, kw_only=True)
class Conditions:
    vendor: str
    exact: bool  # whether the virtual driver's ledger, race findings and injection may be used
    exclusive: bool | None = True  # whether the cards are this process's alone; None if unknown
    may_fill: bool = True  # whether ballast is allowed, in a test that has not asked for it
    mismatch: bool = False  # whether the cell's current device is `other`


class Lab(StepLog, Steps):
    """One case's view of the machine and of one target. Close it when the case is over."""

    witness: ThoroughWitness
    gates: PatientGates
    used_devices: list[int]

    def __init__(self, open_target: Callable[[], Any], conditions: Conditions) -> None:
        super().__init__()
        self.conditions = conditions
        self.driver = gpu.load(conditions.vendor)
        self.devices = range(self.driver.device_count())
        self.witness = ThoroughWitness(
            self.driver, exclusive=conditions.exclusive, exact=conditions.exact
        )
        self.spoiled = False  # set by `close` if no later case can trust this process
        self.left_memory = (
            False  # set by `close` if the target kept some, which no case may inherit
        )
        self.lasting_target: Any = None  # one that kept some, and cannot be closed
        self.closing_error: Exception | None = None
        self.samples: list[tuple[float, int]] | None = None  # (time, bytes used), if wanted
        self._open_target = open_target
        self.target = None
        self.gates = PatientGates(self.driver)
        self._may_overfill = host.may_overfill()
        self.may_fill_card = conditions.may_fill and self._may_overfill
        self.used_devices = []
        self._stream_numbers: dict[int, Iterator[int]] = defaultdict(itertools.count)
        if conditions.exact:
            self.control = Control()

    # Not steps: these decide which steps a test takes

    def offers(self, feature: str) -> bool:
        return bool(getattr(self.target, feature, False))

    def require(self, *features: str) -> None:
        for feature in features:
            if not self.offers(feature):
                raise Unsupported(f"the target does not offer {feature}")

    def require_free(self, device: int, size_bytes: int) -> None:
        if self.driver.memory_info(device).free_bytes < size_bytes:
            raise NotRun(f"needs {format_size(size_bytes)} free on device {device}")

    def require_no_overfill(self, device: int, size_bytes: int) -> None:
        """A target may round a request up to twice its size, or cut it from a new slab."""
        if not self._may_overfill:
            free_bytes, total_bytes = self.driver.memory_info(device)
            if 2 * size_bytes + min(GiB, total_bytes // 8) > free_bytes:
                raise NotRun(OVERFILL_REASON)

    def pin_room_bytes(self) -> int:
        return _pin_budget_bytes()

    def require_held(self, ballast: Ballast, size_bytes: int) -> None:
        if ballast.device_bytes < size_bytes:
            raise NotRun(f"device {ballast.device} needs {format_size(size_bytes)} more")

    def is_half_full(self) -> bool:
        cards = map(self.driver.memory_info, self.used_devices)
        return any(card.free_bytes < card.total_bytes // 2 for card in cards)

    def stand_for(self, owner: int) -> int:
        """Make `owner` current or, where the cell asks for a mismatch, the next device."""
        current = (owner + self.conditions.mismatch) % len(self.devices)
        self.set_device(current)
        return current

    def settle(self) -> None:
        """Let everything that was freed reach the driver, as far as the target allows."""
        self.synchronize()
        self.trim()

    def expect_no_more_than(self, held: Mapping[str, Reading], rule: str) -> None:
        for entry, before in held.items():
            self.expect(self.ledger(entry) <= before, rule)

    # Beginning, judging and ending

    @step(Trait.USES_DEVICE)
    def start(self, device: int = 0) -> None:
        self.driver.set_device(device)
        self.driver.take_pending_error()
        if self.conditions.exact:
            self.take_findings()
            self.control.reset_peaks()
        self.target = self._open_target()

    @step(Trait.INERT)
    def expect(self, claim: Claim, rule: str) -> None:
        if not claim.holds:
            raise Violation(rule, claim.expected, claim.observed)

    def synchronize(self, stream: Stream | None = None) -> None:
        """Wait for one stream, or open every gate and wait for everything."""
        if stream is None:
            self._drain()
            self._sample()
        else:
            super().synchronize(stream)

    def leave_free(self, device: int, room_bytes: int) -> Ballast:
        if not self._may_overfill:
            raise NotRun(OVERFILL_REASON)
        return super().leave_free(device, room_bytes)

    def finish(self) -> None:
        """End every test: whatever it was about, a device error or a race fails it."""
        self._drain()
        self._check_findings()

    def close(self) -> None:
        """Give everything back, as far as the target and the driver still allow."""
        self._stop_recording()
        if self.conditions.exact:
            self.control.clear_injection()
        chores = [self._drain, self._return_holdings, self._drain, self.trim]
        chores += [functools.partial(self.release, ballast) for ballast in self._ballasts]
        chores += [self.target.close] if self.offers("close") else []
        for chore in [*chores, self._drain]:
            try:
                chore()
            except Exception as error:
                self.spoiled = True
                self.closing_error = self.closing_error or error
        self.left_memory = self.target is not None and self._has_left_memory()
        if self.left_memory and not self.offers("close"):
            self.lasting_target = self.target
        self.target = None

    def _has_left_memory(self) -> bool:
        """A real driver takes memory for itself as it goes, so there the target's word counts."""
        trims = self.offers("trim") and not self.offers("keeps_memory")
        if not self.conditions.exact:
            return not (trims or self.offers("close"))
        ledger = self.control.ledger()
        return sum(ledger.device_bytes) + ledger.pinned_bytes > (DRIVER_SLACK_BYTES if trims else 0)

    def _take(self, name: str, action: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        traits = DECLARATIONS[name].traits
        if Trait.EXACT in traits and not self.conditions.exact:
            raise Unsupported("needs the virtual driver's ledger or injected failures")
        if Trait.USES_DEVICE in traits and arguments.get("device", 0) not in self.used_devices:
            bisect.insort(self.used_devices, arguments.get("device", 0))
        result = super()._take(name, action, arguments)
        self.gates.renew_patience()
        return result

    def _side_stream(self, device: int) -> int:
        """One that this case has not used yet."""
        with _creating_streams:
            streams = _side_streams[self.driver.vendor, device]
            number = next(self._stream_numbers[device])
            while len(streams) <= number:
                streams.append(super()._side_stream(device))
            return streams[number]

    def _sample(self) -> None:
        if self.samples is not None and len(self.samples) < _MOST_SAMPLES:
            cards = [self.driver.memory_info(device) for device in self.used_devices]
            used_bytes = sum(card.total_bytes - card.free_bytes for card in cards)
            self.samples.append((time.monotonic(), used_bytes))

    def _return_holdings(self) -> None:
        """Give back to the target whatever the test still holds."""

    def _drain(self) -> None:
        self.gates.open()
        try:
            super().synchronize()
        except DeviceError:
            self._check_findings()  # a finding says more than the error that it led to
            raise

    def _check_findings(self) -> None:
        if self.conditions.exact and (findings := self.take_findings()):
            raise Violation(RACE_RULE, "no race", "; ".join(findings[:2]))
