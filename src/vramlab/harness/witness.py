"""The suite's witness, which allows for other users of the card and for readings that move."""

import os
from collections import deque

import psutil

from vramlab.gpu import Driver
from vramlab.gpu.smi import CardReading, open_smi
from vramlab.outcomes import NotRun
from vramlab.steps.witness import Witness

_STEADY_READINGS = 4
_MOST_READINGS = 200


class ThoroughWitness(Witness):
    def __init__(self, driver: Driver, *, exclusive: bool | None, exact: bool = False) -> None:
        super().__init__(driver)
        self._exclusive = exclusive
        if exact:
            self._late_s = 0
        self.may_have_seen_neighbour = False

    @classmethod
    def for_card(cls, driver: Driver, device: int) -> "ThoroughWitness":
        """For a process that already has a context there, and holds no lease."""
        card = open_smi(driver.vendor).card(driver.pci_address(device))
        shared = card.drives_display or len(card.processes or ()) > 1
        return cls(driver, exclusive=False if shared else None)

    def reading_bytes(self, device: int) -> int:
        if self._exclusive is False:
            own_bytes = (self.card(device).processes or {}).get(os.getpid())
            if own_bytes is None:
                raise NotRun("the card is shared, and SMI does not give this process's own memory")
            return own_bytes
        self.may_have_seen_neighbour |= self._exclusive is None
        return super().reading_bytes(device)

    def settled_bytes(self, device: int) -> int:
        """A reading that has stopped moving."""
        self._driver.synchronize(device)
        latest: deque[int] = deque(maxlen=_STEADY_READINGS)
        for _ in range(_MOST_READINGS):
            latest.append(self.reading_bytes(device))
            if latest.count(latest[0]) == _STEADY_READINGS:
                return latest[0]
        raise NotRun(f"memory use on device {device} keeps moving while this process is idle")

    def smi_bytes(self, device: int) -> int:
        used_bytes = self.card(device).used_bytes
        if used_bytes is None or not self._exclusive:
            raise NotRun("needs SMI, and a card that nothing else uses")
        return used_bytes

    def resident_bytes(self) -> int:
        return psutil.Process().memory_info().rss

    def card(self, device: int) -> CardReading:
        return open_smi(self._driver.vendor).card(self._driver.pci_address(device))
