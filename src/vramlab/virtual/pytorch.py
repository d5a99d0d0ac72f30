"""What PyTorch's CUDA build needs on top of the virtual driver and its runtime: CPU kernels."""

import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from vramlab.errors import CannotRunError
from vramlab.virtual import launch

if TYPE_CHECKING:
    from vramlab.virtual.machines import Machine

_INJECTED_FOLDER = Path(__file__).absolute().with_name("inject")
_INJECTED_PACKAGE = "_vramlab_inject"


def environment(env: Mapping[str, str]) -> dict[str, str]:
    """Add PyTorch's needs to a result of `launch.environment`. On ROCm there are none."""
    return with_injection(env) if _is_on_cuda(env) else dict(env)


def activate() -> None:
    """The same for this process and its children: after `launch.activate`, before torch loads."""
    if launch.active() is None:
        raise CannotRunError("this process is not on virtual GPUs")
    if not _is_on_cuda(os.environ):
        return
    if _INJECTED_PACKAGE not in sys.modules:
        if getattr(getattr(sys.modules.get("torch"), "version", None), "cuda", None):
            raise CannotRunError("torch was imported before the virtual GPUs were started")
        _start_injected_package()
    os.environ.update(environment(os.environ))


def start_gpus(machine: "Machine", devices: int, platform: str, *, with_torch: bool) -> None:
    """Put this process on `machine`, before anything loads a GPU library or torch."""
    launch.activate(machine, devices=devices, platform=platform)
    if with_torch:
        activate()


def with_injection(env: Mapping[str, str]) -> dict[str, str]:
    """`env`, with our sitecustomize ahead of any other."""
    entries = env["PYTHONPATH"].split(":") if env.get("PYTHONPATH") else []
    folder = str(_INJECTED_FOLDER)
    return {**env, "PYTHONPATH": ":".join([folder, *(each for each in entries if each != folder)])}


def _is_on_cuda(env: Mapping[str, str]) -> bool:
    return "vendor=cuda" in env.get(launch.CONFIG_VARIABLE, "").split(";")


def _start_injected_package() -> None:
    # Loaded by path: on sys.path, its folder would also offer our sitecustomize.
    source = _INJECTED_FOLDER / _INJECTED_PACKAGE / "__init__.py"
    spec = importlib.util.spec_from_file_location(_INJECTED_PACKAGE, source)
    assert spec is not None
    assert spec.loader is not None
    package = sys.modules[_INJECTED_PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    package.start()
