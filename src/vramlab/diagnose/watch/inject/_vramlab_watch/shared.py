"""The standard-library modules of `vramlab.gpu`, loaded from their files without vramlab."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vramlab.gpu import loaded, smi_binding
else:
    # With a path, this module is a package, and the files of that folder are its modules.
    __path__ = [os.path.normpath(f"{__file__}/../../../../../gpu")]
    from .shared import loaded, smi_binding

__all__ = ["loaded", "smi_binding"]
