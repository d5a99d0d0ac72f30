"""repro.c: one file for a vendor's engineer, and building it to see that it fails."""

import contextlib
import importlib.metadata
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from vramlab.harness.lab import FINDING_RULES
from vramlab.repro.record import CRASH_RULE, HANG_RULE
from vramlab.repro.write.c_statements import CStatements, indented
from vramlab.repro.write.script import Program
from vramlab.repro.write.values import InexpressibleError

_PARTS = Path(__file__).with_name("c")
_HEADERS = {"cuda": "cuda.h", "rocm": "hip/hip_runtime_api.h"}
_COMPILERS = {"cuda": ("nvcc", "-lcuda"), "rocm": ("hipcc", "")}
_HEADER_WHEELS = {"cuda": ("nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12"), "rocm": ("triton",)}
_INSTALLS = {"cuda": "/usr/local/cuda", "rocm": "/opt/rocm"}
_INSTALL_VARIABLES = {"cuda": ("CUDA_HOME", "CUDA_PATH"), "rocm": ("ROCM_PATH", "HIP_PATH")}
_AMD_PLATFORM = "#ifndef __HIP_PLATFORM_AMD__\n#define __HIP_PLATFORM_AMD__\n#endif"
_CONTROL = 'control = argc > 1 && strcmp(argv[1], "--control") == 0;'
_UNITS = {"KiB": 10, "MiB": 20, "GiB": 30}


def write_c(program: Program) -> str:
    """Raises InexpressibleError if a step has no form in C."""
    if program.kind != "driver":
        raise InexpressibleError("its test is not one of the driver's, whose steps are bare calls")
    if program.rule in (HANG_RULE, *FINDING_RULES):
        raise InexpressibleError("the failure shows only from outside the process")
    statements = CStatements(program.steps, program.vendor, program.rule)
    body = [f"CHECK({'cuInit' if program.vendor == 'cuda' else 'hipInit'}(0));", *statements.main()]
    if program.rule == CRASH_RULE:
        body.insert(1, "expect_survival();")
    if program.control:
        statements.declarations.insert(0, "static int control;")
        main = ["int main(int argc, char** argv) {", *indented([_CONTROL, *body])]
    else:
        main = ["int main(void) {", *indented(body)]
    own = [
        "\n".join(statements.declarations),
        *statements.thread_functions,
        "\n".join([*main, "  return 0;", "}"]),
    ]
    code = "\n\n".join(filter(None, [*_helpers(program.vendor, "\n".join(own)), *own]))
    units = [f"#define {unit} (1LL << {bits})" for unit, bits in _UNITS.items() if unit in code]
    includes = [f"#include <{name}.h>" for name in ("stdint", "stdio", "stdlib", "string")]
    head = [_AMD_PLATFORM] if program.vendor == "rocm" else []
    head.append(f"#include <{_HEADERS[program.vendor]}>")
    paragraphs = [_comment(program), "\n".join(head + includes), "\n".join(units), code]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def build_command(
    vendor: str, source: Path, program: Path, library: str | None
) -> list[str] | None:
    """With the system's compiler where the headers can be found, or else with the vendor's."""
    headers = next((f for f in _include_folders(vendor) if (f / _HEADERS[vendor]).is_file()), None)
    if headers and library and sys.platform == "linux" and shutil.which("cc"):
        linking = [library, f"-Wl,-rpath,{Path(library).parent}", "-pthread"]
        return ["cc", "-isystem", str(headers), str(source), *linking, "-o", str(program)]
    compiler, flag = _COMPILERS[vendor]
    if found := shutil.which(compiler):
        return [found, str(source), "-o", str(program), *filter(None, [flag])]
    return None


def _include_folders(vendor: str) -> Iterator[Path]:
    if vendor == "rocm" and (chosen := os.environ.get("VRAMLAB_HIP_INCLUDE")):
        yield Path(chosen)
    roots = [*map(os.environ.get, _INSTALL_VARIABLES[vendor]), _INSTALLS[vendor]]
    yield from (Path(root, "include") for root in roots if root)
    header = Path(_HEADERS[vendor])
    for wheel in _HEADER_WHEELS[vendor]:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found = (
                file for file in importlib.metadata.files(wheel) or () if file.match(str(header))
            )
            yield from (Path(file.locate()).parents[len(header.parts) - 1] for file in found)


def _comment(program: Program) -> str:
    compiler, flag = _COMPILERS[program.vendor]
    builds = [
        f"Linux:    {compiler} repro.c -o repro {flag}".rstrip() + " && ./repro",
        f"Windows:  {compiler} repro.c -o repro.exe {flag}".rstrip() + " && repro.exe",
    ]
    lines = (line.encode("ascii", errors="backslashreplace").decode() for line in program.heading())
    inert = [re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line) for line in lines]
    return "/* " + "\n * ".join([*inert, "", *builds]).replace(" * \n", " *\n") + "\n */"


def _helpers(vendor: str, code: str) -> list[str]:
    """A paragraph may use those before it, so they are chosen from the last to the first."""
    files = (_PARTS / f"{name}.c" for name in ("common", vendor, "witness"))
    paragraphs = [p for file in files for p in file.read_text("utf-8").strip().split("\n\n")[1:]]
    chosen: list[str] = []
    for paragraph in reversed(paragraphs):
        defined = re.findall(r"^(?:static .*?|#define )(\w+)\(", paragraph, re.MULTILINE)
        if re.search(rf"\b(?:{'|'.join(defined)})\(", "\n".join([code, *chosen])):
            chosen.insert(0, paragraph)
    return chosen
