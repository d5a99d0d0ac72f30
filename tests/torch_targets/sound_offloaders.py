"""The designs that the faults at PyTorch's level are made from, as a user's functions."""

from vramlab.targets.faults import MODELS, as_function, catalogue

_DESIGNS = {fault.original.__name__: fault.original for fault in catalogue(MODELS).values()}
weights = as_function(_DESIGNS["Uploader"])
activations = as_function(_DESIGNS["Saver"])
optimizer = as_function(_DESIGNS["HostOptimizer"])
