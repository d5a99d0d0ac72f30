"""For `nox -s cuda` and `nox -s rocm`: the user's own Python, and the packages that it lacks."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).parents[1].resolve()
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
TORCH = {"13": "torch==2.14.1", "12": "torch==2.9.1"}  # by CUDA version
TORCH_INDEX = {"cuda": None, "rocm": "https://download.pytorch.org/whl/rocm7.2"}
if sys.platform == "win32":  # PyPI's Windows wheel is for the CPU
    TORCH_INDEX["cuda"] = "https://download.pytorch.org/whl/cu130"
# What the shipped targets need besides torch. Most are bare names, so that any build will do.
TARGET_PACKAGES = {
    "accelerate": "accelerate",
    "comfy-aimdo": "comfy-aimdo",
    "diffusers": "diffusers",
    "torchao": "torchao",
    "trl": "trl",
}
CUDA_TARGET_PACKAGES = {
    "cuda-bindings": "cuda-bindings",
    "torch-memory-saver": "torch-memory-saver; sys_platform == 'linux'",
} | {
    each.partition(">")[0]: each
    for each in PROJECT["project"]["optional-dependencies"]["numba-cuda"]
}
ROCM_TARGET_PACKAGES = {"cupy-rocm-7-0": PROJECT["project"]["optional-dependencies"]["cupy"][0]}


def find_own_python() -> str:
    """The one with the user's torch. tox runs nox in an empty one, so the user's is on PATH."""
    if named := os.environ.get("VRAMLAB_PYTHON"):
        return os.path.abspath(shutil.which(named) or named)  # noqa: PTH100
    if inside := os.environ.get("TOX_ENV_DIR"):
        path = os.pathsep.join(each for each in os.get_exec_path() if not each.startswith(inside))
        has_torch = "import importlib.util as util; raise SystemExit(not util.find_spec('torch'))"
        for python in filter(None, (shutil.which(n, path=path) for n in ("python", "python3"))):
            if subprocess.call([python, "-c", has_torch], stderr=subprocess.DEVNULL) == 0:
                return python
    return sys.executable


OWN_PYTHON = find_own_python()


def ask(session: nox.Session, code: str, failure: str = "{}") -> str:
    """What a line of Python prints last. It may use the parts of vramlab that need no install."""
    code = f"import sys; sys.path.append({str(ROOT / 'src')!r}); {code}"
    command = [Path(session.bin, "python"), "-c", code]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        last_words = answer.stderr.strip().rpartition("\n")[2].partition(": ")[2]
        session.error(failure.format(last_words or f"Python ended with status {answer.returncode}"))
    return answer.stdout.strip().rpartition("\n")[2]


def provide_targets(session: nox.Session, vendor: str, *, can_run_torch: bool) -> None:
    """Install in the session what the chosen targets need and the machine lacks."""
    known = TARGET_PACKAGES | (CUDA_TARGET_PACKAGES if vendor == "cuda" else ROCM_TARGET_PACKAGES)
    needed = packages_of_named_targets(session)
    needed = {"torch", *known} if needed is None else needed
    if not can_run_torch:
        needed -= {"torch", "accelerate", "diffusers", "torchao", "trl"}
    requirements = [requirement for name, requirement in known.items() if name in needed]
    if "torch" in needed:
        provide_torch(session, vendor)
        requirements.append("numpy")
    if requirements:
        session.install(*requirements)
    if "torch" in needed:  # last, because what was installed may hide something that it needs
        code = "import torch; torch.zeros(1).numpy(); print(torch.__version__, torch.__file__)"
        session.log("torch " + ask(session, code, failure="torch does not work: {}"))


def packages_of_named_targets(session: nox.Session) -> set[str] | None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--target", action="append")
    if not (names := parser.parse_known_args(session.posargs)[0].target):
        return None
    code = (
        f"from vramlab.targets.registry import resolve; specs = map(resolve, {names!r}); "
        "print(*(name for spec in specs for name in spec.packages + ('torch',) * spec.uses_torch))"
    )
    return set(ask(session, code).split())


def provide_torch(session: nox.Session, vendor: str) -> None:
    question = "from vramlab.targets.spec import torch_vendor; print(torch_vendor())"
    if ask(session, question) == vendor:
        return
    index = os.environ.get("VRAMLAB_TORCH_INDEX", TORCH_INDEX[vendor])
    torch = [f"--index-url={index}", "torch"] if index else [TORCH["13"]]
    session.install("--ignore-installed", "--no-deps", *torch)  # the machine's may be another build
    session.install(*torch)
    if (found := ask(session, question)) != vendor:
        session.error(f"this torch is for {found}, not {vendor}; set VRAMLAB_TORCH_INDEX")
