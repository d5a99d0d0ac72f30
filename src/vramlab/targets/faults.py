"""`fault:NAME`: the reference with one deliberate mistake.

A fault is a subclass of one of the reference's classes, in fixtures/faults/. From the moment that
its target is made until it is closed, the reference uses the subclass in place of the class.
Those in its folder `models` are subclasses of small sound offloaders that stand beside them.

To add one, put `@fault("test_that_catches_it")` on a subclass in the file for its kind, and run
tools/manual.py. The class's name gives the fault's, and its docstring the mistake. A number that
could as well be another is a class attribute in capitals, which `nox -s score` multiplies. If the
fault survives, strengthen the general test for its kind.
"""

import copy
import functools
import inspect
import re
import runpy
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from vramlab.axes import ATTRIBUTES, AXES
from vramlab.errors import UsageError, unknown_word
from vramlab.gpu import Driver
from vramlab.paths import shipped
from vramlab.reference.offload.pinned import pinned_pool
from vramlab.targets.adapters.reference import raw as reference
from vramlab.targets.functions import ModelTarget
from vramlab.targets.protocols import Setup
from vramlab.targets.spec import Kind, TargetSpec

PREFIX = "fault:"
MODELS = "models"
_USUAL_CELL = {ATTRIBUTES[name]: axis.usual for name, axis in AXES.items() if axis.values}


@dataclass(frozen=True)
class Fault:
    subclass: type
    caught_by: tuple[str, ...]
    """Tests that must fail on it. Others may too."""
    cell: dict[str, Any]
    report: str | None
    """OWNER/REPOSITORY#NUMBER, whose symptom or cause it imitates. Model-labelled."""
    exact: bool
    """Whether it takes the virtual driver's ledger, race findings or injection to catch it."""

    @property
    def name(self) -> str:
        return re.sub(r"(?<=.)(?=[A-Z])|(?<=[a-z])(?=\d)", "-", self.subclass.__name__).lower()

    @property
    def mistake(self) -> str:
        return " ".join((self.subclass.__doc__ or "").split())

    @property
    def group(self) -> str:
        return self.subclass.__module__

    @property
    def constants(self) -> dict[str, int]:
        """The numbers that could as well be others. The suite must not depend on them."""
        return {name: value for name, value in vars(self.subclass).items() if name.isupper()}

    @property
    def original(self) -> type:
        return self.subclass.__bases__[0]

    @property
    def kind(self) -> Kind:
        if hasattr(self.original, "offload"):
            return "model"
        is_adapter = self.original.__name__ == "ReferenceOffloader"
        return "offloader" if is_adapter or ".offload." in self.original.__module__ else "allocator"


def fault(
    *caught_by: str, report: str | None = None, exact: bool = False, **cell: Any
) -> Callable[[type], Fault]:
    """Declare a fault. `cell` is where it shows, as far as that differs from the usual cell."""
    return lambda subclass: Fault(subclass, caught_by, _USUAL_CELL | cell, report, exact)


def altered(driver: Driver, **methods: Callable[..., Any]) -> Driver:
    """A copy with other methods, for a fault's own use. The harness keeps the true driver."""
    changed = copy.copy(driver)
    vars(changed).update(methods)
    return changed


@functools.cache
def catalogue(folder: str = "") -> dict[str, Fault]:
    """The faults that need no torch or, in the folder `MODELS`, those that do."""
    files = sorted((shipped("fixtures") / "faults" / folder).glob("*.py"))
    defined = (runpy.run_path(str(file), run_name=file.stem).values() for file in files)
    return {each.name: each for values in defined for each in values if isinstance(each, Fault)}


def resolve(target: str) -> TargetSpec:
    name = target.removeprefix(PREFIX).casefold()
    every = catalogue() | catalogue(MODELS)
    if name not in every:
        raise UsageError(unknown_word("fault", name, every))
    kind = every[name].kind
    packages = ("vramlab", "torch") if kind == "model" else ("vramlab",)
    return TargetSpec(PREFIX + name, kind, f"{__name__}:open_faulty", packages, arguments=(name,))


def open_faulty(name: str, setup: Setup) -> Any:
    if name in catalogue(MODELS):
        return ModelTarget(as_function(catalogue(MODELS)[name].subclass))
    chosen = catalogue()[name]
    with ExitStack() as scope:
        _substitute(chosen, scope)
        target: Any = getattr(reference, chosen.kind)(setup)
        scope.callback(target.close)
        target.close = scope.pop_all().close
    return target


def as_function(design: type) -> Callable[..., Any]:
    """Each model gets an instance of its own."""
    return functools.wraps(design().offload)(lambda *args, **told: design().offload(*args, **told))


def _substitute(chosen: Fault, scope: ExitStack) -> None:
    name = chosen.original.__name__
    for module_name, module in list(sys.modules.items()):
        is_reference = module is reference or module_name.startswith("vramlab.reference")
        if is_reference and inspect.getattr_static(module, name, None) is chosen.original:
            setattr(module, name, chosen.subclass)
            scope.callback(setattr, module, name, chosen.original)
    # The process's pinned pool would carry a mistake past the target's end, or predate it.
    pinned_pool.cache_clear()
    scope.callback(pinned_pool.cache_clear)
