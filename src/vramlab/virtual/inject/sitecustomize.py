"""Python imports this at start-up in every process under `vramlab exec`.

The interpreter may be another one than vramlab's, from 3.9 on, so nothing in this folder imports
vramlab or any package but torch.
"""

import os
import sys


def _run_shadowed_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    # Ours is recognised by its neighbour, since nested installations may each have added one.
    theirs = [entry for entry in sys.path if not os.access(f"{entry}/_vramlab_inject", os.F_OK)]
    spec = PathFinder.find_spec(__name__, theirs)
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        module = sys.modules[__name__] = module_from_spec(spec)
        spec.loader.exec_module(module)


if sys.version_info >= (3, 9):  # noqa: UP036 (any interpreter may be started)
    import _vramlab_inject  # type: ignore[import-not-found]

    _vramlab_inject.start()
    _run_shadowed_sitecustomize()
