"""Applications that are not packages, and are called where the user has checked them out."""

import contextlib
import os
import re
import subprocess
import sys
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
        if not (path := self.root / self.landmark).is_file():
            return f"{self.variable} is no checkout of {self.repository}: there is no {path}"
        return None

    def make_importable(self) -> None:
        if self.root:
            sys.path[:] = dict.fromkeys([str(self.root / self.import_folder), *sys.path])

    def version(self) -> str | None:
        """Such as 0.28.0+700821e1, since an application is used between its releases too."""
        if not self.root or self.lack() or not (path := self.root / self.version_file).is_file():
            return None
        found = re.search(rb"""(?im)^_*version_* *= *["']([\w.-]+)["']""", path.read_bytes())
        return found and "+".join(filter(None, [found[1].decode(), _commit(self.root)]))


def _commit(root: Path) -> str | None:
    # Naming the folder keeps git from answering for a repository further up.
    command = ["git", f"--git-dir={root / '.git'}", "rev-parse", "--verify", "--short=8", "HEAD"]
    with contextlib.suppress(OSError):  # git is not installed
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return None
