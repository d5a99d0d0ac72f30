"""Putting a process, this one or a child, on virtual GPUs."""

from __future__ import annotations

import ctypes
import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import vramlab
from vramlab.errors import CannotRunError, UsageError, unknown_word
from vramlab.gpu.host import OVERFILL_VARIABLE, PLATFORMS
from vramlab.gpu.libraries import REAL_HIP_VARIABLE
from vramlab.gpu.loaded import already_loaded
from vramlab.sizes import KiB, MiB, TiB, format_size, round_up
from vramlab.virtual.stand_ins import needed_stand_ins

if TYPE_CHECKING:
    from vramlab.virtual.machines import Machine

MAX_DEVICES = 8
CONFIG_VARIABLE = "VRAMLAB_VIRTUAL"
SOURCE_VARIABLE = "VRAMLAB_VIRTUAL_SOURCE"  # the name or file that `exec` was given
SHARED_VARIABLE = "VRAMLAB_SHARED_MACHINE"  # without it, a process has cards of its own
DRY_VARIABLE = "VRAMLAB_DRY"
WSL_LIBRARY = "libvramlab_wsl.so"
WSL_DISTRIBUTION = ("WSL_DISTRO_NAME", "vramlab")
CORE_LIBRARY = "libvramlab_core.so"
AMD_SMI_LIBRARY = "libamd_smi.so"
QUEUES_VARIABLE = "GPU_MAX_HW_QUEUES"

_FOLDERS = {"cuda": "cuda", "rocm": "rocm/lib"}
_PRELOADED = {
    "cuda": (
        "libcuda.so.1",
        "libnvidia-ml.so.1",
        "libcudart.so.13",
        "libcudart.so.12",
        "libnccl.so.2",
    ),
    "rocm": ("libamdhip64.so.7", AMD_SMI_LIBRARY),
}
_HSA_LIBRARY = "libhsa-runtime64.so.1"
# A process holds one copy of each, and the first to load must be new enough for real HIP.
_COMPILER_LIBRARIES = ("libgcc_s.so.1", "libstdc++.so.6")
_QUEUE_FOR_EACH_STREAM = 1024  # streams that share a queue would hide races
# HIP on Windows runs on AMD's PAL. In ROCm/clr, the chunk is subAllocationChunkSize_ in
# palsettings.cpp, and a stream takes managedBuffer_ in palvirtual.cpp for its kernel arguments.
# A stream's small objects, which would open a chunk, are left out.
_PAL_CHUNK_BYTES = 64 * MiB
_PAL_STREAM_BYTES = 4 * MiB + 32 * KiB
_ROCM_ROOTS = ("ROCM_PATH", "ROCM_HOME")
_SMI_ORDER = re.compile(";smi_order=[a-z]*")
_OUR_PATH = re.compile(r"/vramlab/virtual/lib(/|$)")


@dataclass(frozen=True)
class HipRuntime:
    """AMD's own libamdhip64, to run in place of virtual HIP."""

    path: str
    version: str
    build: str
    prefix: str
    """The links through which a process finds it."""


@dataclass(frozen=True)
class ActiveMachine:
    name: str
    vendor: str
    devices: int
    platform: str
    hip_runtime: HipRuntime | None = None


def why_unavailable() -> str | None:
    """Why this installation has no virtual GPUs, or None if it has them."""
    if sys.platform != "linux":
        return "virtual GPUs need Linux (WSL will do)"
    if _find_root() is None:
        return (
            "the virtual driver was not built; install vramlab's manylinux wheel, "
            "or get a C++17 compiler and reinstall vramlab"
        )
    return None


def core_library() -> Path:
    root = _find_root()
    if root is None:
        raise CannotRunError(why_unavailable())
    return root / CORE_LIBRARY


def library_dir(vendor: str) -> Path:
    """The folder that holds one vendor's stand-in libraries."""
    if vendor not in _FOLDERS:
        raise UsageError(unknown_word("vendor", vendor, _FOLDERS))
    return core_library().parent / _FOLDERS[vendor]


