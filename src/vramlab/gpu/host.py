"""Which operating system's memory rules apply."""

import os
import sys
from pathlib import Path

PLATFORMS = ("linux", "wsl", "windows")
OVERFILL_VARIABLE = "VRAMLAB_RISK_WINDOWS_CRASH"
OVERFILL_REFUSAL = f"a full card under WSL can crash Windows; set {OVERFILL_VARIABLE}=1"


def platform() -> str:
    """`linux`, `wsl` or `windows`. VRAMLAB_PLATFORM overrides detection."""
    declared = os.environ.get("VRAMLAB_PLATFORM")
    if declared:
        if declared not in PLATFORMS:
            raise ValueError(f"VRAMLAB_PLATFORM={declared!r} is not one of {', '.join(PLATFORMS)}")
        return declared
    if sys.platform == "win32":
        return "windows"
    # A custom WSL kernel may drop the name, but GPUs always arrive through /dev/dxg.
    if "microsoft" in os.uname().release.lower() or Path("/dev/dxg").exists():
        return "wsl"
    return "linux"


def may_spill() -> bool:
    """Whether a full card borrows system memory instead of refusing the allocation."""
    return platform() != "linux"


def may_overfill() -> bool:
    """Asking a card under WSL for more than it has can crash Windows (microsoft/WSL#40732)."""
    return platform() != "wsl" or os.environ.get(OVERFILL_VARIABLE) == "1"
