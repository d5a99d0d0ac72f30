"""An operator on the device is computed if its arguments are small and present, and its results
small. Otherwise it is only declared to the driver, and its results are allocated."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, Callable

import torch
from torch import Tensor

from ..accesses import OVERWRITERS
from ..draws import next_cpu_generator
from ..driver import READ, TINY_BYTES, WRITE
from ..launch import DeviceMismatchError, Launch, Rehearsal, shape_alone
from ..operators import Arguments, Operator
from ..tensors import is_plain
from . import reads, selections
from .contents import Extent, made_up, tensors_in
from .plans import Guess, Miniature, Plan, Skipped, call_key

_MOST_PLANS = 4096
_OVER_LISTS = ("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad")
_UNTAGGED_ELEMENTWISE = (
    *("complex", "polar", "floor_divide", "log_sigmoid_forward", "mse_loss_backward"),
    *("hardswish_backward", "hardtanh_backward", "logit_backward"),
)
_STRICT_ABOUT_TYPES = (
    *("mm", "addmm", "bmm", "baddbmm", "addmv", "dot", "_convolution", "masked_fill_"),
    *("_index_put_impl_", "index_add", "index_add_", "index_select", "gather", "nll_loss_forward"),
)
_ABOUT_TYPES = re.compile(r"dtype|[Ss]calar ?[Tt]ype|[Ii]nput type")
_DATA_DECIDES = frozenset({"dynamic_output_shape", "data_dependent_output"})


class DryOperator(Operator):
    def __init__(self, name: str, compute: Callable[..., Any] | None) -> None:
        super().__init__(name, compute)
        op, self._plans = self.op, dict[Any, "Plan | None"]()
        tags = {tag.name for tag in op.tags}
        self.may_repeat = False  # what is absent changes from call to call
        self._is_over_lists = self._base.startswith(_OVER_LISTS)
        # Another package's operator waits only if the size of its result depends on the data.
        self._data_may_decide = bool(tags & _DATA_DECIDES) or "::" in name
        self._is_elementwise = "pointwise" in tags or self._base in _UNTAGGED_ELEMENTWISE
        self._may_write = any(each.rule or each.access & WRITE for each in self._tensors)
        has_out = any(argument.is_out for argument in op._schema.arguments)
        self._floats_may_size = not (
            self._is_elementwise or self._is_over_lists or (op._schema.is_mutable and not has_out)
        )

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The tensors of a list do not share a fate."""
        count = len(args[0]) if self._is_over_lists and isinstance(args[0], list) else 0
        if count < 2 or not any(
            each.is_large or each.is_absent() for each in self._extents(args, kwargs, READ | WRITE)
        ):
            return super().run(args, kwargs)
        results: list[Tensor] = []
        for index in range(count):
            pick = partial(_one_of_each, index, count)
            part = super().run(tuple(map(pick, args)), {k: pick(v) for k, v in kwargs.items()})
            results += part or []
        return results or None

    def _launch(self, launch: Launch, args: list[Any], kwargs: dict[str, Any]) -> Any:
        inputs = self._extents(args, kwargs, READ)
        absent = [each for each in inputs if each.is_absent()]
        can_compute = all(each.is_tiny for each in absent) and not any(
            each.is_large for each in inputs
        )
        plan = None
        if self._data_may_decide and self.does_wait(args, kwargs):
            if absent or not can_compute:
                return self._guess(args, kwargs)
        elif plan := self._plan(args, kwargs):
            can_compute = can_compute and not plan.is_large
        if not can_compute:
            return self._skip(self._started(args, kwargs), plan, args, kwargs)
        try:
            result = super()._launch(launch, list(args), dict(kwargs))
        except (RuntimeError, IndexError, ValueError) as error:
            if not absent or _is_not_about_values(error):
                raise
            # The made-up values did not suit it.
            return self._skip(self._started(args, kwargs), plan, args, kwargs)
        if absent and isinstance(result, Tensor) and not is_plain(result):
            reads.count(f"the outcome of {self._base} depends on them")
        _mark(self._outputs(args, kwargs, result), bool(absent))
        return result

    def _started(self, args: list[Any], kwargs: dict[str, Any]) -> Skipped:
        launch = self._skipped(args, kwargs)
        launch.start()
        if self.does_wait(args, kwargs):
            torch.cuda.current_stream(launch.device).synchronize()
        if self._wants_generator or self._draws:  # so that later draws are those of a full run
            next_cpu_generator(launch.device, self._generator_given(args, kwargs))
        return launch

    def _skip(
        self, launch: Skipped, plan: Plan | None, args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        result, fresh = launch.follow(plan or self._plan_on_cpu(args, kwargs))
        launch.declare_results(fresh)
        for tensor in fresh + launch.overwritten:
            if tensor.numel() and tensor.untyped_storage().nbytes() <= TINY_BYTES:
                Launch._alias(launch, tensor).fill_(made_up(tensor.dtype, self._base))
        _mark(self._outputs(args, kwargs, result), True)
        return result

    def _guess(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """The data decide an answer for the host, or the size of the result."""
        launch = self._started(args, kwargs)
        if self.op in selections.OPERATORS:
            result, is_guess = selections.result_of(self.op, launch, args)
            if is_guess:
                reads.count(f"{self._base} took a mask that is absent to select everything")
            return self._skip(launch, Plan(result, []), args, kwargs)
        reads.count(f"the outcome of {self._base} depends on them")
        if self._base == "equal":
            return args[0].shape == args[1].shape
        return self._skip(launch, self._plan_from(Guess(self.name, 1), args, kwargs), args, kwargs)

    def _plan(self, args: list[Any], kwargs: dict[str, Any]) -> Plan | None:
        """At no cost that grows with the tensors. None if it takes the CPU's kernel to tell."""
        key = call_key(args, kwargs, self._floats_may_size)
        if key not in self._plans:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            if self._base in _STRICT_ABOUT_TYPES:
                self._check_types(args, kwargs)
            rehearsal = Miniature(self.name) if self._is_elementwise else Rehearsal(self.name, None)
            try:
                self._plans[key] = self._plan_from(rehearsal, args, kwargs)
            except DeviceMismatchError:
                raise
            except Exception:  # the CPU's kernel has the message that a full run would give
                self._plans[key] = None
        return self._plans[key]

    def _plan_on_cpu(self, args: list[Any], kwargs: dict[str, Any]) -> Plan:
        try:
            plan = self._plan_from(Guess(self.name, 0), args, kwargs)
        except RuntimeError:  # zeros may be divided by
            plan = self._plan_from(Guess(self.name, 1), args, kwargs)
        if plan.tells_of_data:
            reads.count(f"the outcome of {self._base} may depend on them")
        return plan

    def _check_types(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        try:
            self._run_in(Miniature(self.name), args, kwargs)
        except (RuntimeError, IndexError) as error:
            if _ABOUT_TYPES.search(str(error)):  # and not about the miniature's sizes
                raise

    def _plan_from(self, rehearsal: Launch, args: list[Any], kwargs: dict[str, Any]) -> Plan:
        result = self._run_in(rehearsal, args, kwargs)
        if isinstance(rehearsal, Miniature):
            return rehearsal.plan(result)
        return Plan.of(result, rehearsal.written, shape_alone)

    def _run_in(self, rehearsal: Launch, given: list[Any], named: dict[str, Any]) -> Any:
        args, kwargs = list(given), dict(named)
        self.move_arguments_to_cpu(rehearsal, args, kwargs)
        rehearsal.check_devices()
        self._set_generator(args, kwargs, torch.Generator if self._wants_generator else type(None))
        if self._takes_device and type(rehearsal) is Rehearsal:
            kwargs["device"] = torch.device("meta")
        return self._compute(*args, **kwargs)

    def _rehearse(self, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        args = list(given)
        is_large = any(each.is_large for each in self._extents(args, named, READ))
        plan = self._plan(args, named)
        if plan and (is_large or plan.is_large):
            return self._skipped(args, named).follow(plan)[0]
        return super()._rehearse(given, named)

    def _for_replay(self, compute: Callable[[], None], call: Arguments, result: Any) -> Any:
        inputs, outputs = self._extents(*call, READ), self._outputs(*call, result)
        is_large = any(each.is_large for each in (*inputs, *outputs))
        aliases = Launch(self.name)
        fills = [
            partial(aliases.use(tensor, 0).fill_, made_up(tensor.dtype, self._base))
            for tensor in tensors_in(result)
            if tensor.is_cuda and tensor.untyped_storage().nbytes() <= TINY_BYTES
        ]

        def replay() -> None:
            absent = [each for each in inputs if each.is_absent()]
            _mark(outputs, is_large or bool(absent))
            if not is_large and all(each.is_tiny for each in absent):
                try:
                    return compute()
                except (RuntimeError, IndexError, ValueError) as error:
                    if not absent or _is_not_about_values(error):
                        raise
            for fill in fills:
                fill()
            return None

        return replay

    def _skipped(self, args: list[Any], kwargs: dict[str, Any]) -> Skipped:
        launch = Skipped(self.name)
        self.move_arguments_to_cpu(launch, list(args), dict(kwargs))
        return launch

    def _extents(self, args: Any, kwargs: dict[str, Any], wanted: int) -> list[Extent]:
        extents = []
        for position, name, declared, rule, _ in self._tensors:
            access = rule(partial(self._given, args, kwargs)) if rule else declared
            if self._base in OVERWRITERS and not position:
                access = WRITE
            if access & wanted:
                value = args[position] if position < len(args) else kwargs.get(name)
                extents += [Extent.on_device(each) for each in tensors_in(value) if each.is_cuda]
        return extents

    def _outputs(self, args: Any, kwargs: dict[str, Any], result: Any) -> list[Extent]:
        written = self._extents(args, kwargs, WRITE) if self._may_write else []
        return written + [Extent.on_device(each) for each in tensors_in(result) if each.is_cuda]


def _mark(outputs: list[Extent], absent: bool) -> None:
    for each in outputs:
        each.mark(absent)


def _one_of_each(index: int, count: int, value: Any) -> Any:
    if isinstance(value, (list, tuple)) and len(value) == count:
        return [value[index]]
    is_scalars = isinstance(value, Tensor) and value.is_cpu and value.shape == (count,)
    return value[index : index + 1] if is_scalars else value


def _is_not_about_values(error: Exception) -> bool:
    kinds = DeviceMismatchError, NotImplementedError, torch.cuda.OutOfMemoryError
    return isinstance(error, kinds) or "CUDA error" in str(error) or "not resizable" in str(error)