def hsa_library() -> Path:
    return core_library().parent / "hsa" / _HSA_LIBRARY


def environment(
    machine: Machine,
    *,
    devices: int = 1,
    platform: str = "linux",
    memory_bytes: int | None = None,
    base: Mapping[str, str] | None = None,
    hip_runtime: HipRuntime | None = None,
) -> dict[str, str]:
    """The whole environment of a child on `machine`, replacing any virtual one in `base`."""
    _check_request(machine, devices, platform, memory_bytes)
    folder, libraries = library_dir(machine.vendor), _libraries(machine.vendor)
    if hip_runtime:
        check_real_hip(machine, platform)
        folder = Path(hip_runtime.prefix, "lib")
        libraries = [folder / name for name in _COMPILER_LIBRARIES if (folder / name).exists()]
        # Preloaded, since an RPATH to the real HSA runtime would beat the search path.
        libraries += [hsa_library(), library_dir("rocm") / AMD_SMI_LIBRARY]
    if re.search("[:;]", str(folder)):
        raise CannotRunError(f"the loader cannot search {folder}: its path has a ':' or ';'")
    child = without_virtual_gpus(os.environ if base is None else base)
    preload = map(preload_entry, libraries)
    # Ours go last: a sanitizer or an interposer that the user preloads must come before them.
    child["LD_PRELOAD"] = _joined(child.get("LD_PRELOAD"), *preload)
    child["LD_LIBRARY_PATH"] = _joined(str(folder), child.get("LD_LIBRARY_PATH"))
    if machine.vendor == "rocm":
        for stand_in in needed_stand_ins(core_library().parent, child):
            child["LD_LIBRARY_PATH"] += f":{stand_in.parent}"
        child.update(dict.fromkeys(_ROCM_ROOTS, str(folder.parent)))
    child["VRAMLAB_PLATFORM"] = platform
    child[OVERFILL_VARIABLE] = "1"  # no Windows is behind a virtual card
    child[CONFIG_VARIABLE] = _encode(machine, devices, platform, memory_bytes)
    if hip_runtime:
        queues = str(machine.hardware_queues or _QUEUE_FOR_EACH_STREAM)
        added = {} if child.get(QUEUES_VARIABLE) else {QUEUES_VARIABLE: queues}
        child |= added | {REAL_HIP_VARIABLE: json.dumps([asdict(hip_runtime), added])}
    return child


def check_real_hip(machine: Machine, platform: str) -> None:
    if machine.vendor != "rocm":
        raise UsageError(f"--hip-runtime needs a rocm machine, and {machine.name} is a cuda one")
    if platform != "linux":
        raise UsageError(f"--hip-runtime runs HIP for Linux, which does not model {platform}")


def added_for_real_hip(variables: Mapping[str, str]) -> list[str]:
    """Which of HIP's own variables the launcher set, and the user did not."""
    _, added = _real_hip_in(variables)
    return [name for name, value in added.items() if variables.get(name) == value]


def without_masks(variables: Mapping[str, str]) -> dict[str, str]:
    """A mask that was meant for the real cards would hide virtual ones."""
    masks = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    return {name: value for name, value in variables.items() if name not in masks}


def is_ours(path: str) -> bool:
    return bool(_OUR_PATH.search(path))


def preload_entry(library: Path) -> str:
    """LD_PRELOAD splits at spaces and has no quoting, but finds bare names on the search path."""
    return library.name if " " in str(library) else str(library)


