"""issue.md, with its fields in the order of its recipient's own template."""

from collections.abc import Callable
from typing import Any, Literal

from vramlab.repro import record
from vramlab.repro.evidence import Evidence
from vramlab.repro.pack.redaction import Redactor
from vramlab.repro.pack.sections import Sections

Template = Literal["rocm", "nvidia", "pytorch", "general"]
Fields = list[tuple[str, str]]

_TO_ADD = "*To be added by the reporter.*"
_FROM_DUMPS = "*To be added by the reporter: `vramlab repro --vendor-dumps` saves it, unredacted.*"


def choose_template(evidence: Evidence) -> Template:
    """A vendor hears only of what failed again in its own code, with nothing but its own calls."""
    case = evidence.case
    is_proven = evidence.script is not None and evidence.status == "reproduces"
    uses_pytorch = any(action.startswith("kernel_") for action in record.actions(evidence.steps))
    if (
        evidence.layer == "driver"
        and is_proven
        and evidence.has_vendors_driver
        and not uses_pytorch
    ):
        return "rocm" if case.cell["vendor"] == "rocm" else "nvidia"
    is_pytorch = evidence.spec is not None and evidence.spec.subject == "torch"
    return "pytorch" if is_pytorch and evidence.layer == "allocator" else "general"


def write_issue(evidence: Evidence, environment: dict[str, Any], redact: Redactor) -> str:
    sections = Sections(evidence, environment, redact)
    fields = _TEMPLATES[choose_template(evidence)](sections)
    body = "".join(f"\n## {heading}\n\n{content}\n" for heading, content in fields)
    return f"# {sections.title()}\n{body}"


def _general(say: Sections) -> Fields:
    return [
        ("What happens", say.description()),
        ("To reproduce", say.steps()),
        ("Single switches", say.switches()),
        ("Environment", say.environment_table()),
    ]


def _pytorch(say: Sections) -> Fields:
    return [
        ("Describe the bug", "\n\n".join((say.description(), say.steps(), say.switches()))),
        ("Versions", f"{say.environment_table()}\n\n`collect_env`: {_FROM_DUMPS}"),
    ]


def _rocm(say: Sections) -> Fields:
    return [
        ("Problem Description", say.description()),
        ("Operating System", say.packed("distribution")),
        ("CPU", say.packed("processor")),
        ("GPU", say.cards()),
        ("ROCm Version", say.driver_version()),
        ("ROCm Component", "HIP"),
        ("Steps to Reproduce", say.steps()),
        ("(Optional for Linux users) Output of /opt/rocm/bin/rocminfo --support", _FROM_DUMPS),
        ("Additional Information", f"{say.switches()}\n\n{say.environment_table()}"),
    ]


def _nvidia(say: Sections) -> Fields:
    return [
        ("NVIDIA Open GPU Kernel Modules Version", say.driver_version()),
        ("Whether it also happens with the proprietary driver", _TO_ADD),
        ("Operating System and Version", say.packed("distribution")),
        ("Kernel Release", say.packed("kernel")),
        ("Hardware: GPU", say.cards()),
        ("Describe the bug", say.description()),
        ("To Reproduce", say.steps()),
        ("Bug Incidence", say.frequency()),
        ("nvidia-bug-report.log.gz", f"{_TO_ADD} Run `nvidia-bug-report.sh` after reproducing."),
        ("More Info", f"{say.switches()}\n\n{say.environment_table()}"),
    ]


_TEMPLATES: dict[Template, Callable[[Sections], Fields]] = {
    "general": _general,
    "pytorch": _pytorch,
    "rocm": _rocm,
    "nvidia": _nvidia,
}
