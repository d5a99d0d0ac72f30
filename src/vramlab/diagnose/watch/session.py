"""Running a command while it is recorded."""

import importlib.metadata
import itertools
import os
import platform
import re
import secrets
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from vramlab import children
from vramlab.diagnose.watch import files
from vramlab.diagnose.watch.inject._vramlab_watch import FILE_VARIABLE, RUN_VARIABLE, facts
from vramlab.diagnose.watch.inject._vramlab_watch.journal import Journal
from vramlab.diagnose.watch.outside import Outside
from vramlab.errors import UsageError, refusing
from vramlab.gpu import host

INTERVAL_S = 0.5
_INJECTED_FOLDER = Path(__file__).absolute().with_name("inject")
_SECRET_OPTION = re.compile(r"-.*(key|token|secret|pass|auth|pin$)", re.IGNORECASE)


def watch(words: Sequence[str], path: Path) -> int:
    """Record the command into `path`. Its status is returned as a shell gives it."""
    # Checked first, so that a typing mistake does not cost the previous recording.
    program = shutil.which(words[0])
    if program is None:
        raise UsageError(f"cannot run {words[0]!r}: it was not found, or is not executable")
    path, run_id = path.absolute(), secrets.token_hex(8)
    journal = Journal(str(path), run_id)
    python_path = filter(None, (str(_INJECTED_FOLDER), os.environ.get("PYTHONPATH")))
    environment = os.environ | {
        FILE_VARIABLE: str(path),
        RUN_VARIABLE: run_id,
        "PYTHONPATH": os.pathsep.join(python_path),
    }
    with refusing():
        host_platform = host.platform()
    with closing(Outside(journal, host_platform)) as outside:
        files.create(path, run_id, _header(words, outside))
        outside.sample(None)
        with children.running(words, environment, program=program) as process:
            while process.returncode is None:
                outside.sample(process.pid)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(INTERVAL_S)
            # Inside the block, where a late signal cannot end us first.
            code = process.returncode
            status = children.shell_status(code)
            journal.write("end", {"status": status, "signal": -code if code < 0 else None})
    return status


def outline(words: Sequence[str]) -> list[str]:
    """A command line's program, scripts, options and numbers. Other values may be secrets."""
    if "--" in words[:-1] and "vramlab exec" in " ".join(map(facts.file_name, words[:4])):
        return outline(words[words.index("--") + 1 :])
    kept = [facts.file_name(words[0])]
    for previous, word in itertools.pairwise(words):
        option = re.match(r"(--[\w-]*|-[A-Za-z])(=?)(.*)", word, re.DOTALL)
        if _SECRET_OPTION.match(previous) and "=" not in previous and not word.startswith("--"):
            kept.append("*")
        elif option:
            name, equals, value = option.groups()
            plain = not value or (_is_number(value) and not _SECRET_OPTION.match(name))
            kept.append(name + equals + (value if plain else "*"))
        elif re.fullmatch(r"[^\s=]{1,400}\.(py|sh|bat)", word):
            kept.append(facts.file_name(word))
        else:
            is_module = previous == "-m" and re.fullmatch(r"[\w.]+", word)
            kept.append(word if is_module or _is_number(word) else "*")
    return kept


def _is_number(word: str) -> bool:
    return bool(re.fullmatch(r"\d{1,7}(\.\d{1,7})?([KMGT]i?B)?", word))


def _header(words: Sequence[str], outside: Outside) -> dict[str, object]:
    return {
        "time": round(time.time(), 3),
        "recorder": importlib.metadata.version("vramlab"),
        "command": outline(words),
        "platform": host.platform(),
        "system": f"{platform.system()} {platform.release()}",
        "virtual": outside.virtual,
        "driver": outside.driver_version(),
        "environment": facts.environment(),
    }