def activate(
    machine: Machine, *, devices: int = 1, platform: str = "linux", memory_bytes: int | None = None
) -> None:
    """Put this process and its children on `machine`, before anything loads a GPU library."""
    wanted = environment(machine, devices=devices, platform=platform, memory_bytes=memory_bytes)
    config = os.environ.get(CONFIG_VARIABLE, wanted[CONFIG_VARIABLE])
    if _SMI_ORDER.sub("", config) != _SMI_ORDER.sub("", wanted[CONFIG_VARIABLE]):
        raise UsageError("this process is already on another virtual machine; start a new one")
    if REAL_HIP_VARIABLE in os.environ:
        return  # it was started on this machine, and keeps the runtime that it was given
    libraries = _libraries(machine.vendor)
    for library in libraries:
        if _real_copy_is_loaded(library.name):
            raise CannotRunError(f"the real {library.name} is already loaded in this process")
    if libraries[0].name not in os.environ.get("LD_PRELOAD", "") or not active():
        os.environ.update(wanted | {CONFIG_VARIABLE: config})  # else what `exec` added stays
    for library in libraries:
        ctypes.CDLL(str(library), mode=ctypes.RTLD_GLOBAL)
    # Some clients ask the loader for the bare or an older name, which is a library of its own.
    for alias in library_dir(machine.vendor).glob("*.so*"):
        ctypes.CDLL(str(alias))
    # The loader read its search path when this process started.
    for folder in wanted["LD_LIBRARY_PATH"].split(":"):
        if Path(folder).parent == core_library().with_name("stand-ins"):
            ctypes.CDLL(str(next(Path(folder).glob("lib*"))))


def active() -> ActiveMachine | None:
    """The virtual machine that this process was started or activated on."""
    config = os.environ.get(CONFIG_VARIABLE)
    if not config:
        return None
    try:
        fields = dict(field.split("=") for field in config.split(";"))
        name, devices = unquote(fields["name"]), int(fields["devices"])
        hip_runtime, _ = _real_hip_in(os.environ)
        return ActiveMachine(name, fields["vendor"], devices, fields["platform"], hip_runtime)
    except (KeyError, ValueError):
        raise UsageError(f"{CONFIG_VARIABLE} was not set by vramlab; unset it") from None


def _real_hip_in(variables: Mapping[str, str]) -> tuple[HipRuntime | None, dict[str, str]]:
    if REAL_HIP_VARIABLE not in variables:
        return None, {}
    try:
        runtime, added = json.loads(variables[REAL_HIP_VARIABLE])
        return HipRuntime(**runtime), dict(added)
    except (TypeError, ValueError):
        raise UsageError(f"{REAL_HIP_VARIABLE} was not set by vramlab; unset it") from None


def _find_root() -> Path | None:
    # An editable install keeps what was built apart from the sources.
    roots = (Path(entry, "virtual", "lib").absolute() for entry in vramlab.__path__)
    return next((root for root in roots if (root / CORE_LIBRARY).is_file()), None)


def _libraries(vendor: str) -> list[Path]:
    folder = library_dir(vendor)
    return [folder / name for name in _PRELOADED[vendor] if (folder / name).is_file()]


def _real_copy_is_loaded(soname: str) -> bool:
    library = already_loaded(soname)
    return library is not None and not hasattr(library, "vramlab_read_ledger")


def _check_request(machine: Machine, devices: int, platform: str, memory_bytes: int | None) -> None:
    if platform not in PLATFORMS:
        raise UsageError(unknown_word("platform", platform, PLATFORMS))
    if not 1 <= devices <= MAX_DEVICES:
        raise UsageError(f"a virtual machine has 1 to {MAX_DEVICES} devices, not {devices}")
    if devices > 1 and (machine.vendor, platform) == ("rocm", "wsl"):
        raise UsageError(f"ROCm under WSL supports one device, not {devices}")
    if memory_bytes is None:
        return
    if not 16 * MiB <= memory_bytes <= TiB:
        raise UsageError(f"a virtual device has 16 MiB to 1 TiB, not {format_size(memory_bytes)}")
    if machine.neighbour and machine.neighbour.memory + machine.neighbour.wander >= memory_bytes:
        raise UsageError(f"the neighbour on {machine.name} would fill {format_size(memory_bytes)}")


