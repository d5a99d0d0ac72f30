"""repro.py: the steps, below just the code that they use."""

import itertools
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from vramlab.gpu import DRIVERS
from vramlab.gpu.errors import ERROR_CLASSES, DriverError
from vramlab.gpu.smi_binding import AmdSmi, Nvml
from vramlab.harness import LABS
from vramlab.harness.allocators import GIVEN_TWICE_RULE
from vramlab.repro import record
from vramlab.repro.evidence import ADAPTER_FOLDER, Proof
from vramlab.repro.record import Step, error_type
from vramlab.repro.write import runtime
from vramlab.repro.write.extraction import LINE_WIDTH, Extraction, ScriptParts
from vramlab.repro.write.sources import Import, Lineage, lineage, read_module
from vramlab.repro.write.statements import TARGET_SET_UP, Statements
from vramlab.repro.write.values import quoted
from vramlab.steps.declaration import DECLARATIONS
from vramlab.steps.witness import Gates, Witness
from vramlab.targets.adapters.driver.allocators import PlainDriver
from vramlab.targets.spec import TargetSpec
from vramlab.virtual.control import Control

LIBRARY_VARIABLE = "ALLOCATOR_LIBRARY"

_HOOK = "sys.excepthook = lambda *error: (sys.__excepthook__(*error), sys.exit(2))  # cannot run"
_WSL_GUARD = ["if not host.may_overfill():", "    raise cannot_run(host.OVERFILL_REFUSAL)"]
_NO_CONTROL = ["if CONTROL:", '    raise cannot_run("no variant of these steps was found to pass")']
_DRIVER_AS_CONTROL = [
    "if CONTROL:",
    "    lab.target.allocate, lab.target.free = lab.plain.allocate, lab.plain.free",
]
_STAND_INS = {
    **dict.fromkeys(("NotRun", "Unsupported", "CannotRunError", "UsageError"), "cannot_run"),
    "Violation": "AssertionError",
    "InvalidValue": "RuntimeError",
    "StepResult": "",
    "switch_of_device": "contextmanager",
}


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
    spec: TargetSpec
    control: str | None = None
    """What the control does, in words."""
    control_target: str | None = None
    hip_major: int = 7
    error_types: tuple[str, ...] = ()
    """If the rule is broken by an exception: the names that its type may have in a script."""

    @property
    def steps_class(self) -> type:
        """The lab, without what the harness adds to it."""
        return LABS[self.kind].__bases__[-1]

    def heading(self) -> list[str]:
        control = f" --control passes: {self.control}." if self.control else ""
        statuses = (
            f"Exits 1 while the bug is there, 0 once it is fixed, 2 if it cannot run.{control}"
        )
        width = LINE_WIDTH - 4
        return [*textwrap.wrap(self.title, width), "", *textwrap.wrap(statuses, width)]


def error_types(rule: str, expected: str, observed: str) -> tuple[str, ...]:
    """What a script raises where the suite saw this, since it has none of vramlab's exceptions."""
    name = error_type(observed)
    classes: list[type[DriverError]] = [DriverError, *ERROR_CLASSES.values()]
    driver_errors = {each.__name__: each for each in classes}
    if name in driver_errors:
        return name, "MemoryError" if issubclass(
            driver_errors[name], MemoryError
        ) else "RuntimeError"
    if expected == "no error":
        return (name,)
    if rule.endswith(" succeeds"):  # a call to the driver
        return "RuntimeError", "MemoryError"
    return (_STAND_INS["Violation"], *filter(None, [name]))


def write_script(program: Program) -> Proof:
    """Raises InexpressibleError if a step has no form outside vramlab."""
    parts, steps = _parts(program), _made_explicit(program)
    is_plain = parts.classes["plain"][0] in parts.classes["target"]
    lines = Statements(steps, program.steps_class, is_plain=is_plain).lines(
        program.rule, program.error_types
    )
    if record.may_fill_a_card(steps):
        lines = _WSL_GUARD + lines
    if not program.control:
        lines = _NO_CONTROL + lines
    elif program.control_target and not program.spec.is_own:
        place = lines.index(TARGET_SET_UP) + 1
        lines[place:place] = _DRIVER_AS_CONTROL
    settings = [
        f"os.environ[{quoted(k)}] = {quoted(v)}" for k, v in program.spec.environment.items()
    ]
    if checkout := program.spec.checkout:
        root = f"os.path.expanduser(os.environ[{quoted(checkout.variable)}])"
        settings.append(
            f"sys.path.insert(0, os.path.join({root}, {quoted(checkout.import_folder)}))"
        )

    code = Extraction(parts)
    preamble, body = code.write("\n".join([_HOOK, *settings])), code.write("\n".join(lines))
    code.start("calls")
    making = code.write("\n".join(_making_of_target(program, code)))
    if program.kind != "driver":
        code.start("target")  # which is the point of `start`, even if no step then uses it

    standard = {each for each in code.imports if _is_standard(each)}
    blocks = [text for text in code.definitions if text.startswith(("def ", "class ", "@"))]
    values = [text for text in code.definitions if text not in blocks]
    set_up = [line for role in parts.classes if role != "target" for line in code.set_up(role)]
    paragraphs = [
        [_docstring(program.heading()), *_import_lines(standard)],
        [preamble, *_import_lines(code.imports - standard)],
        [text for text in values if text[0].isupper()],
        *([text] for text in blocks),
        [*(text for text in values if not text[0].isupper()), *set_up],
        _with_set_up(body.splitlines(), [*making.splitlines(), *code.set_up("target")]),
    ]
    source = "\n\n".join("\n".join(paragraph) for paragraph in paragraphs if paragraph) + "\n"
    return Proof(source, needs_virtual=bool(code.set_up("control")))


