"""Windows' own memory as seen from WSL, whose Linux side knows only the virtual machine's."""

import shutil
import subprocess
import threading
from contextlib import suppress

_FIELDS = ("windows_total_bytes", "windows_available_bytes", "windows_commit_available_bytes")
# Starting PowerShell is costly, so one serves for two minutes. If we are killed, it then ends.
_SCRIPT = (
    "1..120 | ForEach-Object { $os = Get-CimInstance Win32_OperatingSystem; "
    "[Console]::WriteLine(($os.TotalVisibleMemorySize, $os.FreePhysicalMemory, "
    "$os.FreeVirtualMemory) -join ' '); Start-Sleep 1 }"
)
_USUAL_PLACE = "/mnt/c/Windows/System32/WindowsPowerShell/v1.0/powershell.exe"


class WindowsSide:
    def __init__(self) -> None:
        self.latest: dict[str, int] = {}
        self.failed = False
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._starting = threading.Lock()
        threading.Thread(target=self._follow, daemon=True).start()

    def close(self) -> None:
        with self._starting:
            self._closed = True
            if self._process:
                self._process.kill()

    def _follow(self) -> None:
        program = shutil.which("powershell.exe") or _USUAL_PLACE
        with suppress(OSError):
            while self._read_one_run(program) > 1:
                pass
        if not self._closed:
            self.latest, self.failed = {}, True

    def _read_one_run(self, program: str) -> int:
        with self._starting:
            if self._closed:
                return 0
            self._process = process = subprocess.Popen(
                [program, "-NoProfile", "-NonInteractive", "-Command", _SCRIPT],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        readings = 0
        with process:
            for line in process.stdout or ():
                words = line.split()
                if len(words) == len(_FIELDS) and all(word.isdigit() for word in words):
                    self.latest = {
                        n: int(kib) * 1024 for n, kib in zip(_FIELDS, words, strict=True)
                    }
                    readings += 1
        return readings
