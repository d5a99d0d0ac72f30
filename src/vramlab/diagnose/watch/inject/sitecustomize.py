"""Python imports this at start-up in every process under `vramlab watch`.

The interpreter is the application's, from 3.8 on, so this folder uses the standard library alone.
"""

import sys

if sys.version_info >= (3, 8):  # noqa: UP036 (any interpreter may be started)
    import _vramlab_watch  # type: ignore[import-not-found]

    _vramlab_watch.start()
    _vramlab_watch.run_shadowed_sitecustomize()