def _parts(program: Program) -> ScriptParts:
    spec, vendor = program.spec, program.vendor
    classes = {  # in the order in which they are set up
        "setup": [],
        "calls": _lineage(runtime.BareCalls if program.kind == "driver" else runtime.PlainCalls),
        "driver": _lineage(DRIVERS[vendor]),
        "control": _lineage(Control),
        "smi_binding": _lineage(Nvml if vendor == "cuda" else AmdSmi),
        "witness": _lineage(Witness),
        "gates": _lineage(Gates),
        "lab": _lineage(program.steps_class),
        "plain": _lineage(PlainDriver),
        "target": lineage(spec.factory) if _is_copied(spec) else _lineage(runtime.ForeignTarget),
    }
    given = {
        "setup.vendor": quoted(vendor),
        "setup.device_count": str(program.devices),
        "setup.library_path": _library(program),
        "driver.path": _library(program),
        "target.made": "target",
        "lab.used_devices": str(record.devices_used(program.steps)),
    }
    arguments = list(map(quoted, spec.arguments))
    if spec.library:
        arguments[0] = f"os.getenv({quoted(LIBRARY_VARIABLE)}, {arguments[0]})"
    methods = {declared.method for declared in DECLARATIONS.values()}
    functions = [f"lab.{name}" for name in dir(program.steps_class) if name in methods]
    functions += ["target.allocate", "target.free"]
    module = read_module(runtime.__name__)
    return ScriptParts(module, vendor, classes, given, {"target": arguments}, _STAND_INS, functions)


def _lineage(class_: type) -> Lineage:
    return lineage(f"{class_.__module__}:{class_.__name__}")


def _is_copied(spec: TargetSpec) -> bool:
    return spec.factory.startswith("vramlab.") and not spec.is_own and bool(lineage(spec.factory))


def _library(program: Program) -> str:
    if program.vendor == "cuda":
        return '"nvcuda.dll" if os.name == "nt" else "libcuda.so.1"'
    major = program.hip_major
    usual = f'"amdhip64_{major}.dll" if os.name == "nt" else "libamdhip64.so.{major}"'
    return f'os.getenv("HIP_LIBRARY", {usual})'


def _making_of_target(program: Program, code: Extraction) -> list[str]:
    spec = program.spec
    if program.kind == "driver" or _is_copied(spec):
        return []
    if program.kind == "model" and spec.builtin and not spec.is_own:
        function = ", ".join([code.copy(spec.factory), *map(quoted, spec.arguments)])
        return [f"target = SimpleNamespace(offload=partial({function}))"]
    if spec.factory.startswith("vramlab."):
        name = quoted(spec.name)
        if program.control_target and spec.is_own:
            name = f"{quoted(program.control_target)} if CONTROL else {name}"
        opening = f"target = resolve({name}).open(setup.vendor)"
        return ["from vramlab.targets.registry import resolve", opening]
    packed = quoted(ADAPTER_FOLDER)
    facts = "vendor=setup.vendor, device_count=setup.device_count, library_path=lab.calls.gpu._name"
    found = f"pkgutil.resolve_name({quoted(spec.factory)})"
    making = [f"told = SimpleNamespace({facts})", f"target = {found}(told)"]
    return [
        "sys.dont_write_bytecode = True",  # or running a pack would alter it
        f"sys.path += [os.getcwd(), os.path.join(os.path.dirname(sys.argv[0]), {packed})]",
        *([f"target = SimpleNamespace(offload={found})"] if program.kind == "model" else making),
    ]


def _made_explicit(program: Program) -> list[Step]:
    """The harness notices in passing that an address was given twice. A script has to look."""
    if program.rule != GIVEN_TWICE_RULE:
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


def _is_standard(imported: Import) -> bool:
    return re.split("[. ]", imported.module)[0] in sys.stdlib_module_names


def _import_lines(imports: Collection[Import]) -> list[str]:
    members = defaultdict(list)
    for module, member in imports:
        if member:
            members[module].append(member)
    whole = sorted(f"import {module}" for module, member in imports if not member)
    return whole + [f"from {m} import {', '.join(sorted(members[m]))}" for m in sorted(members)]
