"""ostris's ai-toolkit, from a checkout. The package of that name on PyPI is something else."""

from vramlab.targets.checkouts import Checkout
from vramlab.targets.spec import TargetSpec

CHECKOUT = Checkout(
    "ai-toolkit", "ostris/ai-toolkit", "version.py", "toolkit/memory_management/manager.py"
)

TARGETS = [
    TargetSpec(
        "ai-toolkit",
        "model",
        ".layers:offload",
        ("torch",),
        checkout=CHECKOUT,
        declares={"accepts": ["bfloat16"]},
    )
]
