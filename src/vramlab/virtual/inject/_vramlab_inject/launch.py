"""One run of a CPU kernel on CUDA tensors.

A virtual device's memory is the host's, so the kernel works on CPU aliases of its arguments. Its
results then move into memory from PyTorch's own CUDA allocator.
"""

from __future__ import annotations

import mmap
from typing import Any

import torch
from torch import Tensor

from . import driver
from .driver import WRITE
from .needs.terms import is_dense
from .sites import Place, current_place
from .tensors import is_plain, layout_of, new_tensor

_CPU = torch.device("cpu")
_CUDA = [torch.device("cuda", index) for index in range(8)]
_WORTH_MAPPING_BYTES = 16 << 20
_UNRESERVED = mmap.MAP_PRIVATE | 0x4000  # MAP_NORESERVE
_storage_at = torch._C._construct_storage_from_data_pointer


class DeviceMismatchError(RuntimeError):
    """The check that PyTorch makes inside the kernels that are replaced here."""


class Launch:
    def __init__(
        self, name: bytes, place: Place | None = None, *, copy_written: bool = False
    ) -> None:
        self.name = name
        self.device = -1
        self.elements = 1
        """The product of the arguments' sizes."""
        self.reserved: list[Tensor] = []
        """Device memory for results, taken before they are computed."""
        self._copy_written = copy_written
        self._place = place or current_place()
        self.site = self._place.site
        self.had_streams: bool | None = None
        """None unless the ranges depend on it."""
        self._host_tensor = False
        self.ranges: list[int] = []
        self._storages: dict[tuple[int, int], Any] = {}
        self.aliases: dict[int, Tensor] = {}
        self._originals: dict[int, Tensor] = {}
        self.written: list[tuple[Tensor, Tensor]] = []
        """Each argument that the kernel writes, with its alias."""

    @property
    def cuda_device(self) -> torch.device:
        return _CUDA[self.device]

    def argument(self, value: Any, access: int, host_allowed: bool = False) -> Any:
        """What the CPU kernel gets in place of a tensor, or of a list of them."""
        if not isinstance(value, Tensor):
            if isinstance(value, (list, tuple)):
                return [self.argument(item, access, host_allowed) for item in value]
            return value
        device = value.get_device()
        if device < 0:
            if not host_allowed and (value.dim() or access & WRITE):
                self._host_tensor = True
            return value.detach() if value.requires_grad else value
        if device != self.device:
            if self.device >= 0:
                raise self._mismatch(f"cuda:{device}")
            self.device = device
        return self.use(value, access)

    def use(self, tensor: Tensor, access: int) -> Tensor:
        """An alias of a tensor on any device, with its memory noted for `start`."""
        alias = self.aliases.get(id(tensor))
        if alias is None:
            alias = self._alias(tensor)
            if access & WRITE and self._copy_written:
                alias = alias.clone()
            self.aliases[id(tensor)] = alias
            self._originals[id(alias)] = tensor
        if access and (elements := tensor.numel()):
            self.elements *= elements
            self.ranges += driver.ranges_of(tensor, access, self._rows_matter)
        if access & WRITE:
            self.written.append((tensor, alias))
        return alias

    def start(self) -> None:
        """Put the kernel on the current stream. The arguments are then up to date."""
        self.check_devices()
        driver.declare_kernel(self.device, self.name, self.site, self.ranges)

    def check_devices(self) -> None:
        if self._host_tensor:
            raise self._mismatch("cpu")

    def place(self, result: Any) -> tuple[Any, list[tuple[Tensor, Tensor]]]:
        """Room on the device for the kernel's result, and what is still to be moved there."""
        moves: list[tuple[Tensor, Tensor]] = []
        for tensor, alias in self.written:
            self._follow(tensor, alias, moves)
        return self._result(result, moves), moves

    def finish(self, result: Any) -> Any:
        """The kernel's result on the device."""
        result, moves = self.place(result)
        aliases = [(self._alias(tensor), computed) for tensor, computed in moves if tensor.numel()]
        self.declare_results([tensor for tensor, _ in moves])
        for alias, computed in aliases:
            alias.copy_(computed)
        return result

    def declare_results(self, tensors: list[Tensor]) -> None:
        """Those that got their memory after `start`."""
        ranges: list[int] = []
        for tensor in tensors:
            if tensor.numel():
                ranges += driver.ranges_of(tensor, WRITE | driver.RESULT, self._rows_matter)
        if ranges:
            driver.declare_kernel(self.device, self.name, self.site, ranges)

    def _rows_matter(self) -> bool:
        """Rows cost time, and can change a verdict only in a program that has made a stream."""
        if self.had_streams is None:
            self.had_streams = driver.has_streams()
        return self.had_streams

    def _alias(self, tensor: Tensor) -> Tensor:
        if not tensor.numel():
            # It may be an `out=` that the kernel will resize, which an alias would not allow.
            return torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_CPU
            )
        theirs = tensor.untyped_storage()
        place = address, size_bytes = theirs.data_ptr(), theirs.nbytes()
        if not address or not size_bytes:
            raise driver.illegal_address(self.name.decode())
        # Kernels refuse overlapping arguments only if they can see that the storage is shared.
        storage = self._storages.get(place)
        if storage is None:
            storage = self._storages[place] = _storage_at(address, _CPU, size_bytes)
        alias = torch.empty(0, dtype=tensor.dtype, device=_CPU)
        alias.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        if tensor.is_conj():
            torch._C._set_conj(alias, True)
        if tensor.is_neg():
            torch._C._set_neg(alias, True)
        return alias

    def _follow(self, tensor: Tensor, alias: Tensor, moves: list[tuple[Tensor, Tensor]]) -> None:
        """Repeat on a written tensor any resizing that the kernel did to its alias."""
        in_place = alias.data_ptr() == tensor.data_ptr()
        if alias.shape != tensor.shape or (in_place and alias.stride() != tensor.stride()):
            if not in_place:
                tensor.resize_(alias.shape)
            layout = alias if in_place else torch.empty_like(alias, device="meta")
            tensor.as_strided_(layout.shape, layout.stride())
        if not in_place:
            moves.append((tensor, alias))

    def _result(self, value: Any, moves: list[tuple[Tensor, Tensor]]) -> Any:
        if not isinstance(value, Tensor):
            if isinstance(value, (list, tuple)):
                return type(value)([self._result(item, moves) for item in value])
            return value
        tensor = self._originals.get(id(value))
        if tensor is not None:
            return tensor
        if not is_plain(value) or value.is_quantized:
            return value.to(self.cuda_device)
        tensor = self._take_reserved(value) if self.reserved else None
        if tensor is None and (value.is_contiguous() or is_dense(value)):
            tensor = new_tensor(layout_of(value), self.device, self._place.holder)
        elif tensor is None:
            tensor = torch.empty_like(value, device=self.cuda_device)
        moves.append((tensor, value))
        return tensor

    def _take_reserved(self, value: Tensor) -> Tensor | None:
        tensor = self.reserved.pop(0)
        same = (tensor.shape, tensor.stride(), tensor.dtype)
        return tensor if same == (value.shape, value.stride(), value.dtype) else None

    def _mismatch(self, other: str) -> DeviceMismatchError:
        return DeviceMismatchError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"cuda:{self.device} and {other}! (in {self.name.decode()})"
        )


def shape_alone(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


class Rehearsal(Launch):
    """A run on made-up contents, to learn the results' layouts while a graph is being captured.

    The arguments hold nothing yet, and the CPU's layouts are not always those of the meta kernels.
    """

    def __init__(self, name: bytes, contents: int | None) -> None:
        """With None for every element's value, it is the meta kernel's turn after all."""
        super().__init__(name)
        self._contents = contents

    def _alias(self, tensor: Tensor) -> Tensor:
        shape = shape_alone(tensor)
        if self._contents is None:
            return shape
        size_bytes = shape.untyped_storage().nbytes()
        if size_bytes < _WORTH_MAPPING_BYTES:
            zeros = torch.zeros(size_bytes, dtype=torch.uint8, device=_CPU)
        else:  # the kernel may touch little of it, as with a row of a cache
            zeros = torch.frombuffer(mmap.mmap(-1, size_bytes, _UNRESERVED), dtype=torch.uint8)
        stand_in = torch.empty(0, dtype=tensor.dtype, device=_CPU)
        stand_in.set_(zeros.untyped_storage())
        if self._contents:
            stand_in.fill_(self._contents)
        return stand_in.as_strided_(tensor.shape, tensor.stride())
