"""The steps as the suite takes them: recorded, judged, and cleaned up after."""

import bisect
import contextlib
import functools
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from vramlab import gpu
from vramlab.gpu import host
from vramlab.gpu.errors import DeviceError
from vramlab.gpu.host_memory import pin_budget_bytes
from vramlab.harness import races, side_streams
from vramlab.harness.gates import ExactGates, PatientGates
from vramlab.harness.gauge import MOST_NOISE_BYTES
from vramlab.harness.recording import StepLog
from vramlab.harness.witness import ThoroughWitness
from vramlab.outcomes import NotRun, Unsupported, Violation
from vramlab.sizes import GiB, format_size
from vramlab.steps.claims import Claim, Reading
from vramlab.steps.common import DRIVER_SLACK_BYTES, Ballast, Steps, Stream
from vramlab.steps.declaration import DECLARATIONS, Trait, step
from vramlab.virtual.control import shared_control

__tracebackhide__ = True
RACE_RULE = "all use of memory is ordered"
MISUSE_RULE = "the driver is given no wrong call that it lets pass"
FINDING_RULES = (RACE_RULE, MISUSE_RULE)
# The ledger's entries for all that a target can leave behind, device bytes apart.
DRIVER_OBJECTS = ("allocations", "handles", "address_ranges", "streams", "events", "pinned_bytes")
OVERFILL_REASON = (
    "this may overfill the card, which under WSL can crash Windows; "
    "pass --risk-windows-crash to run it"
)
_MOST_SAMPLES = 2000

_STREAMS_OF_A_TARGET = 2  # one for each direction of copying


@dataclass(frozen=True, kw_only=True)
class Conditions:
    vendor: str
    exact: bool  # whether the virtual driver's ledger, race findings and injection may be used
    exclusive: bool | None = True  # whether the cards are this process's alone; None if unknown
    may_fill: bool = True  # whether ballast is allowed, in a test that has not asked for it
    mismatch: bool = False  # whether the cell's current device is `other`
    race_patience_s: float | None = None  # of a target's wait, in a test that is about a race


@functools.cache  # a flag takes longer to test than many a step to take
def _traits_of(step_name: str) -> list[bool]:
    traits = DECLARATIONS[step_name].traits
    return [trait in traits for trait in (Trait.EXACT, Trait.USES_DEVICE, Trait.NEVER_WAITS)]


