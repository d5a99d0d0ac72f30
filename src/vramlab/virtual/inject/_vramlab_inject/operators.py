"""The CUDA kernel that stands in for an operator's real one, worked out from its schema."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from . import driver, graphs
from .accesses import RULES, Rule, declared_access
from .draws import generator_at_replay, next_cpu_generator
from .driver import WRITE
from .launch import DeviceMismatchError, Launch, Rehearsal
from .results import LARGE_ELEMENTS, reserve_if_large
from .waits import wait_rule

# Arguments that the real kernels accept on the CPU.
_HOST_ARGUMENTS = {
    "index": ("indices",),
    "_index_put_impl_": ("indices",),
    "bernoulli_": ("p",),
    "_ctc_loss": ("input_lengths", "target_lengths"),
    "_ctc_loss_backward": ("input_lengths", "target_lengths"),
    # A paged optimizer keeps these in managed memory, which PyTorch takes for the host's.
    "bitsandbytes::optimizer_update_32bit": ("state1", "state2"),
    "bitsandbytes::optimizer_update_8bit_blockwise": ("state1", "state2"),
}
_CPU_LACKS = re.compile("not implemented for|CPU does not support")

Arguments = tuple[list[Any], dict[str, Any]]


class _Parameter(NamedTuple):
    position: int
    name: str
    access: int
    rule: Rule | None
    host_allowed: bool


@cache
def find_operator(name: str) -> Any:
    """With no namespace, it is one of aten's."""
    namespace, _, name = name.rpartition("::")
    packet, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace or "aten"), packet), overload or "default")


def cuda_kernel(name: str, compute: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """A kernel for `name` that runs `compute`, by default the operator itself, on the CPU."""
    operator = cache(lambda: implementation(name, compute))  # most operators are never called

    def kernel(*args: Any, **kwargs: Any) -> Any:
        return operator().run(args, kwargs)

    kernel.operator = operator  # type: ignore[attr-defined]
    return kernel


def cannot_run(name: str, reason: str) -> NotImplementedError:
    return NotImplementedError(f"vramlab's virtual GPUs cannot run {name}: {reason}")


def one_by_one(foreach: Any, *args: Any, **kwargs: Any) -> Any:
    """A `_foreach_` operator's slow path, which PyTorch takes for tensors on several devices."""
    return foreach._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)


