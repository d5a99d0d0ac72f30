"""Operators that reach cuBLAS, and their copies of operands whose strides it cannot take."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .terms import Library, Needs, card_of, rule

_LARGEST_BATCHED_LU = 511


def _operand_copy(operand: Tensor) -> int:
    """cuBLAS wants rows or columns that are contiguous and do not overlap."""
    if operand.is_contiguous():
        return 0
    (rows, columns), (down, across) = operand.shape[-2:], operand.stride()[-2:]
    fits = (down == 1 and across >= rows) or (across == 1 and down >= columns)
    return 0 if fits else int(operand.nbytes)


def _product(result: Tensor, left: Tensor, right: Tensor, *, fused: bool = False) -> Needs:
    if left.numel() and right.numel():
        yield from map(_operand_copy, (result, left, right))
        if left.is_complex():
            yield Library.CUBLAS
        else:
            yield Library.CUBLASLT if fused else Library.PREFERRED


@rule("mm", "bmm")
def _plain(call: Any) -> Needs:
    return _product(call.result, call.self, call.mat2)


@rule("addmm", "_addmm_activation")
def _with_bias(call: Any) -> Needs:
    bias, (depth, width) = call.self, call.mat2.shape
    is_row = bias.shape in ((width,), (1, width)) and bias.is_contiguous()
    fused = is_row and call.beta == 1 and min(depth, width) > 1 and bias is not call.result
    return _product(call.result, call.mat1, call.mat2, fused=fused)


@rule("baddbmm")
def _batched(call: Any) -> Needs:
    return _product(call.result, call.batch1, call.batch2)


@rule("addbmm")
def _summed(call: Any) -> Needs:
    for need in _product(call.result, call.batch1, call.batch2):  # one matrix at a time
        yield need // len(call.batch1) if isinstance(need, int) else need


@rule("addmv")
def _with_vector(call: Any) -> Needs:
    if call.mat.numel():
        yield 0 if call.vec.stride(0) else call.vec.nbytes
        yield _operand_copy(call.mat)
        yield Library.CUBLAS


@rule("dot", "vdot")
def _of_vectors(_call: Any) -> Needs:
    yield Library.CUBLAS  # even for empty ones


@rule("_scaled_mm", "_scaled_mm_v2")
def _scaled(call: Any) -> Needs:
    if call.self.numel() and call.mat2.numel():
        yield Library.CUBLASLT


@rule("_int_mm")
def _of_integers(_call: Any) -> Needs:
    yield Library.CUBLASLT_HANDLE


@rule("_grouped_mm")
def _grouped(call: Any) -> Needs:
    has_own_kernel = call.self.dtype == torch.bfloat16 and card_of(call.self).major in (9, 10)
    if call.self.numel() and call.mat2.numel() and not has_own_kernel:
        yield Library.CUBLAS


@rule("linalg_solve_triangular", "triangular_solve", "linalg_matrix_exp")
def _of_matrices(call: Any) -> Needs:
    if call.self.numel():
        yield Library.CUBLAS


@rule("linalg_lu", "linalg_lu_factor_ex", "linalg_inv_ex")
@rule("_linalg_solve_ex", "_linalg_det", "_linalg_slogdet")
def _factored(call: Any) -> Needs:
    """A batch of small square matrices goes to cuBLAS, and the rest to cuSOLVER."""
    *batch, rows, columns = call.A.shape
    if torch.Size(batch).numel() > 1 and 0 < rows == columns <= _LARGEST_BATCHED_LU:
        yield Library.CUBLAS
