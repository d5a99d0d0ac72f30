"""Failures that are understood and not yet fixed. They still run, and must still fail."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from vramlab.axes import Cell
from vramlab.paths import shipped
from vramlab.results.model import Gpus, RealHip
from vramlab.runner.cases import matches, names_test
from vramlab.runner.plan.settings import AxisValues
from vramlab.userfiles import UserModel, load_file
from vramlab.virtual.machines import machine_names


def _version_range(text: str) -> str:
    specifiers = f"=={text}" if text[:1].isdigit() else text
    try:
        SpecifierSet(specifiers)
    except InvalidSpecifier:
        raise ValueError(f"{text!r} is not a version range such as '>=0.4,<0.7'") from None
    return specifiers


VersionRange = Annotated[str, pydantic.AfterValidator(_version_range)]


def _is_within(versions: str | None, version: str | None) -> bool:
    if versions is None:
        return True
    try:
        return SpecifierSet(versions).contains(Version(version or ""), prereleases=True)
    except InvalidVersion:
        return False


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None
    return text


class KnownFailure(UserModel):
    target: list[str] = pydantic.Field(min_length=1, description="Target names; * is a wildcard.")
    test: list[str] = pydantic.Field(min_length=1, description="Test ids; * is a wildcard.")
    cell: AxisValues = pydantic.Field(
        default_factory=AxisValues, description="Only in cells that have these values."
    )
    reason: str = pydantic.Field(min_length=1, description="What is wrong.")
    link: str | None = pydantic.Field(None, description="Where it is reported.")
    versions: VersionRange | None = pydantic.Field(
        None, description="Such as '>=0.4,<0.7'. A target without a version matches no range."
    )
    driver_versions: VersionRange | None = pydantic.Field(
        None, description="The driver's affected versions: CUDA's, or HIP's, which is not ROCm's."
    )
    smi_driver_versions: VersionRange | None = pydantic.Field(
        None, description="The affected versions of the kernel's driver, as SMI gives them."
    )
    card: list[str] | None = pydantic.Field(
        None, min_length=1, description="Names that every card in use must match; * is a wildcard."
    )
    message: Annotated[str, pydantic.AfterValidator(_pattern)] | None = pydantic.Field(
        None, description="A regular expression, so that a different failure is not hidden."
    )
    virtual: bool | None = pydantic.Field(
        None, description="Only on virtual GPUs (true), or only on hardware (false)."
    )
    seed_dependent: bool = pydantic.Field(
        False, description="A random test meets the bug with some seeds only, so it may pass."
    )
    may_pass: bool = pydantic.Field(
        False, description="Not every machine that matches need have the bug, so it may pass."
    )

    @pydantic.model_validator(mode="after")
    def _hides_nothing_else(self) -> Self:
        for key in ("seed_dependent", "may_pass"):
            if getattr(self, key) and not self.message:
                raise ValueError(f"a {key} failure needs a message, or it would excuse any")
        return self

    def names_target(self, target: str) -> bool:
        return any(matches(target, glob) for glob in self.target)

    def covers_version(self, version: str | None) -> bool:
        return _is_within(self.versions, version)

    def covers_gpus(self, found: Gpus | None, real_hip: RealHip | None = None) -> bool:
        """`found` has the cards in use, and is None where the run itself made virtual ones."""
        if (self.driver_versions, self.smi_driver_versions, self.card) == (None, None, None):
            return True
        if real_hip:
            is_about_hardware = (self.smi_driver_versions, self.card) != (None, None)
            return not is_about_hardware and _is_within(self.driver_versions, real_hip.version)
        # A shipped machine bears a real card's name and version, and has none of its defects.
        if found is None or not found.cards or found.machine in machine_names():
            return False
        names = [card.name.casefold() for card in found.cards]
        globs = [glob.casefold() for glob in self.card or ["*"]]
        return (
            _is_within(self.driver_versions, found.driver_version)
            and _is_within(self.smi_driver_versions, found.smi_driver_version)
            and all(any(matches(name, glob) for glob in globs) for name in names)
        )

    def applies_to(self, failure: str | None) -> bool:
        if failure is None:
            return not (self.seed_dependent or self.may_pass)
        return self.message is None or re.search(self.message, failure) is not None


class KnownFailureFile(UserModel):
    """Failures that are understood and not yet fixed."""

    format: Literal[1] = 1
    known_failures: list[KnownFailure] = pydantic.Field(default_factory=list)


@dataclass(frozen=True)
class KnownFailures:
    entries: list[tuple[Path, KnownFailure]]
    versions: Mapping[str, str | None]

    @classmethod
    def load(
        cls,
        extra_files: Iterable[Path],
        versions: Mapping[str, str | None],
        *,
        strict: bool = False,
    ) -> "KnownFailures":
        """The shipped files and the user's, for the targets in `versions`. None if `strict`."""
        paths = [*sorted((shipped("matrix") / "known-failures").glob("*.yaml")), *extra_files]
        entries = [
            (path, entry)
            for path in ([] if strict else dict.fromkeys(paths))
            for entry in load_file(path, KnownFailureFile).known_failures
        ]
        return cls(entries, versions)

    def judge(
        self,
        target: str,
        test: str,
        cell: Cell,
        *,
        virtual: bool,
        failure: str | None,
        found: Gpus | None = None,
        real_hip: RealHip | None = None,
    ) -> KnownFailure | None:
        """The entry that explains the message `failure`, or without one, that a pass refutes."""
        axes = cell.axes()
        for _, entry in self.entries:
            if (
                entry.names_target(target)
                and entry.virtual in (None, virtual)
                and any(names_test(glob, test) for glob in entry.test)
                and all(axes.get(axis) in values for axis, values in entry.cell.named().items())
                and entry.covers_version(self.versions.get(target))
                and entry.covers_gpus(found, real_hip)
                and entry.applies_to(failure)
            ):
                return entry
        return None

    def unmatched(self, tests: Collection[str], found: Iterable[Gpus] = ()) -> list[str]:
        """A warning for each glob, about this run's targets and GPUs, that names no test."""
        machines = [(None, None), *((gpus, gpus.hip_runtime) for gpus in found)]
        return [
            f"{path}: the known failure {glob!r} matches no test"
            for path, entry in self.entries
            if any(map(entry.names_target, self.versions))
            and any(entry.covers_gpus(*each) for each in machines)
            for glob in entry.test
            if not any(names_test(glob, test) for test in tests)
        ]
