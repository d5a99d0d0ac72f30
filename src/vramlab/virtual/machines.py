"""Machine profiles: what a virtual GPU looks like."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from vramlab.errors import UsageError, unknown_word
from vramlab.paths import shipped
from vramlab.sizes import GiB, KiB, MiB, TiB
from vramlab.userfiles import Size, UserModel, load_file

CardIndex = Annotated[int, Field(ge=0, le=7)]
Amount = Annotated[Size, Field(ge=0, le=TiB)]
Label = Annotated[str, Field(min_length=1, max_length=80)]
Architecture = Annotated[str, Field(pattern=r"^(sm_[0-9]{2,3}|gfx[0-9]{1,2}[0-9a-f]{2})$")]
Multiprocessors = Annotated[int, Field(ge=1, le=4096)]
CardMemory = Annotated[Size, Field(ge=16 * MiB, le=TiB)]
# Each imitates the symptom of the GitHub report beside it. native/core/defects.cpp has the rates,
# thresholds and triggers, which no report gives.
ReportedDefect = Literal[
    "unmap-keeps-memory",  # ROCm/legacy-rocm-build#6021: ROCm on Linux
    "release-leaks",  # ROCm/hip#3781: ROCm 6.4.0
    "failed-async-keeps-memory",  # ROCm/TheRock#7988: RX 7900 XTX, ROCm 7.2.4
    "fresh-mappings-lose-writes",  # ROCm/rocm-systems#11693: RX 9070 XT, ROCm 7.2.1
    "handles-alias",  # warpfront/hipfire#737: RX 7900 XTX on Windows
    "set-access-rejects-sizes",  # ROCm/rocm-systems#2516: ROCm on Linux
    "peer-copies-corrupt",  # ggml-org/llama.cpp#6208, NVIDIA/open-gpu-kernel-modules#1257: Linux
    "address-space-runs-out",  # ROCm/rocm-systems#6191: RX 9070 XT on Windows
    "free-memory-overstated",  # ggml-org/llama.cpp#25123: gfx1100, ROCm 7.2.1
    "second-gpu-breaks-pinned-copies",  # Comfy-Org/ComfyUI#15255: NVIDIA on Windows
    "wide-unmap-breaks-address-free",  # ROCm/ROCR-Runtime#285
]
ObservedDefect = Literal[
    "create-ignores-device",  # HIP 7.2.4
    "early-threshold-ignored",  # HIP 7.2.4, and ROCm/rocm-systems#11690
    "stream-on-full-card-crashes",  # HIP 6.3.3 and 7.2.4, on gfx942
]
"""Seen in AMD's own HIP runtime, on a virtual GPU."""
Defect = Literal[ReportedDefect, ObservedDefect, "refused-async-fills-pool"]
"""In the order of native/core/defects.h."""
DEFECTS: tuple[Defect, ...] = get_args(Literal[ReportedDefect, ObservedDefect])
"""Those that real drivers are known to have. docs/virtual-gpus.md gives each one's effect."""

_VERSION_FORMS = {
    "cuda": (r"[1-9][0-9]?\.[0-9]{1,2}", "CUDA's version, such as 13.0", (1000, 10)),
    "rocm": (
        r"[1-9][0-9]?\.[0-9]{1,2}(\.[0-9]{1,5})?",
        "HIP's version, such as 7.2.26015",
        (10_000_000, 100_000, 1),
    ),
}


class Neighbour(UserModel):
    """Another process, whose use of a card changes from one reading to the next."""

    cards: tuple[CardIndex, ...] = Field(default=(0,), description="The cards that it uses.")
    memory: Amount = Field(description="What it holds on each.")
    wander: Amount = Field(
        default=0, description="Each reading adds a repeatable amount between nothing and this."
    )
    growth: Amount = Field(
        default=0, description="Each reading adds this for good, until it has half of the card."
    )
    listed: Literal["own-cards", "nowhere", "everywhere"] = Field(
        default="own-cards",
        description="Under which cards SMI's process list has it. Under others than its own, it "
        "has its first card's figure.",
    )


def _is_shipped(name: str) -> str:
    if name.casefold() not in machine_names():
        raise ValueError(unknown_word("machine", name, machine_names()))
    return name.casefold()


Shipped = Annotated[str, AfterValidator(_is_shipped)]


def _base_of(keys: Any) -> "Machine | None":
    base = str(keys.get("base")).casefold() if isinstance(keys, dict) else ""
    return load_machine(base) if base in machine_names() else None


