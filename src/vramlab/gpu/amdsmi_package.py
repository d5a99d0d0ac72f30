"""AMD's `amdsmi` package, which knows the structures of one ROCm release.

vramlab does not depend on it: beside another release it fails at import, and so does ROCm's torch.
"""

import contextlib
import importlib.util
import io
import sys
from pathlib import Path

# Under its own name torch would find it too, and then count GPUs in another way.
_PRIVATE_NAME = "_vramlab_amdsmi"


def shipped_with(library: Path) -> Path | None:
    """The copy of the library's own release. ROCm and its wheels both keep it here."""
    source = library.resolve().parent.parent / "share/amd_smi/amdsmi/__init__.py"
    return source if source.is_file() else None


def installed() -> Path | None:
    spec = importlib.util.find_spec("amdsmi")
    return Path(spec.origin) if spec and spec.origin else None


class AmdsmiPackage:
    def __init__(self, source: Path) -> None:
        spec = importlib.util.spec_from_file_location(_PRIVATE_NAME, source)
        assert spec is not None
        assert spec.loader is not None
        self._amdsmi = sys.modules[_PRIVATE_NAME] = importlib.util.module_from_spec(spec)
        # Without its library the package prints, and then raises KeyError.
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            try:
                spec.loader.exec_module(self._amdsmi)
                self._amdsmi.amdsmi_init()
            except (Exception, SystemExit) as error:
                raise OSError(f"{type(error).__name__}: {error}") from error

    def driver_version(self) -> str:
        card = self._amdsmi.amdsmi_get_processor_handles()[0]
        return str(self._amdsmi.amdsmi_get_gpu_driver_info(card)["driver_version"])

    def processes(self, pci_address: str) -> dict[int, int | None]:
        card = self._amdsmi.amdsmi_get_processor_handle_from_bdf(pci_address)
        running = self._amdsmi.amdsmi_get_gpu_process_list(card)
        return {process["pid"]: process["memory_usage"]["vram_mem"] for process in running}
