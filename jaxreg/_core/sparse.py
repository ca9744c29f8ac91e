"""Sparse matrices as they come in: from SciPy or `jax.experimental.sparse` to one plain form."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.pytree import pytree, static

MAX_STORED = 2**30  # packing pads them, and JAX indexes with 32 bits
# A matrix with no more entries than this is made dense: that compiles and runs sooner.
MOST_TO_FILL = 2**18
_INDEX = np.dtype(np.int32)


@pytree
class SparseMatrix:
    """Entries sorted by row, none repeated. Padding follows, with value 0 and row n, column p."""

    values: Array
    row: Array
    column: Array
    by_column: Array  # the order that sorts the entries by column
    shape: tuple[int, int] = static()

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __len__(self) -> int:
        return self.shape[0]


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr") or type(value).__module__.startswith("jax.experimental.sparse")


def checked(name: str, value: Any) -> Any:
    """`inputs.matrix`, but a sparse matrix is allowed, and left as it is."""
    if not is_sparse(value):
        return inputs.matrix(name, value)
    if len(value.shape) != 2 or 0 in value.shape or max(value.shape) > MAX_STORED:
        raise ValueError(
            f"{name} must have shape (rows, columns), each from 1 to {MAX_STORED:,}, not "
            f"{value.shape}."
        )
    inputs.numbers(name, np.zeros(0, value.dtype))
    return value


def as_dtype(name: str, value: Any, dtype: np.dtype) -> Any:
    """`inputs.as_dtype` of a `checked` matrix. A large sparse one becomes a `SparseMatrix`."""
    if not is_sparse(value):
        return inputs.as_dtype(value, dtype)
    small = math.prod(value.shape) <= MOST_TO_FILL
    if not hasattr(value, "tocsr"):
        value = value.to_bcoo() if hasattr(value, "to_bcoo") else value
        if not hasattr(value, "update_layout"):
            raise TypeError(f"{name} must be BCOO or BCSR, not {type(value).__name__}.")
        with jax.ensure_compile_time_eval():
            value = value.update_layout(n_batch=0, n_dense=0)
        if inputs.any_traced(value):
            return value.astype(dtype).todense() if small else _from_traced(value.astype(dtype))
        value = _as_scipy(value)
    if small:
        return inputs.as_dtype(value.toarray(), dtype)
    return _from_scipy(name, value.tocsr(), dtype)


def _as_scipy(matrix: Any) -> Any:
    from scipy.sparse import coo_array

    indices = np.asarray(matrix.indices)
    real = (indices < matrix.shape).all(1)  # BCOO pads with indices that are out of bounds
    return coo_array((np.asarray(matrix.data)[real], indices[real].T), matrix.shape)


def _from_scipy(name: str, matrix: Any, dtype: np.dtype) -> SparseMatrix:
    if matrix.nnz > MAX_STORED:
        raise ValueError(f"{name} stores {matrix.nnz:,} entries; the limit is {MAX_STORED:,}.")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    (n, p), count = matrix.shape, int(matrix.nnz)
    # Rounded up by at most an eighth, so that similar matrices share a compiled program.
    step = max(1 << max(count.bit_length() - 4, 0), 256)
    size = max(-(-count // step), 1) * step
    positions = np.arange(size, dtype=np.int32)
    numbered = type(matrix)((positions[:count], matrix.indices, matrix.indptr), matrix.shape)

    def padded(values: np.ndarray, fill: Any, dtype: np.dtype = _INDEX) -> Any:
        result = inputs.aligned_empty((size,), dtype)
        result[:count], result[count:] = values, fill
        return result

    return SparseMatrix(
        values=padded(matrix.data[:count], 0, dtype),
        row=padded(np.repeat(np.arange(n, dtype=np.int32), np.diff(matrix.indptr)), n),
        column=padded(matrix.indices[:count], p),
        by_column=padded(numbered.tocsc().data, size - 1),
        shape=(int(n), int(p)),
    )


@jax.jit
def _from_traced(matrix: Any) -> SparseMatrix:
    matrix = matrix.sum_duplicates(nse=max(matrix.nse, 1))
    row, column = matrix.indices.astype(jnp.int32).T
    real = (row < matrix.shape[0]) & (column < matrix.shape[1])
    row, column = jnp.where(real, row, matrix.shape[0]), jnp.where(real, column, matrix.shape[1])
    by_column = jnp.argsort(column).astype(jnp.int32)
    return SparseMatrix(jnp.where(real, matrix.data, 0), row, column, by_column, matrix.shape)