class Card(UserModel):
    """How one card differs from card 0. Other keys hold for all, and so does `exec --memory`."""

    base: Shipped | None = Field(
        None,
        exclude=True,
        description="A shipped machine of the same vendor, which gives the keys left out here.",
    )
    device_name: Label | None = None
    architecture: Architecture | None = None
    multiprocessors: Multiprocessors | None = None
    memory: CardMemory | None = None
    context_cost: Amount | None = None
    peer_access: bool | None = None
    vmm: bool | None = None
    pools: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, keys: Any) -> Any:
        base = _base_of(keys)
        return base.model_dump(include=set(cls.model_fields)) | keys if base else keys


def _allow_base(schema: dict[str, Any]) -> None:
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["name", "base"]}]


class Machine(UserModel):
    """A machine's cards and driver. The number of cards and the platform are chosen at launch."""

    model_config = ConfigDict(json_schema_extra=_allow_base)

    format: Literal[1] = 1
    base: Shipped | None = Field(
        None,
        exclude=True,
        description="A shipped machine, which gives every key but `name` that is left out.",
    )
    name: Label
    vendor: Literal["cuda", "rocm"]
    device_name: Label
    architecture: Architecture | None = Field(
        default=None, description="By default sm_80 or gfx942."
    )
    multiprocessors: Multiprocessors = Field(default=64, description="Of each card.")
    memory: CardMemory = Field(description="Of each card: 16 MiB to 1 TiB.")
    context_cost: Amount = Field(
        default=256 * MiB, description="What a context takes, up to a sixteenth of the card."
    )
    granularity: Annotated[Size, Field(ge=4 * KiB, le=GiB)] = Field(
        default=2 * MiB,
        description="Of mapped memory: a power of two. At least 64 KiB for ROCm under windows.",
    )
    chunk: Annotated[Size, Field(ge=0, le=GiB)] | None = Field(
        default=None,
        description="Plain blocks under 4 MiB are cut from chunks of this size, and free memory "
        "counts whole chunks. A multiple of 2 MiB from 4 MiB to 1 GiB, or 0 for none. By default "
        "64 MiB for ROCm under windows, and otherwise 0.",
    )
    stream_cost: Amount | None = Field(
        default=None,
        description="Device memory that each created stream takes. By default 4 MiB + 32 KiB for "
        "ROCm under windows, and otherwise 0.",
    )
    hardware_queues: int | None = Field(
        None,
        ge=1,
        le=128,
        description="How many in-order queues a card's streams of one priority share. A blocked "
        "stream holds up the others on its queue. By default each stream has its own.",
    )
    driver_version: Label | None = Field(
        default=None,
        description="What the version calls answer, such as 12.8 or 7.2.26015; by default 13.0 or "
        "7.1.0. Nothing else changes, except that HIP before 7.1 imports a file descriptor by its "
        "address.",
    )
    smi: bool = Field(default=True, description="Whether NVML or AMD SMI starts.")
    smi_order: Literal["device", "shuffled"] | None = Field(
        default=None,
        description="How SMI numbers the cards. Unless set, only users' own programs on CUDA get "
        "`device`.",
    )
    smi_driver_version: Annotated[str, Field(min_length=1, max_length=60)] | None = Field(
        default=None,
        description="SMI's text for the driver's version; by default 580.0.0 or 7.1.0.",
    )
    peer_access: bool = Field(default=False, description="Two cards are peers if both have it.")
    vmm: bool = Field(default=True, description="Whether memory can be mapped.")
    pools: bool = Field(default=True, description="Whether there is stream-ordered allocation.")
    pinned_limit: Amount = Field(
        default=2 * GiB, description="How much can be pinned under wsl and windows."
    )
    spill: Amount = Field(
        default=16 * GiB,
        description="How much system memory all cards together can overflow into, under wsl and "
        "windows.",
    )
    host_backing: Annotated[Size, Field(ge=MiB, le=TiB)] | None = Field(
        default=None,
        description="How much device and pinned memory together Windows can back, under wsl and "
        "windows. Past it both are refused, however much is free. By default there is no limit.",
    )
    link_bandwidth: Annotated[Size, Field(ge=MiB, le=TiB)] = Field(
        default=25 * 10**9,
        description="Bytes a second each way, from pinned memory or a peer, in modelled time.",
    )
    pageable_bandwidth: Annotated[Size, Field(ge=MiB, le=TiB)] = Field(
        default=12 * 10**9, description="The same from pageable memory, if the link is as fast."
    )
    cards: dict[int, Card] = Field(
        default_factory=dict, description="Those of cards 1 to 7 that differ from card 0."
    )
    display: tuple[CardIndex, ...] = Field(
        default=(), description="Cards on which SMI lists a display server."
    )
    neighbour: Neighbour | None = None
    defects: tuple[Defect, ...] = Field(
        default=(), description="Defects of real drivers to imitate."
    )

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, keys: Any) -> Any:
        base = _base_of(keys)
        return base.model_dump(exclude={"name"}, exclude_unset=True) | keys if base else keys

    @field_validator("cards")
    @classmethod
    def _are_further_cards(cls, cards: dict[int, Card]) -> dict[int, Card]:
        if wrong := [number for number in cards if not 1 <= number <= 7]:
            raise ValueError(f"cards takes 1 to 7, not {wrong[0]}: the other keys describe card 0")
        return cards

    @field_validator("chunk")
    @classmethod
    def _holds_whole_granules(cls, chunk: int | None) -> int | None:
        if chunk and (chunk < 4 * MiB or chunk % (2 * MiB)):
            raise ValueError("chunk must be 0, or a multiple of 2 MiB from 4 MiB up")
        return chunk

    @field_validator("driver_version")
    @classmethod
    def _is_the_vendors_form(cls, version: str | None, info: ValidationInfo) -> str | None:
        if version is not None and "vendor" in info.data:
            pattern, meaning, _ = _VERSION_FORMS[info.data["vendor"]]
            if not re.fullmatch(pattern, version):
                raise ValueError(f"driver_version is {meaning}, not {version!r}")
        return version

    @field_validator("smi_driver_version")
    @classmethod
    def _fits_a_c_string(cls, version: str | None) -> str | None:
        if version is not None and not (version.isascii() and version.isprintable()):
            raise ValueError("smi_driver_version must be one line of ASCII")
        return version

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.granularity.bit_count() != 1:
            raise ValueError("granularity must be a power of two")
        prefix = "sm_" if self.vendor == "cuda" else "gfx"
        for number, card in self.cards.items():
            if card.base and load_machine(card.base).vendor != self.vendor:
                raise ValueError(f"card {number} must be a {self.vendor} card, not {card.base}")
        for architecture in (self.architecture, *(c.architecture for c in self.cards.values())):
            if architecture and not architecture.startswith(prefix):
                raise ValueError(f"a {self.vendor} architecture starts with {prefix!r}")
        if other := self.neighbour:
            sizes = [self.for_card(number).memory for number in other.cards]
            if other.memory + other.wander >= min(sizes, default=self.memory):
                raise ValueError("the neighbour's memory and wander must be less than the card's")
        return self

    def for_programs(self) -> "Machine":
        """As real machines mostly are, where the suite prefers what catches more mistakes."""
        usual = "device" if self.vendor == "cuda" else "shuffled"
        return self.model_copy(update={"smi_order": self.smi_order or usual})

    def for_card(self, number: int) -> Self:
        """This machine as it would be if all its cards were like that one."""
        own = self.cards[number].model_dump(exclude_none=True) if number in self.cards else {}
        return self.model_copy(update=own | {"cards": {}})

    @property
    def defect_mask(self) -> int:
        return sum(1 << get_args(Defect).index(defect) for defect in set(self.defects))

    @property
    def driver_version_number(self) -> int:
        """As the vendor's call gives it, or 0 if the file names none."""
        parts = self.driver_version.split(".") if self.driver_version else ()
        *_, weights = _VERSION_FORMS[self.vendor]
        return sum(int(part) * weight for part, weight in zip(parts, weights, strict=False))


def machine_names() -> list[str]:
    return sorted(path.stem for path in (shipped("fixtures") / "machines").glob("*.yaml"))


def load_machine(name_or_path: str | os.PathLike[str]) -> Machine:
    """A shipped profile by name, or anyone's from a file."""
    names = machine_names()
    if isinstance(name_or_path, str) and name_or_path in names:
        return load_file(shipped("fixtures") / "machines" / f"{name_or_path}.yaml", Machine)
    path = Path(name_or_path)
    if path.suffix or len(path.parts) > 1 or os.path.isfile(path):  # noqa: PTH113 (never raises)
        return load_file(path, Machine)
    raise UsageError(unknown_word("machine", os.fspath(name_or_path), names))
