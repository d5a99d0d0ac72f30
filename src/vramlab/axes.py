"""The axes of the matrix. Each is one field of `Cell`, from which everything else follows."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

AxisValue = str | int | bool
Vendor = Literal["cuda", "rocm"]
Platform = Literal["linux", "wsl", "windows"]


@dataclass(frozen=True)
class Axis:
    name: str
    description: str
    values: tuple[AxisValue, ...]
    usual: AxisValue | None
    per_test: bool = False
    """It varies inside a process. Otherwise it has to be chosen before one starts."""
    defaults: tuple[AxisValue, ...] = ()
    """For a matrix that does not name it. Otherwise all values if per test, or the usual one."""
    label: Callable[[Any], str] = str
    """A value in pytest's ids, where it has no axis name beside it."""
    phrase: Callable[[Any], str] | None = None
    """The same in reports, if it differs."""


def _axis(axis: Axis) -> Any:
    return dataclasses.field(default=None if axis.per_test else axis.usual, metadata={"axis": axis})


def _switch(name: str, description: str, *, on: str, off: str) -> Any:
    """A per-test axis that is usually on."""
    label = {True: on, False: off}.__getitem__
    return _axis(Axis(name, description, (True, False), True, per_test=True, label=label))


@dataclass(frozen=True)
class Cell:
    """One value on each axis. A per-test axis is None unless the test uses it."""

    vendor: str = _axis(
        Axis("vendor", "The GPU vendor's API.", get_args(Vendor), "cuda", defaults=get_args(Vendor))
    )
    # Any name will do, the usual one depends on the vendor, and hardware has none.
    machine: str | None = _axis(
        Axis("machine", "Virtual machines; each pairs with its own vendor.", (), usual=None)
    )
    devices: int = _axis(
        Axis(
            "devices",
            "How many GPUs are visible.",
            values=(1, 2, 4, 8),
            usual=2,
            defaults=(1, 2),
            label="{}gpu".format,
            phrase=lambda count: "1 GPU" if count == 1 else f"{count} GPUs",
        )
    )
    platform: str = _axis(
        Axis("platform", "Whose memory rules apply.", get_args(Platform), usual="linux")
    )
    current_device: str | None = _axis(
        Axis(
            "current_device",
            "Which device is current at a free.",
            values=("owner", "other"),
            usual="owner",
            per_test=True,
            phrase="{} current".format,
        )
    )
    pinned: bool | None = _switch(
        "pinned", "Whether host memory is pinned.", on="pinned", off="pageable"
    )
    async_copies: bool | None = _switch(
        "async", "Whether copies are asynchronous.", on="async", off="blocking"
    )

    @classmethod
    def from_axes(cls, axes: Mapping[str, Any]) -> "Cell":
        return cls(**{attribute: axes[a] for a, attribute in ATTRIBUTES.items() if a in axes})

    def axes(self) -> dict[str, AxisValue]:
        """The stored form: users' names for the axes, without the unused ones."""
        values = {axis: getattr(self, attribute) for axis, attribute in ATTRIBUTES.items()}
        return {axis: value for axis, value in values.items() if value is not None}

    def using(self, test_axes: Collection[str] = ()) -> "Cell":
        """This cell as a test sees it that uses only `test_axes`."""
        unused: dict[str, Any] = {ATTRIBUTES[a]: None for a in TEST_AXES if a not in test_axes}
        return dataclasses.replace(self, **unused)

    @property
    def exists(self) -> bool:
        return self.devices > 1 or self.current_device != "other"


# By the names that users write.
AXES: dict[str, Axis] = {
    field.metadata["axis"].name: field.metadata["axis"] for field in dataclasses.fields(Cell)
}
ATTRIBUTES = {name: field.name for name, field in zip(AXES, dataclasses.fields(Cell), strict=True)}
TEST_AXES = tuple(name for name, axis in AXES.items() if axis.per_test)
PROCESS_AXES = tuple(name for name in AXES if name not in TEST_AXES)


def environment_of(cell: Mapping[str, AxisValue]) -> dict[str, AxisValue]:
    """What is fixed for a whole process, of a cell in its stored form."""
    return {axis: value for axis, value in cell.items() if axis not in TEST_AXES}


def spell(value: AxisValue) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else str(value)
