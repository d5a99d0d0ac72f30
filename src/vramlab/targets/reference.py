"""Where the manual of 0.1.0 imports `host_range` from."""

from vramlab.targets.adapters.reference.raw import host_range as host_range
