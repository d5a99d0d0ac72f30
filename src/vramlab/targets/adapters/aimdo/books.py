"""comfy-aimdo, which hooks the driver's allocation calls and keeps books for each device."""

from comfy_aimdo import control as aimdo

from vramlab.targets.adapters.driver.allocators import PlainDriver
from vramlab.targets.protocols import Setup


class Hooks:
    def __init__(self, setup: Setup) -> None:
        if not (aimdo.init(setup.vendor) and aimdo.init_devices(range(setup.device_count))):
            raise RuntimeError("comfy-aimdo did not start")

    def counted_bytes(self, device: int) -> int:
        return int(aimdo.lib.get_total_vram_usage(aimdo.get_devctx(device)))

    def close(self) -> None:
        aimdo.deinit()


class OverDriver(Hooks, PlainDriver):
    """The calls of an application that allocates from the driver, as comfy-aimdo counts them."""

    def __init__(self, setup: Setup) -> None:
        PlainDriver.__init__(self, setup)
        Hooks.__init__(self, setup)
