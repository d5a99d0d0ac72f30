"""What a target declares about itself, which can be read without importing it."""

import importlib
import importlib.metadata
import importlib.util
import runpy
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, Literal

from vramlab import gpu
from vramlab.errors import UsageError, unknown_word
from vramlab.outcomes import NotRun
from vramlab.targets.checkouts import Checkout
from vramlab.targets.functions import ModelTarget, takes_a_model
from vramlab.targets.local_modules import admit_current_folder
from vramlab.targets.protocols import Setup

Kind = Literal["allocator", "offloader", "model"]


@dataclass(frozen=True)
class TargetSpec:
    name: str
    kind: Kind | None  # None for a user's factory, until `find_kind` has seen what it makes
    factory: str  # module:attribute. In a folder's TARGETS, the module is relative to the folder
    packages: tuple[str, ...] = ()
    """What it needs installed. The first is the one under test."""
    offers: tuple[str, ...] = ()
    """Words for the suite's `offering` marker. Optional methods are found on the adapter itself."""
    torch_allocator: str = "backend:native"
    is_driver: bool = False
    """Nothing stands between it and the driver, which therefore answers for its failures."""
    arguments: tuple[str, ...] = ()  # passed to the factory before the Setup
    builtin: bool = False
    built_for: str | None = None  # the vendor, where each has a build of the package under test
    has_static_cuda_runtime: bool = False
    installing: str | None = None  # the advice, where the package's name is not enough
    checkout: Checkout | None = None
    declares: Mapping[str, Collection[str]] = field(default_factory=dict, hash=False)
    """For a shipped function that offloads a model, what a user's would have as attributes."""

    @property
    def subject(self) -> str | None:
        """The package or application under test."""
        if self.checkout:
            return self.checkout.name
        return self.packages[0] if self.packages else None

    @property
    def is_own(self) -> bool:
        return self.subject == "vramlab"

    @property
    def is_users_module(self) -> bool:
        """It was named as module:factory."""
        return self.name == self.factory

    @property
    def library(self) -> str | None:
        """The shared library that it was told to load."""
        return self.arguments[0] if self.arguments and not self.packages else None

    @property
    def environment(self) -> dict[str, str]:
        """The variable's name depends on torch's version and vendor, and a user's must not win."""
        names = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF")
        return dict.fromkeys(names, self.torch_allocator) if "torch" in self.packages else {}

    @property
    def uses_torch(self) -> bool:
        """A user's factory may import torch, so it gets PyTorch's virtual layer as well."""
        return "torch" in self.packages or self.kind is None or bool(self.arguments)

    def version(self) -> str | None:
        if self.checkout:
            return self.checkout.version()
        return self.subject and installed_version(self.subject)

    def missing(self) -> str | None:
        """Why the target is not installed, if it is not."""
        for package in self.packages:
            if installed_version(package) is None:
                advice = self.installing or f"pip install {package}"
                return f"{self.name} needs {package}: {advice}"
        return None

    def needs_hardware_for(self, vendor: str) -> bool:
        return "torch" in self.packages if vendor == "rocm" else self.has_static_cuda_runtime

    def cannot_run(self, vendor: str, *, virtual: bool = False) -> str | None:
        if self.needs_hardware_for(vendor) and virtual:
            if vendor == "cuda":
                return "needs a real card: its CUDA build links NVIDIA's runtime statically"
            return "needs torch's ROCm build and a real card; virtual GPUs run only its CUDA build"
        if "torch" in self.packages and (built_for := torch_vendor()) != vendor:
            return f"this build of torch is for {built_for or 'the CPU'}, not for {vendor}"
        if self.built_for not in (None, vendor):
            return f"{self.subject} is the build for {self.built_for}, not for {vendor}"
        return self.checkout.lack() if self.checkout else None

    def open(self, vendor: str) -> Any:
        """Make the target. The process must have the vendor's GPUs."""
        driver = gpu.load(vendor)
        setup = Setup(vendor=vendor, device_count=driver.device_count(), library_path=driver.path)
        with _no_exit():
            factory = self._load_factory()
            if not self._offloads_models(factory):
                return factory(*self.arguments, setup)
        # Before its module was imported, nothing said that a user's function needs torch.
        if lack := replace(self, packages=("torch",)).cannot_run(vendor):
            raise NotRun(lack)
        return ModelTarget(factory, self.arguments, self.declares)

    def find_kind(self, vendor: str) -> Kind:
        if self.kind is not None:
            return self.kind
        factory = self._load_factory()
        if self._offloads_models(factory):
            ModelTarget(factory)  # so that a slip in its declarations is reported once
            return "model"
        if isinstance(factory, type) and (kind := _kind_of(factory)):
            return kind
        target = self.open(vendor)
        if (kind := _kind_of(target)) is None:
            raise UsageError(f"{self.name} made something with neither allocate and free, nor load")
        if hasattr(target, "close"):
            target.close()
        return kind

    def _offloads_models(self, factory: Any) -> bool:
        return self.kind in ("model", None) and takes_a_model(partial(factory, *self.arguments))

    def _load_factory(self) -> Any:
        module_name, _, attribute = self.factory.partition(":")
        if self.checkout and self.checkout.root:
            folder = str(self.checkout.root / self.checkout.import_folder)
            sys.path[:] = dict.fromkeys([folder, *sys.path])
        if self.is_users_module:
            admit_current_folder(module_name)
        try:
            with _no_exit():
                module = importlib.import_module(module_name)
        except ModuleNotFoundError as error:
            if self.is_users_module and f"{module_name}.".startswith(f"{error.name}."):
                raise UsageError(f"target {self.name!r}: there is no module {error.name}") from None
            raise
        try:
            factory = reduce(getattr, attribute.split("."), module)
        except AttributeError:
            factory = None
        if not callable(factory):
            public = [name for name, value in vars(module).items() if callable(value)]
            problem = unknown_word("factory", attribute, public)
            raise UsageError(f"{module.__file__ or module_name}: {problem}")
        return factory


@contextmanager
def _no_exit() -> Iterator[None]:
    """A target that calls sys.exit() has failed like one that raises, and ends nothing else."""
    try:
        yield
    except SystemExit as error:
        failure = RuntimeError(f"it called sys.exit({error.code!r})")
        raise failure.with_traceback(error.__traceback__) from None


def factory_error(error: BaseException | None) -> BaseException | None:
    """What kept a target from being made, if that is what `error` is or was raised from."""
    while error is not None:
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_code is TargetSpec.open.__code__ for frame, _ in frames):
            return error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    return None


def is_in_factory(dump: str) -> bool:
    """The same, for faulthandler's dump of a process that died."""
    return any(f'"{__file__}"' in line and line.endswith(" in open") for line in dump.splitlines())


def torch_vendor() -> str | None:
    """Whose GPUs the installed torch was built for, found without the seconds of importing it."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    build = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    return "rocm" if build.get("hip") else "cuda" if build.get("cuda") else None


def _kind_of(target: object) -> Kind | None:
    if hasattr(target, "load"):
        return "offloader"
    return "allocator" if hasattr(target, "allocate") and hasattr(target, "free") else None


def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
