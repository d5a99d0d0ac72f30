"""The classes of a frozen weight and of its entry in a state dict: what bypasses the dispatcher."""

import copy
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import optimizer
from torch.utils import _foreach_utils

from vramlab.reference.interrupts import shielded
from vramlab.reference.pytorch.operators import handler_for
from vramlab.reference.pytorch.sources import Layout, Source
from vramlab.reference.pytorch.stand_in import (
    StandIn,
    device_of,
    laid_over,
    on_host,
    ordinary,
    rebind,
    source_of,
    stand_in,
    storage_of,
    untraced,
    writable_on_host,
)
from vramlab.reference.pytorch.streamer import note_arrival

# An object of its own, since `value.to(value.device)` is no move and `value.to("cpu")` is a copy.
_OWN_HOST = torch.device("cpu")


def _as_number(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`torch.tensor([scalar, ...])` converts its items with Python's dispatch turned off."""
    keys, included = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard

    @untraced
    def method(tensor: Any) -> Any:
        with included(keys.Python, False), included(keys.PythonTLSSnapshot, False):
            return convert(on_host(tensor))

    return method


class StreamedTensor(StandIn):
    """On the GPU by its own account, with no memory there."""

    def __new__(cls, data: Any = None, requires_grad: bool = True) -> Any:
        """Libraries rebuild a Parameter as `type(weight)(data, requires_grad=...)`."""
        return torch.nn.Parameter(data, requires_grad)

    @classmethod
    @untraced
    @shielded
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return handler_for(op)(op, args, kwargs or {})

    @property
    def data(self) -> Any:
        return torch.Tensor.data.__get__(self)

    @data.setter
    @untraced
    @shielded
    def data(self, new: Any) -> None:
        before = source_of(self)
        rebind(self, new)
        if before is None or source_of(self) is not before:
            del before  # so that its memory can go now
            note_arrival(self.nbytes)

    @shielded
    def data_ptr(self) -> int:
        source = source_of(self)
        if source is None or self.requires_grad:  # a raw kernel may well update a trainable weight
            return int(ordinary(self).data_ptr())
        return int(source.address() + self.storage_offset() * self.element_size())

    @property
    def __cuda_array_interface__(self) -> Any:
        return ordinary(self).__cuda_array_interface__

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return ordinary(self).__dlpack__(*args, **kwargs)

    def numpy(self, *, force: bool = False) -> Any:
        if not (force or self.is_cpu):
            raise TypeError(f"can't convert {self.device} tensor to numpy. Use Tensor.cpu() first.")
        plain = ordinary(self) if self.is_cpu else self.detach().cpu()
        return plain.requires_grad_(self.requires_grad).numpy(force=force)

    def tolist(self) -> Any:
        return on_host(self).tolist()

    __bool__ = _as_number(bool)
    __complex__ = _as_number(complex)
    __float__ = _as_number(float)
    __index__ = _as_number(operator.index)
    __int__ = _as_number(int)

    def share_memory_(self) -> Any:
        if not source_of(self):  # else nothing happens, as for any tensor on a GPU
            ordinary(self).share_memory_()
        return self

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.dim() == 0 else object.__format__(self, spec)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({on_host(self)!r}, device='{self.device}')"

    def __copy__(self) -> Any:
        alias = self.data.requires_grad_(self.requires_grad)
        vars(alias).update(vars(self))
        return alias

    def __deepcopy__(self, memo: dict[Any, Any]) -> Any:
        """A Parameter is cloned. Other tensors that share a storage go on sharing its copy."""
        if isinstance(self, torch.nn.Parameter):
            return self._dressed(on_host(self).to(device_of(self), copy=True))
        if not self.is_leaf:
            return super().__deepcopy__(memo)  # which explains why not
        source = source_of(self)
        if source is None or source.kept is not None:
            return self._dressed(copy.deepcopy(ordinary(self), memo))
        if source not in memo:
            whole = self.detach().as_strided((source.size_bytes // self.itemsize,), (1,), 0)
            storage = storage_of(on_host(whole).to(self.device, copy=True))
            memo[source] = storage, Source(source.streamer, storage.nbytes(), storage)
        storage, hosted = memo[source]
        if self.is_hosted:
            return stand_in(HostTensor, hosted, Layout.of(self))
        return self._dressed(laid_over(storage, self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        source = source_of(self)
        if source is None or source.kept is not None:
            return self._dressed(ordinary(self)).__reduce_ex__(protocol)
        # The pickler gets the bytes where they lie, and a state dict keeps its ties.
        plain = laid_over(source.lend_host(), self) if source.host is not None else on_host(self)
        if source.is_part and not self.is_hosted:  # the tensor around it says that it is on a GPU
            arguments = plain, self.dtype, str(self.device), self.requires_grad
            return torch._utils._rebuild_device_tensor_from_cpu_tensor, arguments
        return self._dressed(plain).__reduce_ex__(protocol)

    def _dressed(self, plain: Any) -> Any:
        """An ordinary tensor, with this one's kind and with what libraries have noted on it."""
        if isinstance(self, torch.nn.Parameter):
            plain = torch.nn.Parameter(plain, self.requires_grad)
        vars(plain).update(vars(self))
        vars(plain).pop("_is_param", None)
        return plain.requires_grad_(self.requires_grad)


class HostTensor(StreamedTensor):
    """A weight as a state dict has it: on the host by its own account, and at home on either side.

    To PyTorch's C++ it is still on the GPU, so it can go wherever the weight can.
    """

    @property
    def is_hosted(self) -> bool:  # type: ignore[override]
        source = source_of(self)
        return source is not None and source.host is not None

    @property
    def _is_param(self) -> bool:
        return False

    @_is_param.setter
    def _is_param(self, value: bool) -> None:
        """Made into a Parameter, as by `load_state_dict(assign=True)`, it is a weight again."""
        self.__class__ = StreamedTensor
        self._is_param = value

    @property
    def device(self) -> Any:
        return _OWN_HOST if self.is_hosted else device_of(self)

    @property
    def is_cpu(self) -> bool:
        return bool(self.device.type == "cpu")

    @property
    def is_cuda(self) -> bool:
        return bool(self.device.type == "cuda")

    def to(self, *args: Any, **kwargs: Any) -> Any:
        if self.is_hosted and args and args[0] is _OWN_HOST:
            args = None, *args[1:]
        if self.is_hosted and kwargs.get("device") is _OWN_HOST:
            kwargs["device"] = None
        options = {name: value for name, value in kwargs.items() if name != "copy"}
        device = torch._C._nn._parse_to(*args[:3], **options)[0]
        is_for_gpu = device is not None and device.type == "cuda"
        return torch.Tensor.to(self._on_gpu() if is_for_gpu else self, *args, **kwargs)

    def cuda(self, *args: Any, **kwargs: Any) -> Any:
        return self._on_gpu().cuda(*args, **kwargs)

    @shielded
    def untyped_storage(self) -> Any:
        source = source_of(self)
        return source.lend_host() if source and self.is_hosted else storage_of(ordinary(self))

    def data_ptr(self) -> int:
        return int((on_host(self) if self.is_hosted else ordinary(self)).data_ptr())

    @shielded
    def numpy(self, *, force: bool = False) -> Any:
        if not self.is_hosted:
            return super().numpy(force=force)
        return writable_on_host(self).numpy(force=force)

    def pin_memory(self, *args: Any, **kwargs: Any) -> Any:
        return self.cpu().pin_memory(*args, **kwargs)

    def _on_gpu(self) -> Any:
        alias = torch.ops.aten.alias(self)
        alias.__class__ = StreamedTensor
        return alias


# Or optimizers would choose another implementation than for a resident weight, and round otherwise.
for _module in (optimizer, _foreach_utils):
    _module._foreach_supported_types.append(StreamedTensor)