def without_virtual_gpus(base: Mapping[str, str]) -> dict[str, str]:
    ours = (REAL_HIP_VARIABLE, SHARED_VARIABLE, DRY_VARIABLE, *added_for_real_hip(base))
    clean = dict(item for item in base.items() if item[0] not in ours and item != WSL_DISTRIBUTION)
    if CONFIG_VARIABLE not in base:
        return clean
    bare_names = {name for names in _PRELOADED.values() for name in names} | {WSL_LIBRARY}
    if REAL_HIP_VARIABLE in base:
        bare_names |= {_HSA_LIBRARY, *_COMPILER_LIBRARIES}
    for variable in ("LD_PRELOAD", "LD_LIBRARY_PATH", "PATH", *_ROCM_ROOTS):
        entries = re.split("[: ]" if variable == "LD_PRELOAD" else ":", clean.pop(variable, ""))
        theirs = [e for e in entries if e and e not in bare_names and not is_ours(e)]
        if theirs:
            clean[variable] = _joined(*theirs)
    return clean


def _joined(*entries: str | None) -> str:
    return ":".join(filter(None, entries))


def _encode(machine: Machine, devices: int, platform: str, memory_bytes: int | None) -> str:
    """The form that native/core/machine.cpp reads."""
    on_pal = (machine.vendor, platform) == ("rocm", "windows")
    chunk_bytes, stream_bytes = (_PAL_CHUNK_BYTES, _PAL_STREAM_BYTES) if on_pal else (0, 0)
    fields = {
        "name": machine.name,
        "vendor": machine.vendor,
        "platform": platform,
        "devices": devices,
        **_card_fields(machine, memory_bytes),
        "granularity": machine.granularity,
        "chunk": chunk_bytes if machine.chunk is None else machine.chunk,
        "stream_cost": stream_bytes if machine.stream_cost is None else machine.stream_cost,
        "hardware_queues": machine.hardware_queues or 0,
        "driver_version": machine.driver_version_number,
        "smi": int(machine.smi),
        "smi_order": machine.smi_order or "shuffled",
        "smi_driver_version": machine.smi_driver_version or "",
        "pinned_limit": machine.pinned_limit,
        "spill": machine.spill,
        "host_backing": machine.host_backing or 0,
        "link_bandwidth": machine.link_bandwidth,
        "pageable_bandwidth": min(machine.pageable_bandwidth, machine.link_bandwidth),
        "display": _mask(machine.display),
        "defects": machine.defect_mask,
    }
    for number in machine.cards:
        own = _card_fields(machine.for_card(number), memory_bytes)
        fields |= {f"{number}.{key}": value for key, value in own.items()}
    if machine.neighbour:
        fields["neighbour_cards"] = _mask(machine.neighbour.cards)
        fields["neighbour_memory"] = machine.neighbour.memory
        fields["neighbour_wander"] = machine.neighbour.wander
        fields["neighbour_growth"] = machine.neighbour.growth
        fields["neighbour_listed"] = machine.neighbour.listed
    return ";".join(f"{key}={quote(str(value), safe='')}" for key, value in fields.items())


def _card_fields(machine: Machine, memory_bytes: int | None) -> dict[str, object]:
    memory_bytes = memory_bytes or machine.memory
    return {
        "device_name": machine.device_name,
        "architecture": machine.architecture or {"cuda": "sm_80", "rocm": "gfx942"}[machine.vendor],
        "multiprocessors": machine.multiprocessors,
        "memory": memory_bytes,
        # A card shrunk for a quick test must not be filled by its own context.
        "context_cost": min(machine.context_cost, round_up(memory_bytes // 16, 2 * MiB)),
        "peer_access": int(machine.peer_access),
        "vmm": int(machine.vmm),
        "pools": int(machine.pools),
    }


def _mask(cards: tuple[int, ...]) -> int:
    return sum(1 << card for card in set(cards))
