"""The suite's witness, which allows for the driver's own accounting and the card's other users."""

import contextlib
import time
from collections.abc import Iterable

import psutil

from vramlab.gpu import Driver
from vramlab.gpu.smi import CardReading, open_smi
from vramlab.harness import side_streams
from vramlab.harness.gauge import Gauge
from vramlab.outcomes import NotRun
from vramlab.sizes import MiB
from vramlab.steps.witness import Witness
from vramlab.virtual.control import shared_control

_DAMAGE_BYTES = 256 * MiB  # more than a driver's kernels and tables take as it goes
_LEAST_CONTROL_S, _MOST_CONTROL_S = 1.0, 5.0
_gauges: dict[tuple[str, int], Gauge] = {}  # by vendor and device


class ThoroughWitness(Witness):
    def __init__(self, driver: Driver, *, exclusive: bool | None, exact: bool = False) -> None:
        super().__init__(driver)
        self._exclusive = exclusive
        self._control = shared_control() if exact else None
        if exact:
            self._late_s = 0
        self.may_have_seen_neighbour = False
        self.noise_bytes = 0  # the most of any card that has been read
        self._made_s = time.monotonic()
        self._idle_bytes: dict[int, int] = {}

    @classmethod
    def for_card(cls, driver: Driver, device: int) -> "ThoroughWitness":
        """For a process that holds no lease, and cannot repeat its work to rise above noise."""
        driver.memory_info(device)  # so that SMI lists this process
        card = open_smi(driver.vendor).card(driver.pci_address(device))
        shared = card.drives_display or len(card.processes or ()) > 1
        witness = cls(driver, exclusive=False if shared else None)
        gauge = witness.gauge(device)
        if gauge.noise_bytes or (shared and not gauge.is_own):
            raise NotRun("the card is shared, and SMI does not give this process's own memory")
        return witness

    def gauge(self, device: int) -> Gauge:
        """The first call for a device measures it, and so makes a context there."""
        key = self._driver.vendor, device
        if key not in _gauges:
            gauge = Gauge(self._driver, device)
            gauge.calibrate(exclusive=self._exclusive, has_ledger=bool(self._control))
            _gauges[key] = gauge
        return _gauges[key]

    def reading_bytes(self, device: int) -> int:
        gauge = self.gauge(device)
        self.may_have_seen_neighbour |= not (self._exclusive or gauge.is_own)
        self.noise_bytes = max(self.noise_bytes, gauge.noise_bytes)
        return self._fine_bytes(device)

    def _fine_bytes(self, device: int) -> int:
        """Without what the suite's own streams cost. The ledger says that, and what is spare."""
        gauge = self.gauge(device)
        if self._control:
            used_bytes, ledger = gauge.steady_bytes(), self._control.ledger()
            return used_bytes - ledger.chunk_spare_bytes[device] - ledger.stream_bytes[device]
        return gauge.fine_bytes() - gauge.stream_bytes * side_streams.count(self._driver, device)

    def lowest_bytes(self, device: int, hoped_bytes: int) -> int:
        return super().lowest_bytes(device, hoped_bytes + self.gauge(device).noise_bytes)

    def is_damaged(self, device: int) -> bool:
        """Whether a card that should be as this process first found it has much more in use."""
        gauge = self.gauge(device)
        allowed_bytes = gauge.first_bytes + _DAMAGE_BYTES
        is_suspect = gauge.raw_bytes() > allowed_bytes
        return is_suspect and self.lowest_bytes(device, allowed_bytes) > allowed_bytes

    def note_idle(self, device: int) -> None:
        """Before the target opens: what is in use now is other people's, or there to stay."""
        if not (self._exclusive or self.gauge(device).is_own):
            with contextlib.suppress(NotRun):
                self._idle_bytes[device] = self._fine_bytes(device)

    def has_fallen(self, slack_bytes: int) -> bool:
        """Once the target is closed: whether others gave memory back, which could hide a leak."""
        return self.may_have_seen_neighbour and any(
            self._fine_bytes(device) < idle_bytes - slack_bytes
            for device, idle_bytes in self._idle_bytes.items()
        )

    def moves_by_itself(self, devices: Iterable[int], slack_bytes: int) -> bool:
        """The control for a failure: the same readings, with no work, for as long as it took."""
        now_s = time.monotonic()
        deadline_s = now_s + min(max(now_s - self._made_s, _LEAST_CONTROL_S), _MOST_CONTROL_S)
        first_bytes = {device: self.settled_bytes(device) for device in devices}
        while time.monotonic() < deadline_s:
            if any(abs(self._fine_bytes(d) - at) > slack_bytes for d, at in first_bytes.items()):
                return True
        return False

    def smi_bytes(self, device: int) -> int:
        used_bytes = self.card(device).used_bytes
        if used_bytes is None:
            raise NotRun("needs SMI")
        return used_bytes

    def resident_bytes(self) -> int:
        return psutil.Process().memory_info().rss

    def card(self, device: int) -> CardReading:
        return open_smi(self._driver.vendor).card(self._driver.pci_address(device))
