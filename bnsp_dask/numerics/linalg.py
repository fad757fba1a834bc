"""SciPy's BLAS and LAPACK for kernels: in place, on contiguous arrays, and never raising.

Vectors are rows. A symmetric matrix or a factor is read and written in its upper triangle only,
which is Fortran's lower one, so the factor F of a matrix A has F'F = A.
"""

import math
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import get_cython_function_address, intrinsic

from bnsp_dask.arrays import Floats
from bnsp_dask.numerics.jit import inline, jit

_LOWER = _LEFT = np.uint8(ord("L"))
_PLAIN = np.uint8(ord("N"))
_TRANSPOSED = np.uint8(ord("T"))
_BAND = 256  # rows


def _routine(library: str, name: str) -> Any:
    """A Fortran routine that takes a tuple of arguments.

    It is linked by name, because numba cannot cache code that holds an address.
    """
    symbol = f"bnsp_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    @intrinsic
    def call(typing: Any, arguments: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            pointers = []
            for kind, value in zip(
                arguments, cgutils.unpack_tuple(builder, values[0]), strict=True
            ):
                if isinstance(kind, types.Array):
                    pointer = context.make_array(kind)(context, builder, value).data
                else:
                    if isinstance(kind, types.Integer) and kind.signed:
                        value = context.cast(builder, value, kind, types.int32)
                    pointer = cgutils.alloca_once_value(builder, value)
                pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
            prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            function = cgutils.get_or_insert_function(builder.module, prototype, symbol)
            builder.call(function, pointers)

        contiguous = all(kind.layout == "C" for kind in arguments if isinstance(kind, types.Array))
        return (types.void(arguments), lower) if contiguous else None

    return call


_syrk, _gemm, _gemv, _trsm, _trsv = (
    _routine("blas", name) for name in ("dsyrk", "dgemm", "dgemv", "dtrsm", "dtrsv")
)
_potrf = _routine("lapack", "dpotrf")


@jit
def column_products(rows: Floats, out: Floats) -> None:
    """out = rows' rows. Leading zeros that a band of rows shares are skipped."""
    size, flat = rows.shape[1], out.reshape(-1)
    flat[:] = 0.0
    for first in range(0, len(rows), _BAND):
        band = rows[first : first + _BAND]
        skip = _leading_zeros(band)
        tail, corner = band.reshape(-1)[skip:], flat[skip * (size + 1) :]
        _syrk((_LOWER, _PLAIN, size - skip, len(band), 1.0, tail, size, 1.0, corner, size))


@inline
def _leading_zeros(rows: Floats) -> int:
    least = rows.shape[1] - 1
    for row in range(len(rows)):
        for column in range(least):
            if rows[row, column] != 0:
                least = column
                break
    return least


@inline
def multiply(left: Floats, right: Floats, out: Floats) -> None:
    """out = left right, where `left` may have spare columns"""
    inner, size = right.shape
    count, stride = left.shape
    _gemm((_PLAIN, _PLAIN, size, count, inner, 1.0, right, size, left, stride, 0.0, out, size))


@inline
def add_combination(coefficients: Floats, rows: Floats, scale: float, out: Floats) -> None:
    """out += scale * coefficients rows"""
    count, size = rows.shape
    _gemv((_PLAIN, size, count, scale, rows, size, coefficients, 1, 1.0, out, 1))


@inline
def project(rows: Floats, vector: Floats, out: Floats) -> None:
    """out = rows vector"""
    count, size = rows.shape
    _gemv((_TRANSPOSED, size, count, 1.0, rows, size, vector, 1, 0.0, out, 1))


@jit
def factorise(matrix: Floats) -> float:
    """Replace the matrix by its Cholesky factor. Returns log det(factor), or NaN on failure."""
    failure = np.zeros(1, np.int32)
    _potrf((_LOWER, len(matrix), matrix, len(matrix), failure))
    return math.nan if failure[0] else _log_diagonal(matrix)


@inline
def factorise_tiny(matrix: Floats) -> float:
    """As `factorise`, for matrices so small that calling LAPACK would be most of the cost."""
    for row in range(len(matrix)):
        for column in range(row, len(matrix)):
            entry = matrix[row, column]
            for above in range(row):
                entry -= matrix[above, row] * matrix[above, column]
            matrix[row, column] = math.sqrt(entry) if column == row else entry / matrix[row, row]
    return _log_diagonal(matrix)


@inline
def _log_diagonal(factor: Floats) -> float:
    total = 0.0
    for row in range(len(factor)):
        total += math.log(factor[row, row])
    return total


@inline
def whiten_rows(factor: Floats, rows: Floats) -> None:
    """Solve F' x = row for each row: what had covariance F'F becomes independent."""
    count, size = rows.shape
    _trsm((_LEFT, _LOWER, _PLAIN, _PLAIN, size, count, 1.0, factor, size, rows, size))


@jit
def whiten_many_rows(factor: Floats, rows: Floats) -> None:
    """As `whiten_rows`, but skips leading zeros, which whitening keeps."""
    size = len(factor)
    for first in range(0, len(rows), _BAND):
        band = rows[first : first + _BAND]
        skip = _leading_zeros(band)
        tail, corner = band.reshape(-1)[skip:], factor.reshape(-1)[skip * (size + 1) :]
        width = size - skip
        _trsm((_LEFT, _LOWER, _PLAIN, _PLAIN, width, len(band), 1.0, corner, size, tail, size))


@inline
def whiten(factor: Floats, vector: Floats) -> None:
    """Solve F' x = vector."""
    _trsv((_LOWER, _PLAIN, _PLAIN, len(vector), factor, len(vector), vector, 1))


@inline
def back_substitute(factor: Floats, vector: Floats) -> None:
    """Solve F x = vector. After `whiten`, this completes a solve with F'F."""
    _trsv((_LOWER, _TRANSPOSED, _PLAIN, len(vector), factor, len(vector), vector, 1))


@inline
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total
