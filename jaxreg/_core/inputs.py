"""Turning arguments into arrays. Wrong types and shapes raise here, while tracing."""

import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax import Array

ArrayLike: TypeAlias = Array | npt.ArrayLike

MAX_ENTRIES = 2**31 - 1  # JAX indexes with 32 bits
_ALIGNMENT = 64  # XLA's CPU runtime borrows host memory that is aligned to this many bytes
_LARGE = 2**20  # bytes
_WHOLE_IN_FLOAT32 = 2**24


def is_traced(x: Any) -> bool:
    return isinstance(x, jax.core.Tracer)


def is_symbolic(size: Any) -> bool:
    """Whether `size` is left open by `jax.export`. `len` refuses such a size: read `.shape`."""
    return jax.export.is_symbolic_dim(size)


def untraced(x: Any) -> Any:
    """What lies under the tracers of a plain `vmap` or `grad`. Under those of `jit`, no array."""
    while is_traced(x):
        x = getattr(x, "primal" if hasattr(x, "primal") else "val", None)
    return x


def any_traced(*trees: Any) -> bool:
    return any(map(is_traced, jax.tree.leaves(trees)))


def numbers(name: str, value: Any) -> Any:
    """`value` as a NumPy or JAX array of real numbers, with its data left where it is."""
    if isinstance(value, str) and "~" in value:
        raise TypeError(
            f"{name} is a formula, but this function takes arrays. lm fits least squares from a "
            "formula, and model_matrix(formula, data) gives the X and y of one."
        )
    if not isinstance(value, Array):
        if isinstance(value, list | tuple) and any(map(is_traced, value)):
            return jnp.asarray(value)
        if np.ma.is_masked(value):
            position = np.argwhere(np.ma.getmaskarray(value))[0].tolist()
            raise ValueError(f"{name}{position} is masked. Drop or fill the missing values.")
        try:
            array = np.asarray(value)
            value = array.astype(float) if array.dtype == object else array
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{name} must be a dense, rectangular array of numbers, but this "
                f"{type(value).__name__} is not: {error}"
            ) from None
    if not any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.floating, jnp.integer, bool)):
        kind = "text" if value.dtype.kind in "SUT" else value.dtype
        raise TypeError(f"{name} must hold real numbers, not {kind}.")
    return value


def matrix(name: str, value: Any) -> Any:
    array = numbers(name, value)
    if array.ndim != 2:
        hint = f" For one predictor, pass {name}.reshape(-1, 1)." if array.ndim == 1 else ""
        hint += " For a batch, use jax.vmap." if array.ndim > 2 else ""
        raise ValueError(f"{name} must have shape (rows, columns), not {array.shape}.{hint}")
    if 0 in array.shape:
        raise ValueError(f"{name} must have at least one row and one column, not {array.shape}.")
    if not is_symbolic(array.size) and array.size > MAX_ENTRIES:
        raise ValueError(
            f"{name} has shape {array.shape}, more than the limit of {MAX_ENTRIES:,} entries."
        )
    return array


def vector(name: str, value: Any, length: int, per: str, *, or_scalar: bool = False) -> Any:
    """One value per row or column of X. A single column is taken as a vector."""
    array = numbers(name, value)
    if array.shape not in [(length,), (length, 1)] and not (or_scalar and array.ndim == 0):
        raise ValueError(
            f"{name} must have one value per {per} of X, shape ({length},), not {array.shape}."
        )
    return array[:, 0] if array.ndim == 2 else array


def labels(name: str, value: Any, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, and the position of each row's label among them."""
    if is_traced(value):
        raise TypeError(f"{name} must be concrete, not traced by jit or vmap.")
    array = np.asarray(value)
    if array.shape not in [(n,), (n, 1)]:
        raise ValueError(
            f"{name} must have one label per row of X, shape ({n},), not {array.shape}."
        )
    try:
        values, codes = np.unique(array.ravel(), return_inverse=True)
        missing = values != values
    except TypeError as error:
        raise TypeError(f"{name} must be labels of one type, none missing: {error}") from None
    if missing.any():
        raise ValueError(f"{name}[{missing[codes].argmax()}] is missing.")
    return values, codes


def offset(name: str, value: Any, n: int, outputs: int | None) -> Any:
    """A scalar, or one value for each row and output."""
    if outputs is None:
        return vector(name, value, n, "row", or_scalar=True)
    array = numbers(name, value)
    if array.shape not in [(), (n, outputs)]:
        raise ValueError(f"{name} must have shape {(n, outputs)}, not {array.shape}.")
    return array


def scalar(name: str, value: Any) -> Any:
    array = numbers(name, value)
    if array.ndim:
        raise ValueError(f"{name} must be a single number, not an array of shape {array.shape}.")
    return array


def count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number that sets a shape, and so cannot be traced."""
    if is_traced(value):
        raise TypeError(f"{name} sets a shape, so it must be static under jit and vmap.")
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}.") from None
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}.")
    return number


def flag(name: str, value: Any) -> bool:
    if is_traced(value):
        raise TypeError(f"{name} chooses the program, so it must be static under jit and vmap.")
    if not isinstance(value, int | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choice(name: str, value: Any, options: Iterable[str]) -> str:
    options = list(options)
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def float_dtype(*arrays: Any) -> np.dtype:
    """The dtype of a fit: the widest float among `arrays`, and at least float32."""
    return jax.dtypes.canonicalize_dtype(np.float32 if is_single(*arrays) else np.float64)


def is_single(*arrays: Any) -> bool:
    """Whether some of `arrays` are floats, and float32 holds all of them."""
    floats = [a.dtype for a in arrays if jnp.issubdtype(a.dtype, jnp.floating)]
    if not floats or any(dtype.itemsize > 4 for dtype in floats):
        return False
    # Labels and counts beside a float32 X leave it so, but timestamps would be rounded.
    whole = [a for a in arrays if isinstance(a, np.ndarray) and a.dtype.kind in "iu"]
    return all(
        a.itemsize < 4 or max(int(a.max(initial=0)), -int(a.min(initial=0))) <= _WHOLE_IN_FLOAT32
        for a in whole
    )


def as_dtype(array: Any, dtype: np.dtype) -> Any:
    """`array` in `dtype`, ready to be passed to a jitted function."""
    if isinstance(array, Array):
        # An explicit dtype also drops weak typing, which would compile a second program.
        ready = array.dtype == dtype and not jax.typeof(array).weak_type
        return array if ready else jnp.asarray(array, dtype)
    with np.errstate(over="ignore"):  # what overflows is reported as infinite
        if array.nbytes < _LARGE:
            return array.astype(dtype)
        # JAX would copy a misaligned array too, but several times slower: NumPy gets huge pages.
        aligned = aligned_empty(array.shape, dtype)
        np.copyto(aligned, array, casting="unsafe")
    return aligned


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Untouched memory that XLA's CPU runtime can use without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def parameters(name: str, tree: Any, dtype: np.dtype) -> Any:
    """A pytree of numbers in `dtype`. Arrays of integers are labels, and stay as they are."""

    def cast(leaf: Any) -> Any:
        array = numbers(name, leaf)
        return array if array.ndim and array.dtype.kind in "iu" else as_dtype(array, dtype)

    return jax.tree.map(cast, tree)


def new_rows(X: Any, p: int) -> Any:
    """X as rows of p columns to predict at, perhaps with batch axes."""
    return check_columns(numbers("X", X), p)


def check_columns(rows: Any, p: int) -> Any:
    if rows.ndim < 2 or rows.shape[-1] != p:
        raise ValueError(f"X must have shape (rows, {p}) as in the fit, not {rows.shape}.")
    return rows
