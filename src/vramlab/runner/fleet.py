"""A runners file, the GitHub Actions jobs that it stands for, and what they should report."""

import math
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from vramlab.axes import Platform, Vendor, spell
from vramlab.errors import CannotRunError, UsageError, refusing
from vramlab.paths import shipped
from vramlab.results.model import Card, Gpus, Plan, PlannedGroup, Run
from vramlab.runner.cases import Group
from vramlab.runner.plan import matrix as matrices
from vramlab.runner.plan import planning
from vramlab.runner.plan.durations import Duration
from vramlab.runner.plan.planning import Request
from vramlab.runner.plan.settings import Selection
from vramlab.userfiles import UserModel, load_file

# GitHub's limits.
MAX_JOBS = 256
MAX_HOSTED_S = 6 * 3600
MAX_SELF_HOSTED_S = 5 * 24 * 3600

_TRUSTED_EVENTS = ("push", "schedule", "workflow_dispatch")
_CONTAINER_OPTIONS = {
    "cuda": "--gpus all",
    "rocm": "--device /dev/kfd --device /dev/dri --group-add video",
}
_SHARED_WITH_HOST = "--ipc host --volume /tmp/vramlab-leases:/tmp/vramlab-leases"

Word = Annotated[str, pydantic.StringConstraints(min_length=1)]


def _fit_for_an_artifact(name: str) -> str:
    if not re.fullmatch(r"\w([\w. -]{0,58}\w)?", name):
        raise ValueError("a name is up to 60 letters and digits, with . - _ or spaces between them")
    return name


class Runner(UserModel):
    """One kind of machine, and what to run on it."""

    name: Annotated[str, pydantic.AfterValidator(_fit_for_an_artifact)] = pydantic.Field(
        description="Names its jobs and artifacts."
    )
    runs_on: list[Word] = pydantic.Field(
        min_length=1,
        description="It must have all these labels. For a scale set, give its name alone.",
    )
    virtual: bool = pydantic.Field(
        default=False, description="It runs virtual GPUs, and so pull requests."
    )
    vendor: Vendor | None = pydantic.Field(default=None, description="Of its GPUs.")
    platform: Platform | None = pydantic.Field(default=None, description="What it runs.")
    devices: int | None = pydantic.Field(default=None, ge=1, le=64, description="Its GPUs.")
    matrix: Word = pydantic.Field(
        default=matrices.DEFAULT_MATRIX, description="A name, or a path from the repository's root."
    )
    targets: list[Word] = pydantic.Field(default=[], description="These replace the matrix's.")
    install: list[Word] = pydantic.Field(default=[], description="More arguments for pip install.")
    shards: int = pydantic.Field(default=1, ge=1, le=MAX_JOBS, description="How many jobs.")
    time_limit: Duration = pydantic.Field(
        default=3600.0, description="For each job: at most 6 hours, or 5 days if self-hosted."
    )
    allow_shared: bool = pydantic.Field(default=False, description="As `run --allow-shared`.")
    risk_windows_crash: bool = pydantic.Field(
        default=False, description="As `run --risk-windows-crash`."
    )
    container: Word | None = pydantic.Field(
        default=None, description="An image to run in. Pin it by digest."
    )
    container_options: Word | None = pydantic.Field(
        default=None, description="For docker create, instead of the vendor's usual ones."
    )

    @pydantic.model_validator(mode="after")
    def _is_possible(self) -> Self:
        declared = {"vendor": self.vendor, "platform": self.platform, "devices": self.devices}
        if not self.virtual and (lacking := [key for key, value in declared.items() if not value]):
            raise ValueError(f"{self.name} needs {' and '.join(lacking)}, or `virtual: true`")
        if self.virtual and (self.platform or self.devices):
            raise ValueError(f"{self.name} is virtual, so its matrix chooses platform and devices")
        if self.time_limit > (MAX_HOSTED_S if self.is_hosted else MAX_SELF_HOSTED_S):
            raise ValueError("GitHub allows a job 6 hours, or 5 days on a self-hosted runner")
        if self.virtual and not self.is_hosted:
            raise ValueError("pull requests run on virtual runners, so none may be self-hosted")
        if self.container and self.platform == "windows":
            raise ValueError("GitHub runs job containers on Linux only")
        if self.container and self.platform == "wsl" and not self.container_options:
            raise ValueError("a container under WSL needs container_options")
        return self

    def can_serve(self, only: Selection) -> bool:
        own = {"vendor": self.vendor, "platform": self.platform}
        least_devices = min(map(int, only.get("devices", [1])))
        return least_devices <= (self.devices or least_devices) and all(
            value in only[axis] for axis, value in own.items() if value and axis in only
        )

    @property
    def is_hosted(self) -> bool:
        return self.virtual and "self-hosted" not in map(str.casefold, self.runs_on)


