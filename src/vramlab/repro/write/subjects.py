"""What a script has to say in order to use each kind of target without vramlab."""

from dataclasses import dataclass, field

from vramlab.targets.spec import TargetSpec

# By the adapter's factory: the files in parts/targets/ that stand for it.
_STANDALONE = {
    "driver:PlainDriver": ("driver",),
    "driver:DriverPool": ("driver_pool",),
    "aimdo:Aimdo": ("driver", "aimdo"),
    "pytorch:TorchAllocator": ("pytorch",),
    "pytorch:TorchOverAimdo": ("pytorch", "aimdo"),
    "pluggable:Pluggable": ("pluggable",),
    "accelerate:Accelerate": ("pytorch", "torch_stack", "with_accelerate"),
    "diffusers:Diffusers": ("pytorch", "torch_stack", "with_diffusers"),
    "aimdo_vbar:AimdoVbar": ("aimdo", "aimdo_vbar"),
}
LIBRARY_VARIABLE = "ALLOCATOR_LIBRARY"


@dataclass(frozen=True)
class Subject:
    parts: tuple[str, ...]
    blanks: dict[str, str] = field(default_factory=dict)
    """Text that the parts need, by the name of its blank."""

    @property
    def imports_vramlab(self) -> bool:
        return "own" in self.parts

    @property
    def is_the_driver(self) -> bool:
        return self.parts in (("driver",), ("driver_pool",), ())


def subject_of(spec: TargetSpec, kind: str) -> Subject:
    if kind == "driver":
        return Subject(())
    if parts := _STANDALONE.get(spec.factory.removeprefix("vramlab.targets.")):
        names = ("LIBRARY", "ALLOCATE", "FREE")
        return Subject(parts, dict(zip(names, spec.arguments, strict=False)))
    if spec.factory.startswith("vramlab."):
        return Subject(("methods", "own"), {"TARGET": spec.name})
    return Subject(("methods", "factory"), {"FACTORY": spec.factory})
