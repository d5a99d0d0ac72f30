"""Applications that are not packages, and are called where the user has checked them out."""

import os
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Checkout:
    name: str
    repository: str  # on GitHub
    version_file: str
    landmark: str
    """A file that the adapter needs, by which a wrong folder is told."""
    import_folder: str = ""

    @property
    def variable(self) -> str:
        return "VRAMLAB_" + self.name.upper().replace("-", "_")

    @property
    def root(self) -> Path | None:
        named = os.environ.get(self.variable)
        return Path(named).expanduser().absolute() if named else None

    def lack(self) -> str | None:
        if self.root is None:
            return f"needs a checkout of {self.repository}: set {self.variable} to its folder"
        if not (self.root / self.landmark).is_file():
            return f"{self.variable} is no checkout of {self.repository}: it lacks {self.landmark}"
        return None

    def version(self) -> str | None:
        if self.root is None or not (path := self.root / self.version_file).is_file():
            return None
        found = re.search(rb"""(?im)^_*version_* *= *["']([\w.+-]+)["']""", path.read_bytes())
        return found and found[1].decode()
