"""Matrix files, and the targets and cells that they stand for."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic

from vramlab.axes import AXES, AxisValue
from vramlab.errors import UsageError, unknown_word
from vramlab.paths import shipped
from vramlab.runner.plan.durations import Duration
from vramlab.runner.plan.settings import AxisValues, Selection, values_field
from vramlab.targets import registry
from vramlab.userfiles import UserModel, load_file
from vramlab.virtual import DEFAULT_MACHINES
from vramlab.virtual.machines import Machine, load_machine, machine_names

MAX_CELLS = 20_000
MAX_RULES = 200
DEFAULT_MATRIX = "quick"

# One target in one cell. Its machine is still a shipped name or a file's path.
Point = dict[str, AxisValue]

_DEFAULT_AXES: Selection = {
    name: list(axis.defaults or (axis.values if axis.per_test else [axis.usual]))
    for name, axis in AXES.items()
    if axis.usual is not None
}


def target_name(word: str) -> str:
    return registry.resolve(word).name


def machine_source(word: str, folder: Path = Path()) -> str:
    """A shipped machine's name, or the path of a file that loads."""
    if word.casefold() in machine_names():
        return word.casefold()
    path = _relative_to(folder, word)
    source = str(path) if path.suffix or path.is_file() else word
    load_machine(source)
    return source


def _relative_to(folder: Path, word: str) -> Path:
    return folder / Path(word.replace("\\", "/")).expanduser()


def _at_its_place(check: Callable[[str, Path], str]) -> pydantic.AfterValidator:
    def validate(word: str, info: pydantic.ValidationInfo) -> str:
        try:
            return check(word, info.context or Path())
        except UsageError as error:
            raise ValueError(str(error)) from None

    return pydantic.AfterValidator(validate)


def _existing_file(word: str, folder: Path) -> str:
    path = _relative_to(folder, word)
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    return str(path)


TargetName = Annotated[str, _at_its_place(lambda word, _folder: target_name(word))]
MachineSource = Annotated[str, _at_its_place(machine_source)]


class Axes(AxisValues):
    """Values to multiply together."""

    machine: list[MachineSource] | None = values_field(
        "Virtual machines, by name or by a path from this file. Each pairs with its own vendor."
    )


class Rule(Axes):
    """Some targets and some values on some axes."""

    target: list[TargetName] | None = values_field("Targets.")