class Operator:
    def __init__(self, name: str, compute: Callable[..., Any] | None) -> None:
        self.op = op = find_operator(name)
        self._compute = compute or op._op
        self._base = base = name.partition(".")[0]
        self.name = (name if "::" in name else f"aten::{name}").encode()
        self._takes_numbers = torch._C._should_allow_numbers_as_tensors(base)
        self._takes_device = self._draws = False
        self._wants_generator = getattr(compute, "wants_generator", False)
        self._waits = wait_rule(base, op)
        self.is_substituted = compute is not None
        self._generator_position = 0
        self._tensors: list[_Parameter] = []
        for position, argument in enumerate(op._schema.arguments):
            kind = str(argument.type)
            if "Generator" in kind:
                self._draws, self._generator_position = True, position
            elif "Device" in kind:
                self._takes_device = True
            elif "Tensor" in kind:
                access, rule = declared_access(argument), RULES.get(base, {}).get(argument.name)
                on_host = argument.name in _HOST_ARGUMENTS.get(base, ())
                self._tensors.append(_Parameter(position, argument.name, access, rule, on_host))
        # Only the long way follows the resizing of an out= argument, and the current device.
        has_out = any(argument.is_out for argument in op._schema.arguments)
        self.may_repeat = not (has_out or self._takes_device)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            if driver.open_captures.value and driver.is_capturing(_device_of(args, kwargs)):
                return self._capture(args, kwargs)
            return self._launch(Launch(self.name), list(args), dict(kwargs))
        except DeviceMismatchError:
            if not self._base.startswith("_foreach_"):
                raise
        except (RuntimeError, ValueError) as error:
            if "not resizable" in str(error):  # an out= argument is too small
                return self._launch(Launch(self.name, copy_written=True), list(args), kwargs)
            self.explain_if_cpu_lacks(error)
            raise
        return one_by_one(self.op, *args, **kwargs)

    def explain_if_cpu_lacks(self, error: Exception) -> None:
        if isinstance(error, NotImplementedError) or _CPU_LACKS.search(str(error)):
            raise cannot_run(self.name.decode(), f"on the CPU, {error}") from None

    def _launch(self, launch: Launch, args: list[Any], kwargs: dict[str, Any]) -> Any:
        waits = self.does_wait(args, kwargs)
        self.move_arguments_to_cpu(launch, args, kwargs)
        if launch.elements >= LARGE_ELEMENTS and not self.op._schema.is_mutable:
            launch.reserved = reserve_if_large(self._compute, args, kwargs, launch.cuda_device)
        launch.start()
        if waits:
            torch.cuda.current_stream(launch.device).synchronize()
        return launch.finish(self.compute_on_cpu(launch.device, args, kwargs))

    def compute_on_cpu(self, device: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self._wants_generator or self._draws:
            source = self._generator_given(args, kwargs)
            self._set_generator(args, kwargs, partial(next_cpu_generator, device, source))
        try:
            return self._compute(*args, **kwargs)
        except RuntimeError as error:
            # What was too much for the host is usually too much for the device.
            if wanted := re.search(r"DefaultCPUAllocator.* allocate (\d+) bytes", str(error)):
                torch.empty(int(wanted[1]), dtype=torch.uint8, device=torch.device("cuda", device))
            raise

    def _capture(self, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if self.does_wait(list(given), named):
            torch.cuda.current_stream(_device_of(given, named)).synchronize()  # which is illegal
        result = self._rehearse(given, named)
        # A kernel takes a scalar on the host by its value.
        args, kwargs = tree_map_only(Tensor, _by_value, (list(given), named))
        launch = Launch(self.name)
        self.move_arguments_to_cpu(launch, args, kwargs)
        known = {id(each) for each in tree_leaves((given, named))}
        targets = {
            position: launch.use(part, WRITE)
            for position, part in enumerate(tree_leaves(result))
            if isinstance(part, Tensor) and id(part) not in known
        }
        make_generator = torch.Generator
        if self._wants_generator or self._draws:
            make_generator = generator_at_replay(launch, self._generator_given(args, kwargs))

        def compute() -> None:
            own_args, own_kwargs = list(args), dict(kwargs)
            self._set_generator(own_args, own_kwargs, make_generator)
            computed = tree_leaves(self._compute(*own_args, **own_kwargs))
            for position, target in targets.items():
                if target.shape != computed[position].shape:
                    raise RuntimeError(
                        f"{self.name.decode()} cannot be captured: its result's shape depends on "
                        "the data"
                    )
                target.copy_(computed[position])

        graphs.capture(launch, self._for_replay(compute, (list(given), named), result))
        return result

    def _for_replay(self, compute: Callable[[], None], call: Arguments, result: Any) -> Any:
        return compute

    def _rehearse(self, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """Room for the results. Zeros may be divided by, and some operators check their data."""
        first_complaint = None
        for contents in (0, 1, None):
            rehearsal, args, kwargs = Rehearsal(self.name, contents), list(given), dict(named)
            self.move_arguments_to_cpu(rehearsal, args, kwargs)
            rehearsal.check_devices()
            self._set_generator(args, kwargs, torch.Generator)
            try:
                computed = self._compute(*args, **kwargs)
            except RuntimeError as error:
                if _CPU_LACKS.search(str(error)):
                    raise
                first_complaint = first_complaint or str(error)
            else:
                return rehearsal.place(computed)[0]
        raise RuntimeError(first_complaint)

    def move_arguments_to_cpu(
        self, launch: Launch, args: list[Any], kwargs: dict[str, Any]
    ) -> None:
        for position, name, declared, rule, host_allowed in self._tensors:
            access = rule(partial(self._given, args, kwargs)) if rule else declared
            if position < len(args):
                value = args[position]
                if not self._takes_numbers and isinstance(value, (int, float, complex)):
                    args[position] = number_as_tensor(value, args)
                else:
                    args[position] = launch.argument(value, access, host_allowed)
            elif name in kwargs:
                kwargs[name] = launch.argument(kwargs[name], access, host_allowed)
        if self._takes_device:
            index = kwargs["device"].index
            launch.device = torch.cuda.current_device() if index is None else index
            kwargs["device"] = torch.device("cpu")

    def does_wait(self, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        return self._waits is not None and self._waits(partial(self._given, args, kwargs))

    def _given(self, args: Sequence[Any], kwargs: dict[str, Any], name: str) -> Any:
        parameters = self.op._schema.arguments
        position = [parameter.name for parameter in parameters].index(name)
        if position < len(args):
            return args[position]
        return kwargs.get(name, parameters[position].default_value)

    def _generator_given(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self._draws and self._generator_position < len(args):
            return args[self._generator_position]
        return kwargs.get("generator")

    def _set_generator(
        self, args: list[Any], kwargs: dict[str, Any], make: Callable[[], torch.Generator]
    ) -> None:
        if self._draws and not self._wants_generator and self._generator_position < len(args):
            args[self._generator_position] = make()
        elif self._draws or self._wants_generator:
            kwargs["generator"] = make()


implementation = Operator  # a dry run has its own


def _device_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    for value in tree_leaves((args, kwargs)):
        device = value.device if isinstance(value, Tensor) else value
        if isinstance(device, torch.device) and device.type == "cuda" and device.index is not None:
            return int(device.index)
    return int(torch.cuda.current_device())


def _by_value(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.is_cpu and not tensor.dim() else tensor


def number_as_tensor(number: complex, args: Sequence[Any]) -> Tensor:
    """The dispatcher unwraps a wrapped number, and only a few operators take one back."""
    widest = {float: torch.float64, complex: torch.complex128}.get(type(number), torch.int64)
    if type(number) is int and number >= 2**63:
        widest = torch.uint64
    other = next((value for value in args if isinstance(value, Tensor)), None)
    if other is None:
        return torch.scalar_tensor(number, dtype=widest, device="cpu")
    # A cast, since a wrapped number that is out of range wraps round or becomes infinite.
    return torch.scalar_tensor(number, dtype=widest, device="cpu").to(
        torch.result_type(other, number)
    )
