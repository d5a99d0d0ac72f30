"""The contents of results.json. Within a format, fields may be added but never changed."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import pydantic

FORMAT = 1

Outcome = Literal["passed", "failed", "known-failure", "unexpected-pass", "unsupported", "not-run"]
CellValues = dict[str, bool | int | str]
GpuKind = tuple[bool, str]  # `virtual` and `hip_runtime`: results of two kinds are never merged

# In place of a test, for a failure of the process before its first case or after its last.
START_UP = "start-up"
SHUT_DOWN = "shut-down"

UNEXPECTED: tuple[Outcome, ...] = ("failed", "unexpected-pass")
SKIPPED: tuple[Outcome, ...] = ("unsupported", "not-run")
BROKEN: tuple[Outcome, ...] = ("failed", "known-failure")
WORST_FIRST: tuple[Outcome, ...] = (*UNEXPECTED, "known-failure", "passed", *SKIPPED)


class _Stored(pydantic.BaseModel):
    # Fields that a later release added survive being read and written again.
    model_config = pydantic.ConfigDict(extra="allow", defer_build=True)


class Explanation(_Stored):
    """The known-failure entry that covers a case."""

    reason: str
    link: str | None = None


class _OnGpus(_Stored):
    if TYPE_CHECKING:  # each class declares them itself, in its own order
        virtual: bool
        hip_runtime: str = ""

    @property
    def gpu_kind(self) -> GpuKind:
        return self.virtual, self.hip_runtime


class Case(_OnGpus):
    id: str
    """TEST@TARGET,AXIS=VALUE,... Without a default machine, so that hardware has the same ids."""
    test: str
    """The path within the suite, the function and its own parameters; or START_UP, SHUT_DOWN or a
    file that could not be collected."""
    target: str
    virtual: bool
    """Also in a rehearsal of the hardware path."""
    outcome: Outcome
    cell: CellValues
    """The axes that the test uses. The hardware path has no `machine`."""
    message: str = ""
    """Why it did not pass. A long one loses its middle, as does a traceback."""
    rule: str = ""
    """The first line of the test's docstring."""
    group: str = ""
    duration_s: float = 0.0  # with set-up and teardown
    rerun: str = ""  # from the folder in which the run was started
    traceback: str = ""
    known_failure: Explanation | None = None
    details: dict[str, Any] = {}
    """What the test recorded, such as its steps. A broken check adds `rule`, `expected` and
    `observed`; a crash or a hang has only `died`; a case that lacked a package has
    `missing_dependency`. `series` has lists to plot: `time_s`, and any that end in `_bytes`."""
    source: str = ""
    """In a merged run, the name of the run that this came from."""
    hip_runtime: str = ""
    """The `RealHip.name` of the runtime on the virtual GPUs, unless that was virtual too."""

    @property
    def lacks_dependency(self) -> bool:
        return self.outcome == "not-run" and bool(self.details.get("missing_dependency"))


class PlannedGroup(_OnGpus):
    """One target in the cells that share a process."""

    id: str
    target: str
    virtual: bool
    cells: list[CellValues]
    case_ids: list[str] | None = None
    """The cases of all shards together. None if the run ended before it had collected them."""
    finished: bool = False
    """This run's share of those cases has results, and none lacked a package."""
    hip_runtime: str = ""


class Shard(_Stored):
    index: int = 1
    count: int = 1


class Plan(_Stored):
    matrix: str = ""
    depth: str = "quick"
    shard: Shard = Shard()
    groups: list[PlannedGroup] = []


class Card(_Stored):
    name: str
    total_bytes: int
    pci_address: str
    uuid: str
    integrated: bool = False
    drives_display: bool | None = None
    other_processes: int | None = None
    unexplained_bytes: int | None = None
    """In use by SMI's account, where that is more than an idle card's and nobody is listed."""

    @property
    def exclusive(self) -> bool | None:
        """Whether nothing else uses the card, or None if SMI cannot tell."""
        if self.drives_display or self.other_processes or self.unexplained_bytes:
            return False
        return None if None in (self.drives_display, self.other_processes) else True


class RealHip(_Stored):
    """AMD's own runtime, as it ran on virtual GPUs."""

    version: str
    build: str
    """The start of the library's SHA-256."""
    path: str

    @property
    def name(self) -> str:
        return f"{self.version}+{self.build}"

    def __str__(self) -> str:
        return f"AMD's real HIP {self.version} ({self.path})"


class Gpus(_Stored):
    """What one vendor's driver and SMI say about a machine."""

    vendor: str
    platform: str
    virtual: bool
    machine: str | None = None
    driver_path: str | None = None
    driver_version: str | None = None
    smi_driver_version: str | None = None
    cards: list[Card] = []
    smi_gaps: list[str] = []
    unavailable: str | None = None
    """Why there are no cards."""
    hip_runtime: RealHip | None = None

    @property
    def gpu_kind(self) -> GpuKind:
        return self.virtual, self.hip_runtime.name if self.hip_runtime else ""

    @property
    def testable_cards(self) -> dict[int, Card]:
        """Cards by device number. An integrated GPU counts only where there is no other kind."""
        cards = dict(enumerate(self.cards))
        return {number: card for number, card in cards.items() if not card.integrated} or cards


class Environment(_Stored):
    system: str = ""
    python: str = ""
    packages: dict[str, str] = {}
    targets: dict[str, str | None] = {}
    gpus: list[Gpus] = []
    """One card stands for each virtual machine and platform."""
    machines: dict[str, dict[str, Any]] = {}
    """The whole profile of each virtual machine used, by its name."""


class Run(_Stored):
    format: int = FORMAT
    tool: Literal["vramlab"] = "vramlab"
    complete: bool = True
    """Every planned case of this shard has a result, and none lacked a package."""
    seed: int = 0
    started: str = ""  # in UTC
    duration_s: float = 0.0
    notes: list[str] = []
    environment: Environment = Environment()
    plan: Plan = Plan()
    cases: list[Case]

    @property
    def failed(self) -> bool:
        return any(case.outcome in UNEXPECTED for case in self.cases)

    @property
    def ran_anything(self) -> bool:
        return any(case.outcome not in SKIPPED for case in self.cases)


class SourceRun(_Stored):
    """One of the runs behind a merged one."""

    name: str
    complete: bool
    shard: Shard
    seed: int
    started: str
    case_count: int
    environment: Environment


class Gap(_OnGpus):
    """What was planned for one target in one cell, and was not run."""

    target: str
    virtual: bool
    cell: CellValues
    case_ids: list[str] | None = None
    """None if no run came as far as collecting them."""
    reason: str = ""
    hip_runtime: str = ""


class Disagreement(_Stored):
    """A case that keeps its promise on one kind of GPU and breaks it on the other."""

    id: str
    virtual: Outcome
    hardware: Outcome
    hip_runtime: str = ""


class MergedRun(Run):
    """An id appears once for each kind of GPU, and `duration_s` is the sum. Where the runs' seeds
    or environments differ, the first stands, and `sources` has each one's own."""

    sources: list[SourceRun] = []
    missing: list[Gap] = []
    not_run: list[Gap] = []
    """Groups whose every case is `not-run`. They do not make the run incomplete."""
    disagreements: list[Disagreement] = []


def tally(cases: Iterable[Case]) -> Counter[Outcome]:
    return Counter(case.outcome for case in cases)
