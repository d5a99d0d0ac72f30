"""Where a target's code comes from: installed packages, and files that only its user has."""

import functools
import importlib.metadata
import importlib.util
import json
import os
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from urllib.parse import urlsplit

from vramlab.targets.local_modules import follow_imports, in_current_folder, source_file
from vramlab.targets.spec import TargetSpec, installed_version


@dataclass(frozen=True)
class Origins:
    packages: dict[str, str]
    """Their versions, by name."""
    files: dict[str, Path]
    """The Python files of no package, by their paths below a folder of `sys.path`."""


def origins_of(spec: TargetSpec) -> Origins:
    names, files = list(spec.packages), {}
    if spec.is_users_module:
        imports = follow_imports(spec.factory.partition(":")[0], _loose_module)
        top_level = {*imports.others, *(name for name in imports.local if "." not in name)}
        names += [package for name in sorted(top_level) for package in _providers(name)]
        for name, module in sorted(imports.local.items()):
            if path := source_file(module):
                parts = name.split(".")
                folders = parts if module.submodule_search_locations is not None else parts[:-1]
                files["/".join([*folders, path.name])] = path
    return Origins({name: version for name in names if (version := installed_version(name))}, files)


def _loose_module(name: str) -> ModuleSpec | None:
    if nearby := in_current_folder(name):
        return nearby
    return None if _providers(name) else importlib.util.find_spec(name)


@functools.cache
def _providers(module: str) -> list[str]:
    if module == "vramlab":
        return [module]
    found = importlib.util.find_spec(module)
    if found is None:
        return []
    if listed := _listed_providers().get(module):
        return sorted(set(listed))
    # An editable install need not list its modules.
    named_folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if not found.origin or PathFinder.find_spec(module, list(filter(None, named_folders))):
        return []
    return [
        name for name, root in _editable_roots() if root in Path(found.origin).resolve().parents
    ]


_listed_providers = functools.cache(importlib.metadata.packages_distributions)


@functools.cache
def _editable_roots() -> list[tuple[str, Path]]:
    from urllib.request import url2pathname  # slow to import

    roots = []
    for package in importlib.metadata.distributions():
        match json.loads(package.read_text("direct_url.json") or "{}"):
            case {"url": str(url), "dir_info": {"editable": True}}:
                roots.append((package.name, Path(url2pathname(urlsplit(url).path)).resolve()))
    return roots