class Lab(StepLog, Steps):
    """One case's view of the machine and of one target. Close it when the case is over."""

    witness: ThoroughWitness
    gates: ExactGates | PatientGates
    used_devices: list[int]
    _judges_misuse = True

    def __init__(self, open_target: Callable[[], Any], conditions: Conditions) -> None:
        super().__init__()
        self.conditions = conditions
        self.driver = gpu.load(conditions.vendor)
        self.devices = range(self.driver.device_count())
        self.witness = ThoroughWitness(
            self.driver, exclusive=conditions.exclusive, exact=conditions.exact
        )
        self.spoiled = False  # set by `close` if no later case can trust this process
        self.left_memory = False  # set by `close` if some was kept, which no case may inherit
        self.damaged_card = False  # set by `close` if much is missing, whoever may have it
        self.lasting_target: Any = None  # one that kept some, and cannot be closed
        self.closing_error: Exception | None = None
        self.samples: list[tuple[float, int]] | None = None  # (time, bytes used), if wanted
        self._open_target = open_target
        self.target = None
        self._race_gates = None
        if conditions.race_patience_s and not conditions.exact:  # clocks need no gate to hold
            self._race_gates = races.RaceGates(self.driver, conditions.race_patience_s)
        usual_gates = ExactGates if conditions.exact else PatientGates
        self.gates = self._race_gates or usual_gates(self.driver)
        self.doubt: str | None = None  # set by `finish` and `close` if a pass shows nothing
        self._may_overfill = host.may_overfill()
        self.may_fill_card = conditions.may_fill and self._may_overfill
        self.used_devices = []
        self._stream_numbers: dict[int, Iterator[int]] = defaultdict(itertools.count)
        if conditions.exact:
            self.control = shared_control()

    # Not steps: these decide which steps a test takes

    @property
    def slack_bytes(self) -> int:
        """How far a reading may be from what the target accounts for."""
        noises_bytes = [self.witness.gauge(device).noise_bytes for device in self.used_devices]
        return DRIVER_SLACK_BYTES + min(max(noises_bytes, default=0), MOST_NOISE_BYTES)

    def above_noise(self, amount: int) -> int:
        """A count or a size, grown so that a fault stands as far above the slack as ever."""
        return amount * math.ceil(self.slack_bytes / DRIVER_SLACK_BYTES)

    def budget_slack_bytes(self, device: int) -> int:
        """What the driver charges for a target's streams is no part of its budget."""
        stream_bytes = 0 if self.conditions.exact else self.witness.gauge(device).stream_bytes
        return self.slack_bytes + _STREAMS_OF_A_TARGET * stream_bytes

    def offers(self, feature: str) -> bool:
        return bool(getattr(self.target, feature, False))

    def require(self, *features: str) -> None:
        for feature in features:
            if not self.offers(feature):
                raise Unsupported(f"the target does not offer {feature}")

    def require_no_company(self) -> None:
        if not self.conditions.exclusive:
            raise NotRun("needs SMI, and a card that nothing else uses")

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
        return pin_budget_bytes()

    def require_held(self, ballast: Ballast, size_bytes: int) -> None:
        if ballast.device_bytes < size_bytes:
            raise NotRun(f"device {ballast.device} needs {format_size(size_bytes)} more")

    def able_to_overtake(self, held: Stream, streams: list[Stream]) -> list[Stream]:
        """Those that do not share its hardware queue, or all if that leaves too few."""
        apart = races.overtakers(self.driver, held, streams) if self._race_gates else streams
        return apart if 2 * len(apart) >= len(streams) else streams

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
        self.witness.gauge(device)
        self.witness.note_idle(device)
        self.driver.take_pending_error()
        if self.conditions.exact:
            self.take_findings()
            self.control.reset_peaks()
        self.target = self._open_target()

    @step(Trait.INERT)
    def expect(self, claim: Claim, rule: str) -> None:
        if not claim.holds:
            may_be_others = self.witness.may_have_seen_neighbour and claim.reading.unit == "bytes"
            if may_be_others and self.witness.moves_by_itself(self.used_devices, self.slack_bytes):
                raise NotRun("the card's memory use keeps moving while this process is idle")
            raise Violation(rule, claim.expected, claim.observed)

    def synchronize(self, stream: Stream | None = None) -> None:
        """Wait for one stream, or open every gate and wait for everything."""
        if stream is None:
            self._drain()
            self._sample()
        else:
            if self._race_gates:
                self._race_gates.note_overtaking(stream)
            super().synchronize(stream)

    def gate(self, stream: Stream) -> None:
        super().gate(stream)
        if self._race_gates:
            self._race_gates.note_gate(stream)

    def wait(self, stream: Stream, earlier: Stream) -> None:
        super().wait(stream, earlier)
        if self._race_gates:
            self._race_gates.note_wait(stream, earlier)

    def leave_free(self, device: int, room_bytes: int) -> Ballast:
        if not self._may_overfill:
            raise NotRun(OVERFILL_REASON)
        self.witness.gauge(device)  # while there is room to measure it
        return super().leave_free(device, room_bytes)

    def finish(self) -> None:
        """End every test: whatever it was about, a device error or a finding fails it."""
        self._drain()
        self._check_findings()
        self.doubt = self._race_gates.why_no_race() if self._race_gates else None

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
        if not (self.left_memory or self.spoiled):
            with contextlib.suppress(NotRun, DeviceError):
                self.damaged_card = any(map(self.witness.is_damaged, self.used_devices))
        with contextlib.suppress(NotRun, DeviceError):
            if not self.spoiled and self.witness.has_fallen(self.slack_bytes):
                self.doubt = "another user of the card gave memory back, which could hide a leak"
        self.target = None

    def _has_left_memory(self) -> bool:
        """A real driver takes memory for itself as it goes, so there the target's word counts."""
        trims = self.offers("trim") and not self.offers("keeps_memory")
        if not self.conditions.exact:
            return not (trims or self.offers("close"))
        ledger = self.control.ledger()
        return sum(ledger.device_bytes) + ledger.pinned_bytes > (DRIVER_SLACK_BYTES if trims else 0)

    def _take(self, name: str, action: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        is_exact, uses_device, never_waits = _traits_of(name)
        if is_exact and not self.conditions.exact:
            raise Unsupported("needs the virtual driver's ledger or injected failures")
        if uses_device and arguments.get("device", 0) not in self.used_devices:
            bisect.insort(self.used_devices, arguments.get("device", 0))
        if self._race_gates:
            with self._race_gates.during_step(may_wait=not never_waits):
                return super()._take(name, action, arguments)
        result = super()._take(name, action, arguments)
        self.gates.renew_patience()
        return result

    def _side_stream(self, device: int) -> int:
        """One that this case has not used yet."""
        return side_streams.get(self.driver, device, next(self._stream_numbers[device]))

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
        findings = self.take_findings() if self.conditions.exact else []
        misuses = [finding for finding in findings if finding.startswith("misuse:")]
        if misuses and self._judges_misuse:  # first, since it is often the cause of the others
            raise Violation(MISUSE_RULE, "no misuse", "; ".join(misuses[:2]))
        if races := [finding for finding in findings if finding not in misuses]:
            raise Violation(RACE_RULE, "no race", "; ".join(races[:2]))