class RunnersFile(UserModel):
    """The machines that GitHub Actions spreads the matrix over."""

    format: Literal[1] = 1
    runners: list[Runner] = pydantic.Field(min_length=1)

    @pydantic.field_validator("runners")
    @classmethod
    def _fit_in_one_workflow(cls, runners: list[Runner]) -> list[Runner]:
        if (count := sum(runner.shards for runner in runners)) > MAX_JOBS:
            raise ValueError(f"these make {count} jobs, and GitHub allows {MAX_JOBS}")
        names = [name.casefold() for runner in runners for name in _job_names(runner)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two jobs would be named {repeated[0]!r}")
        return runners


def _job_names(runner: Runner) -> list[str]:
    if runner.shards == 1:
        return [runner.name]
    return [f"{runner.name}-{index}-of-{runner.shards}" for index in range(1, runner.shards + 1)]


@dataclass(frozen=True)
class Duty:
    """A runner, and its request once the command line has had its say."""

    runner: Runner
    request: Request


def load_duties(path: Path | None, asked: Request, matrix: str | None) -> list[Duty]:
    """Without a path, the current repository's file serves, or else the one that ships."""
    own = Path("matrix", "runners.yaml")
    path = path or (own if own.is_file() else shipped("matrix") / own.name)
    duties = []
    for runner in load_file(path, RunnersFile).runners:
        mode: planning.Mode = "virtual" if runner.virtual else "hardware"
        if asked.mode in (None, mode) and runner.can_serve(asked.only):
            only = dict(asked.only)
            if runner.vendor:
                only["vendor"] = [runner.vendor]
            targets = asked.targets or runner.targets
            duties.append(Duty(runner, Request(matrix or runner.matrix, mode, targets, only)))
    if not duties:
        raise CannotRunError(f"{path} has no such runner")
    event = os.environ.get("GITHUB_EVENT_NAME", _TRUSTED_EVENTS[0])
    if event not in _TRUSTED_EVENTS and not all(duty.runner.virtual for duty in duties):
        raise UsageError(f"a {event} event may carry a fork's code, so it gets only --virtual jobs")
    return duties


def job_matrix(duties: list[Duty], required: list[str]) -> dict[str, Any]:
    """The value of a workflow's `strategy.matrix`."""
    return {"include": [job for duty in duties for job in _jobs(duty, required)]}


def _jobs(duty: Duty, required: list[str]) -> Iterator[dict[str, Any]]:
    runner, request = duty.runner, duty.request
    words = ["vramlab", "run", f"--{request.mode}", "--matrix", request.matrix]
    words += [word for target in request.targets for word in ("--target", target)]
    for axis, values in request.only.items():
        for value in map(spell, values):
            words += ["--vendor", value] if axis == "vendor" else ["--only", f"{axis}={value}"]
    if not runner.virtual:
        required = [f"devices={runner.devices}", f"platform={runner.platform}", *required]
    words += [word for setting in required for word in ("--require", setting)]
    if runner.allow_shared:
        words.append("--allow-shared")
    if runner.risk_windows_crash:
        words.append("--risk-windows-crash")
    usual = (
        "" if runner.virtual else f"{_CONTAINER_OPTIONS[str(runner.vendor)]} {_SHARED_WITH_HOST}"
    )
    for index, name in enumerate(_job_names(runner), 1):
        shard = ["--shard", f"{index}/{runner.shards}"] if runner.shards > 1 else []
        yield {
            "name": name,
            "runs_on": runner.runs_on,
            "virtual": runner.virtual,
            "timeout_minutes": math.ceil(runner.time_limit / 60),
            "container": runner.container or "",
            "container_options": (runner.container_options or usual) if runner.container else "",
            "install": runner.install,
            "command": shlex.join([*words, *shard]),
        }


def expected_run(duties: list[Duty]) -> Run:
    """A run without cases. Merged with the jobs' own, it exposes a job that never reported."""
    groups = []
    for duty in duties:
        with refusing(f"runner {duty.runner.name}"):
            groups += _expected_groups(duty)
    plan = Plan(matrix=duties[0].request.matrix, groups=groups)
    return Run(complete=False, plan=plan, cases=[])


def _expected_groups(duty: Duty) -> list[PlannedGroup]:
    """What the runner will plan if it is as declared. What is installed here plays no part."""
    runner, request, machines = duty.runner, duty.request, matrices.Machines()
    matrix = matrices.load_matrix(request.matrix)
    targets = [_known_spelling(target) for target in request.targets]
    points = matrices.narrowed(matrix.points(targets), request.only, machines)
    gpus = None if runner.virtual else _declared_gpus(runner)
    found = {gpus.vendor: gpus} if gpus else {}
    points += planning.on_own_platform(points, found, matrix, request)
    groups = []
    for (target, environment), cells in planning.group_cells(points, found, machines).items():
        refusal = planning.refusal(environment, gpus, None)
        if not refusal or refusal[0] != "not-run":
            groups.append(planning.planned_group(Group(target, cells), virtual=not gpus))
    if not groups:
        raise UsageError(f"the matrix {request.matrix} has no cell that it can run")
    return groups


def _known_spelling(target: str) -> str:
    """A factory or a library may exist only on the runner."""
    return target if ":" in target else matrices.target_name(target)


def _declared_gpus(runner: Runner) -> Gpus:
    cards = [Card(name="", total_bytes=0, pci_address="", uuid="")] * (runner.devices or 0)
    return Gpus(
        vendor=str(runner.vendor), platform=str(runner.platform), virtual=False, cards=cards
    )