class Matrix(UserModel):
    """Which targets to test, and in which cells."""

    format: Literal[1] = 1
    depth: Literal["quick", "full", "soak"] = pydantic.Field(
        default="quick",
        description="full adds the slow tests; soak runs only the long-running ones.",
    )
    targets: list[TargetName] = pydantic.Field(
        default=["reference", "reference-offload"],
        min_length=1,
        description="--target replaces these.",
    )
    axes: Axes = pydantic.Field(default_factory=Axes)
    include: list[Rule] = pydantic.Field(
        default=[],
        max_length=MAX_RULES,
        description="More cells. Unnamed axes take their values above.",
    )
    exclude: list[Rule] = pydantic.Field(
        default=[],
        max_length=MAX_RULES,
        description="Cells to drop, unless an include names them as well.",
    )
    time_limit: Duration = pydantic.Field(
        default=60.0, description="A case that takes longer has hung."
    )
    start_up_limit: Duration = pydantic.Field(
        default=120.0, description="The same for a process's start."
    )
    duration: Duration = pydantic.Field(default=60.0, description="How long each soak test lasts.")
    known_failures: list[Annotated[str, _at_its_place(_existing_file)]] = pydantic.Field(
        default=[], description="More known-failure files, by a path from this file."
    )

    @pydantic.model_validator(mode="after")
    def _is_within_the_cell_limit(self) -> Self:
        points = (point for _, point in self._products(self.targets, explicit=False))
        if next(itertools.islice(points, MAX_CELLS, None), None):
            raise ValueError(f"targets times cells is more than the limit of {MAX_CELLS}")
        return self

    def points(self, targets: list[str] | None = None) -> list[Point]:
        """Every target in every cell. `targets` replaces the matrix's own."""
        exclusions = self.exclusions(explicit=bool(targets))
        return unique(
            point
            for named, point in self._products(targets or self.targets, explicit=bool(targets))
            if not any(covers(rule, point) and not rule.keys() <= named for rule in exclusions)
        )

    def exclusions(self, *, explicit: bool) -> list[Selection]:
        rules = filter(None, (rule.named() for rule in self.exclude))
        # A target that was asked for by name runs on every vendor.
        return [
            rule
            for rule in rules
            if not (explicit and "target" in rule and rule.keys() <= {"target", "vendor"})
        ]

    def _products(self, targets: list[str], *, explicit: bool) -> Iterator[tuple[set[str], Point]]:
        """Each point, with the axes that its include names."""
        machines = Machines()
        base = _overlaid(_DEFAULT_AXES | {"target": [*targets]}, self.axes.named(), machines)
        for rule in [{}, *(rule.named() for rule in self.include)]:
            values = _overlaid(base, rule, machines)
            if explicit:
                values["target"] = [target for target in values["target"] if target in targets]
            for vendor in map(str, values["vendor"]):
                own = [m for m in values.get("machine", []) if machines[str(m)].vendor == vendor]
                chosen: Selection = {**values, "vendor": [vendor]}
                chosen["machine"] = own or [DEFAULT_MACHINES[vendor]]
                names = ("target", *AXES)
                for combination in itertools.product(*(chosen[name] for name in names)):
                    yield set(rule), dict(zip(names, combination, strict=True))


class Machines(dict[str, Machine]):
    """Profiles by name or path, each read once."""

    def __missing__(self, source: str) -> Machine:
        self[source] = load_machine(source)
        return self[source]


def _overlaid(base: Selection, named: Selection, machines: Machines) -> Selection:
    values = base | named
    if "machine" in named and "vendor" not in named:
        values["vendor"] = list(dict.fromkeys(machines[str(m)].vendor for m in named["machine"]))
    return values


def covers(rule: Selection, point: Point) -> bool:
    return all(point.get(axis) in values for axis, values in rule.items())


def unique(points: Iterable[Point]) -> list[Point]:
    return list({tuple(point.values()): point for point in points}.values())


def narrowed(points: list[Point], only: Selection, machines: Machines) -> list[Point]:
    """Keep the points that have `only`'s values. A value that none has replaces the others."""
    for axis in (axis for axis in AXES if axis in only):
        chosen: list[Point] = []
        for value in only[axis]:
            having = [point for point in points if point[axis] == value]
            chosen += having or _moved(points, axis, value, machines)
        points = unique(chosen)
    return points


def _moved(points: list[Point], axis: str, value: AxisValue, machines: Machines) -> list[Point]:
    if axis == "vendor":
        return [p | {"vendor": value, "machine": DEFAULT_MACHINES[str(value)]} for p in points]
    if axis == "machine":
        vendor = machines[str(value)].vendor
        own = [point for point in points if point["vendor"] == vendor]
        return [point | {"vendor": vendor, "machine": value} for point in own or points]
    return [point | {axis: value} for point in points]


def matrix_names() -> list[str]:
    # runners.yaml shares the folder, and describes machines.
    return sorted(p.stem for p in shipped("matrix").glob("*.yaml") if p.stem != "runners")


def load_matrix(name_or_path: str) -> Matrix:
    path = Path(name_or_path)
    if name_or_path.casefold() in matrix_names():
        path = shipped("matrix") / f"{name_or_path.casefold()}.yaml"
    elif not path.suffix and len(path.parts) == 1 and not path.is_file():
        raise UsageError(unknown_word("matrix", name_or_path, matrix_names()))
    return load_file(path, Matrix)
