"""What the processes of one command say of themselves. native/check/ is the other end."""

import json
import shlex
import socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vramlab.errors import CannotRunError
from vramlab.virtual import launch, pytorch
from vramlab.virtual.control import Finding

_LIBRARY = "libvramlab_check.so"
_COMMAND_WIDTH = 70
_LONGEST_GAP_BYTES = 4096


@dataclass(frozen=True)
class ProcessReport:
    pid: int
    command: str
    has_worked: bool
    """False if it only made a context, or had its calls refused without one."""
    findings: list[Finding]
    notes: list[Finding]
    ledger: dict[str, Any] | None
    """None if the process did not reach its exit."""
    allocations: list[dict[str, Any]]


@dataclass(frozen=True)
class Verdict:
    processes: list[ProcessReport]
    gaps: list[str]
    """Why the check is incomplete, a sentence for each reason."""

    @property
    def exit_status(self) -> int:
        if any(process.findings for process in self.processes):
            return 1
        return CannotRunError.exit_status if self.gaps else 0


@dataclass(frozen=True)
class Inbox:
    folder: Path
    gap_socket: socket.socket

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Have every process under `env`, a virtual machine's, report here."""
        library = launch.core_library().with_name(_LIBRARY)
        child = pytorch.with_injection(env)
        child["LD_PRELOAD"] += f":{launch.preload_entry(library)}"
        child["LD_LIBRARY_PATH"] += f":{library.parent}"
        return child | {"VRAMLAB_CHECK": str(self.folder)}

    def verdict(self, still_running: Mapping[int, list[str]]) -> Verdict:
        """`still_running` has the command line of each process that may yet use a GPU."""
        gaps = self._gaps_sent()
        try:
            processes = sorted(map(_read_report, self.folder.iterdir()), key=lambda each: each.pid)
        except OSError as error:
            processes = []
            gaps.append(f"the reports cannot be read: {error}")
        for pid, words in still_running.items():
            gaps.append(_gap(pid, _shorten(words), "was still running after the command had ended"))
        gaps += [
            _gap(process.pid, process.command, "was killed or replaced itself before it reported")
            for process in processes
            if process.has_worked and process.ledger is None and process.pid not in still_running
        ]
        if not any(process.has_worked for process in processes):
            gaps.append("no process was seen to use a GPU, so nothing was checked")
        return Verdict(processes, gaps)

    def _gaps_sent(self) -> list[str]:
        gaps = []
        with suppress(BlockingIOError):
            while message := self.gap_socket.recv(_LONGEST_GAP_BYTES):
                pid, _, rest = message.decode(errors="replace").partition("\n")
                program, _, reason = rest.partition("\n")
                gaps.append(_gap(pid, program, reason))
        return list(dict.fromkeys(gaps))


@contextmanager
def inbox() -> Iterator[Inbox]:
    with (
        tempfile.TemporaryDirectory(prefix="vramlab-check-", ignore_cleanup_errors=True) as name,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as gap_socket,
    ):
        folder = Path(name).absolute()
        gap_socket.bind(f"\0{folder.name}")
        gap_socket.setblocking(False)
        yield Inbox(folder, gap_socket)


def _gap(pid: int | str, command: str, reason: str) -> str:
    return f"process {pid} ({command}) {reason}"


def _shorten(words: list[str]) -> str:
    command = " ".join(shlex.join([Path(words[0]).name, *words[1:]]).split())
    return command if len(command) <= _COMMAND_WIDTH else command[: _COMMAND_WIDTH - 3] + "..."


def _read_report(folder: Path) -> ProcessReport:
    return ProcessReport(
        pid=int(folder.name.partition("-")[0]),
        command=_shorten(_read_text(folder / "command").removesuffix("\0").split("\0")),
        has_worked=(folder / "worked").exists(),
        findings=_read_findings(folder),
        notes=[Finding(**note) for note in _read_json(folder / "notes") or []],
        ledger=_read_json(folder / "ledger"),
        allocations=_read_json(folder / "allocations") or [],
    )


def _read_findings(folder: Path) -> list[Finding]:
    if (at_exit := _read_json(folder / "findings")) is not None:
        return [Finding(**finding) for finding in at_exit]
    fields = _read_text(folder / "findings-so-far").split("\0")
    return [Finding(kind, text) for kind, text in zip(fields[::2], fields[1::2], strict=False)]


def _read_text(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.exists() else ""


def _read_json(path: Path) -> Any:
    try:
        return json.loads(_read_text(path))
    except ValueError:  # the process was killed before or while writing it
        return None
