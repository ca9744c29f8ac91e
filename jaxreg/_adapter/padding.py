"""Round shapes up, so that a new number of rows or columns rarely compiles anew; and compute in
float64, whatever the user's setting.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from jaxreg._core import inputs, program, sparse
from jaxreg._core.host import cores
from jaxreg._core.modes import under_default_modes
from jaxreg._core.precision import float64, in_float64
from jaxreg.cv.schemes import GroupKFold, KFold, Labels, Scheme, partition_of, typical_size
from jaxreg.cv.splits import Splits

R = TypeVar("R")

_ALIGNMENT = 64  # bytes; XLA borrows such memory, and copies any other
_FEWEST_ROWS = 256
_SMALL, _LARGE = 2**15, 2**20  # entries
_FEWEST_COLUMNS = 32
# Threads that copy shorter runs than these spend their time waiting for the GIL.
_BLOCK_ROWS, _FEWEST_PER_THREAD, _MOST_THREADS = 20_000, 4000, 8


def n_rows(n: int, p: int) -> int:
    """Twice as many rows at most for a small fit, a quarter more, or for a large one 1/16 more."""
    if max(n, _FEWEST_ROWS) * max(p, 1) <= _SMALL:
        return max(1 << (n - 1).bit_length(), _FEWEST_ROWS)
    step = max((1 << max(n, 1).bit_length() - 1) // (4 if n * p <= _LARGE else 16), 1)
    # Strides that are multiples of a large power of two collide in the cache, and cost a fifth.
    step -= 8 * (step >= 128)
    return -(-n // step) * step


def _aligned(shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
    is_small = math.prod(shape) * np.dtype(dtype).itemsize < _SMALL
    return np.empty(shape, dtype) if is_small else inputs.aligned_empty(shape, np.dtype(dtype))


def is_borrowable(array: np.ndarray) -> bool:
    """Whether XLA can read it where it is."""
    is_aligned = array.nbytes < _SMALL or array.ctypes.data % _ALIGNMENT == 0
    return array.dtype == float and array.flags.c_contiguous and is_aligned


def allocate(n: int, p: int) -> np.ndarray:
    """Room for n rows and their padding."""
    return _aligned((n_rows(n, p), p))


def in_blocks(fill: Callable[[slice], None], n: int, p: int) -> None:
    """Call `fill` on runs of the n rows. NumPy's copies release the GIL, so threads share them."""
    threads = min(cores(), _MOST_THREADS, n // _FEWEST_PER_THREAD, n * p // _LARGE) or 1

    def share(k: int) -> None:
        first, last = k * n // threads, (k + 1) * n // threads
        for start in range(first, last, _BLOCK_ROWS):
            fill(slice(start, min(start + _BLOCK_ROWS, last)))

    if threads == 1:
        return share(0)
    program.in_threads(share, range(threads), threads)


def repeat_row(X: np.ndarray, n: int) -> np.ndarray:
    """Fill the padding with the first row: a loss can overflow on a row that is made up."""
    X[n:] = X[0] if n else 0
    return X


def padded(X: np.ndarray, p: int | None = None) -> np.ndarray:
    """A copy of X with padding rows, and with columns of 0 up to `p`."""
    n, own = X.shape
    result = allocate(n, p or own)
    result[:, own:] = 0

    def fill(block: slice) -> None:
        result[block, :own] = X[block]

    in_blocks(fill, n, own)
    return repeat_row(result, n)


def _with_empty_rows(X: Any) -> Any:
    """For a SciPy matrix, whose entries it shares if they are stored by row."""
    X, size = X.tocsr().astype(float, copy=False), n_rows(*X.shape)
    starts = extended(X.indptr, size + 1, X.indptr[-1])
    return type(X)((X.data, X.indices, starts), (size, X.shape[1]))


def extended(values: Any, size: int, fill: Any = None) -> Any:
    """`values` lengthened to `size` with `fill`, or else with its first entry. None stays None."""
    if values is None:
        return None
    values = np.asarray(values)
    result = _aligned((size, *values.shape[1:]), values.dtype)
    result[: len(values)] = values
    result[len(values) :] = fill if fill is not None else values[0] if len(values) else 0
    return result


@dataclasses.dataclass(frozen=True)
class Sample:
    """The arguments of a fit. Any rows from n on, and any columns from p on, are padding."""

    X: Any
    y: np.ndarray
    weights: Any  # None for all 1, until it is padded
    offset: np.ndarray | None
    family: Any
    n: int
    p: int

    @staticmethod
    def of(X: Any, y: Any, weights: Any, offset: Any, family: Any) -> "Sample":
        """X alone may have its padding rows already."""
        return Sample(X, y, weights, offset, family, len(y), X.shape[1])

    def padded(self, columns: bool = False) -> "Sample":
        """In float64, with rows of weight 0; with `columns`, a small one gets columns of 0 too."""
        X, n, p = self.X, self.n, self.p
        width = max(p, 1)  # a fit needs a column, even if only an aliased one
        if columns and n * max(p, _FEWEST_COLUMNS) <= _SMALL and p <= 4 * _FEWEST_COLUMNS:
            width = max(1 << (p - 1).bit_length(), _FEWEST_COLUMNS)
        if sparse.is_sparse(X):
            X = padded(X.toarray(), width) if n * p <= sparse.MOST_TO_FILL else _with_empty_rows(X)
        elif width > p or len(X) != n_rows(n, p) or not is_borrowable(X):
            X = padded(X[:n], width)
        size = X.shape[0]
        y, offset, rows = (extended(x, size) for x in (self.y, self.offset, np.arange(n)))
        weights = extended(
            np.broadcast_to(1.0, n) if self.weights is None else self.weights, size, 0
        )
        return Sample(X, y, weights, offset, self.family.take_rows(rows), n, p)

    def trimmed(self) -> "Sample":
        """One that was padded, without those rows."""
        n, family = self.n, self.family.take_rows(slice(self.n))
        offset = None if self.offset is None else self.offset[:n]
        return Sample(self.X[:n], self.y[:n], self.weights[:n], offset, family, n, self.p)

    def spreads(self, most: int | None = None) -> np.ndarray:
        """(p,) the columns' weighted standard deviations, from at `most` so many rows."""
        weights = np.ones(self.n) if self.weights is None else self.weights
        rows = np.flatnonzero(weights)
        if most is not None and len(rows) > most:
            rows = np.random.default_rng(0).choice(rows, most, replace=False)
        X, shares = self.X[rows].astype(float, copy=False), weights[rows] / weights[rows].sum()
        if sparse.is_sparse(X):
            return np.sqrt(np.maximum(shares @ X.multiply(X) - (shares @ X) ** 2, 0))
        X -= shares @ X
        return np.sqrt(np.einsum("i,ij,ij->j", shares, X, X))


def can_be_padded(scheme: Scheme) -> bool:
    """Whether it holds out every row once, in a number of folds that does not depend on n."""
    is_plain = isinstance(scheme, KFold) and scheme.repeats == 1
    return is_plain or isinstance(scheme, Labels | GroupKFold)


@dataclasses.dataclass(frozen=True, eq=False)
class Padded(Scheme):
    """The folds of `scheme` on the first `n` rows. The other rows even out their sizes."""

    scheme: Scheme
    n: int

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        own = self.scheme.layout(self.n, key, None if classes is None else classes[: self.n])
        starts, stops = np.asarray(own.test).T
        smallest_first = np.argsort(stops - starts, kind="stable")
        fold = np.sort(np.resize(smallest_first, n - self.n))
        order = np.insert(np.asarray(own.order), stops[fold], np.arange(self.n, n))
        edges = np.append(0, stops + np.bincount(fold, minlength=len(stops)).cumsum())
        return partition_of(order, edges, typical_size(edges))


compute = under_default_modes(in_float64)


def lent(X: Any) -> Any:
    """A large padded array as one of JAX's that shares its memory. A fit would copy NumPy's."""
    if not isinstance(X, np.ndarray) or X.size < _SMALL:
        return X
    with float64():
        return jax.device_put(X.view(), may_alias=True)


def by_rows(function: Callable[..., R], *arrays: Any) -> R:
    """`compute` for a jitted function of each row alone, so that most lengths share a program."""
    arrays = tuple(np.asarray(x, float) for x in arrays)
    n = len(arrays[0])
    results = compute(function, *(extended(x, n_rows(n, 1)) for x in arrays))
    return jax.tree.map(lambda x: x[:n].copy(), results)
