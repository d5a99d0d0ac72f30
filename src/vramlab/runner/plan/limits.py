"""What a run may take of the machine that it is on."""

from vramlab.errors import refusing
from vramlab.gpu import host, host_memory
from vramlab.sizes import GiB

_WORKER_BYTES = 3 * GiB // 2  # with a copy of torch


def workers_that_fit() -> int:
    return max(1, host_memory.available_bytes() // _WORKER_BYTES)


def pin_budget_bytes() -> int:
    with refusing():
        return host_memory.pin_budget_bytes()


def on_hardware(may_overfill: bool, pin_budget_bytes: int) -> dict[str, str]:
    """The variables that bind a process on the GPUs found, and whatever it starts."""
    return {
        host.OVERFILL_VARIABLE: str(int(may_overfill)),
        host_memory.PIN_BUDGET_VARIABLE: str(pin_budget_bytes),
    }
