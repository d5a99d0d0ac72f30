"""Telling a package that is not installed from a fault of the target that wanted it."""

import importlib.metadata
import importlib.util
import re
import sys
import traceback
from pathlib import Path

_ABSENT_LIBRARY = re.compile(r"cannot open shared object file|DLL load failed")
_ASKS_FOR_INSTALLING = re.compile(r"install|requires? ", re.IGNORECASE)
# As ctypes words it. Other reasons, such as too many open files, may be the target's doing.
_LIBRARY_NOT_FOUND = re.compile(r"shared object file: No such file|^Could not find module ")
_LOADERS = re.compile(r"importlib|[/\\]ctypes[/\\]")
_MOST_CAUSES = 20  # a chain may be a circle


def missing_dependency(error: BaseException | None) -> str | None:
    """What has to be installed, if that is all that `error` comes down to."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            break
        if lack := _lack(error):
            return lack + _place(error)
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        error = members[0] if len(members) == 1 else error.__cause__ or _reworded(error)
    return None


def _lack(error: BaseException) -> str | None:
    if isinstance(error, importlib.metadata.PackageNotFoundError):
        return f"needs {error.name}, which is not installed"
    if isinstance(error, RuntimeError) and str(error) == "Numpy is not available":  # from torch
        return "needs a numpy that torch can use"
    if isinstance(error, OSError) and _LIBRARY_NOT_FOUND.search(str(error)):
        return f"needs a library that is not installed: {error}"
    if not isinstance(error, ImportError):
        return None
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        # A missing part of a package that is here is a mistake in the code that names it.
        is_here = sys.modules.get(package) or importlib.util.find_spec(package)
        return None if is_here else f"needs {package}, which is not installed"
    text = " ".join(str(error).split())
    # Libraries raise an ImportError of their own making for an optional dependency.
    if _ABSENT_LIBRARY.search(text) or (not error.name and _ASKS_FOR_INSTALLING.search(text)):
        return f"needs something that is not installed: {text}"
    return None


def _place(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    last = next((frame for frame in frames[::-1] if not _LOADERS.search(frame.filename)), None)
    return f" ({Path(last.filename).name}:{last.lineno}, in {last.name})" if last else ""


def _reworded(error: BaseException) -> BaseException | None:
    """The error in whose very handler this one was raised. A fallback that failed is not that."""
    handled = error.__context__
    if handled is None or handled.__traceback__ is None or error.__traceback__ is None:
        return None
    *_, (raiser, _) = traceback.walk_tb(error.__traceback__)
    return handled if raiser is handled.__traceback__.tb_frame else None
