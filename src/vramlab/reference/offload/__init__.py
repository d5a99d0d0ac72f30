"""The reference offloader, on raw buffers and free of torch. Start reading at model.py."""

from vramlab.reference.offload.model import Model, ModelStats
from vramlab.reference.offload.offloader import Offloader
from vramlab.reference.offload.pinned import pinned_pool
from vramlab.reference.offload.residency import BudgetError
from vramlab.reference.offload.weights import Group, HostRange

__all__ = ["BudgetError", "Group", "HostRange", "Model", "ModelStats", "Offloader", "pinned_pool"]
