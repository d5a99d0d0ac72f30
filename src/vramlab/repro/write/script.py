"""repro.py: the steps, below just the helpers that they use."""

import itertools
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field

from vramlab.repro import record
from vramlab.repro.record import Step
from vramlab.repro.write.library import Library, Piece
from vramlab.repro.write.statements import TARGET_SET_UP, Statements
from vramlab.repro.write.subjects import Subject
from vramlab.repro.write.values import quoted

_WIDTH = 100
_HOOK = "sys.excepthook = lambda *error: (sys.__excepthook__(*error), sys.exit(2))  # cannot run"
_NO_CONTROL = ["if CONTROL:", '    cannot_run("no variant of these steps was found to pass")']
_DRIVER_AS_CONTROL = [
    "if CONTROL:",
    "    target_allocate, target_free = driver_allocate, driver_free",
]


@dataclass(frozen=True, kw_only=True)
class Program:
    """All that goes into repro.py or repro.c. Its text has been redacted."""

    title: str
    rule: str
    steps: list[Step]
    """With the marks of the control, if there is one."""
    kind: str
    vendor: str
    devices: int
    subject: Subject
    control: str | None = None
    """What the control does, in words."""
    control_target: str | None = None
    hip_major: int = 7
    variables: Mapping[str, str] = field(default_factory=dict)

    def heading(self) -> list[str]:
        control = f" --control passes: {self.control}." if self.control else ""
        statuses = (
            f"Exits 1 while the bug is there, 0 once it is fixed, 2 if it cannot run.{control}"
        )
        return [*textwrap.wrap(self.title, _WIDTH - 4), "", *textwrap.wrap(statuses, _WIDTH - 4)]


@dataclass(frozen=True)
class Script:
    source: str
    needs_virtual: bool


def write_script(program: Program) -> Script:
    """Raises InexpressibleError if a step has no form outside vramlab."""
    target_parts = [f"targets/{part}" for part in program.subject.parts]
    parts = ["common", "virtual", program.vendor, program.kind, *target_parts]
    library = Library(parts, _blanks(program))
    steps = Statements(_made_explicit(program), library, program.vendor).lines(program.rule)
    if not program.control:
        steps = _NO_CONTROL + steps
    elif program.control_target and not program.subject.imports_vramlab:
        place = steps.index(TARGET_SET_UP) + 1
        steps[place:place] = _DRIVER_AS_CONTROL
    variables = [f"os.environ[{quoted(k)}] = {quoted(v)}" for k, v in program.variables.items()]
    selection = library.select("\n".join([_HOOK, *variables, *steps]))

    definitions = [piece for piece in selection.pieces if piece.is_definition]
    constants = [piece for piece in selection.pieces if piece.is_constant]
    set_up = [piece for piece in selection.pieces if piece not in (*definitions, *constants)]
    of_target = [piece for piece in set_up if piece.part in target_parts]
    paragraphs = [
        [_docstring(program.heading()), *selection.standard_imports],
        [_HOOK, *variables, *selection.other_imports],
        _sources(constants),
        *([piece.source] for piece in definitions),
        _sources([piece for piece in set_up if piece not in of_target]),
        _with_set_up(steps, _sources(of_target)),
    ]
    source = "\n\n".join("\n".join(paragraph) for paragraph in paragraphs if paragraph) + "\n"
    return Script(source, needs_virtual=any(piece.part == "virtual" for piece in definitions))


def _made_explicit(program: Program) -> list[Step]:
    """The harness notices in passing that an address was given twice. A script has to look."""
    if program.rule != record.GIVEN_TWICE_RULE:
        return program.steps
    numbers = itertools.count()

    def with_check(step: Step) -> list[Step]:
        if not step["do"].startswith(("allocate", "exhaust", "absorb", "finish")):
            return [step]
        handle = f"twice{next(numbers)}"
        claim = {"op": "==", "left": {"ref": handle}, "right": 0}
        check = {"do": "expect", "args": {"claim": claim, "rule": program.rule}}
        return [step, {"do": "overlaps", "args": {}, "as": handle}, check]

    return record.rewrite(program.steps, with_check)


def _sources(pieces: list[Piece]) -> list[str]:
    return [piece.source for piece in pieces]


def _docstring(lines: list[str]) -> str:
    escaped = (line.encode("unicode_escape").decode().replace('"', '\\"') for line in lines)
    return '"""' + "\n".join(escaped) + '\n"""'


def _with_set_up(steps: list[str], set_up: list[str]) -> list[str]:
    lines = []
    for line in steps:
        indent, marker, _ = line.partition(TARGET_SET_UP)
        is_marker = marker and not indent.strip()
        lines += [textwrap.indent(source, indent) for source in set_up] if is_marker else [line]
    return lines


def _blanks(program: Program) -> dict[str, str]:
    blanks = {name: quoted(text) for name, text in program.subject.blanks.items()}
    if program.control_target and program.subject.imports_vramlab:
        blanks["TARGET"] = f"{quoted(program.control_target)} if CONTROL else {blanks['TARGET']}"
    return blanks | {
        "VENDOR": quoted(program.vendor),
        "DEVICES": str(program.devices),
        "USED_DEVICES": str(record.devices_used(program.steps)),
        "WINDOWS_LIBRARY": quoted(f"amdhip64_{program.hip_major}.dll"),
        "LINUX_LIBRARY": quoted(f"libamdhip64.so.{program.hip_major}"),
    }
