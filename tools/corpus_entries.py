"""The entries of the corpus of real bugs, and what they add up to."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple, Self

import pydantic

from vramlab.results.model import Case
from vramlab.results.text import counted
from vramlab.runner.cases import names_test
from vramlab.runner.plan.settings import AxisValues
from vramlab.userfiles import UserModel, load_file

FOLDER = Path(__file__).parent.resolve() / "real_bugs"


class Release(NamedTuple):
    package: str
    version: str
    requires: tuple[str, ...]
    target: str

    def __str__(self) -> str:
        return f"{self.target} on {self.package} {self.version}"


class Bug(UserModel):
    report: str = pydantic.Field(pattern=r"^[\w.-]+/[\w.-]+#\d+$")  # on GitHub
    mistake: str
    package: str
    buggy: str
    fixed: str
    requires: tuple[str, ...] = ()  # what both releases need and the session lacks
    target: str  # one that ships, or module:function in FOLDER
    test: str | None = None
    cell: AxisValues = pydantic.Field(default_factory=AxisValues)
    message: re.Pattern[str] | None = None  # so that another failure is not credited
    missed: str | None = None  # why
    first_try: Literal["caught", "missed"] | None = None  # if the suite was written without it

    @pydantic.model_validator(mode="after")
    def _is_caught_or_not(self) -> Self:
        if (self.test is None) != (self.message is None) or (self.test and self.missed):
            raise ValueError(
                "a bug has a test and a message, or a reason why it is missed, or none"
            )
        return self

    @property
    def before(self) -> Release:
        return Release(self.package, self.buggy, self.requires, self.target)

    @property
    def after(self) -> Release:
        return self.before._replace(version=self.fixed)

    def is_shown_by(self, case: Case) -> bool:
        in_cell = all(case.cell.get(axis) in values for axis, values in self.cell.named().items())
        return in_cell and self.test is not None and names_test(self.test, case.test)


class BugFile(UserModel):
    bugs: list[Bug]


def load_bugs(path: Path = FOLDER / "bugs.yaml") -> list[Bug]:
    return load_file(path, BugFile).bugs


def figures(bugs: Collection[Bug], caught: Collection[Bug]) -> list[str]:
    """The two groups are never added up, since only the second was unknown to the suite."""

    def share(group: list[Bug]) -> str:
        packages = [bug.package for bug in group if bug in caught]
        where = counted(len(set(packages)), "package")
        return f"{len(packages)} of {len(group)} caught, in {where}"

    known = [bug for bug in bugs if not bug.first_try]
    later = [bug for bug in bugs if bug.first_try]
    at_once = sum(bug.first_try == "caught" for bug in later)
    lines = [f"Known when the suite was written: {share(known)}."] if known else []
    return lines + [f"Picked afterwards: {share(later)}; {at_once} at the first try."] * bool(later)
