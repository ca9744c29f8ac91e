"""`knn`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Status, first_broken, raise_if_bad
from jaxreg.inference.arguments import LEAST_SQUARES_RULES, Argument, per_fit
from jaxreg.neighbours.metric import candidates
from jaxreg.neighbours.search import block_size, neighbour_means


@pytree
class Neighbours:
    """The rows of a nearest-neighbour regression."""

    X: Array  # (n, p)
    y: Array  # (n,)
    k: Array  # ()
    status: Array  # () a `Status` code
    most: int = static()  # the neighbours searched for, at least k
    standardize: bool = static()

    per_response = ()

    def predict(self, X: ArrayLike) -> Array:
        """(m,) the mean y of the k nearest rows to each row of X; NaN where that is not finite."""
        rows = inputs.new_rows(X, self.X.shape[-1])
        return per_fit(_predict, self, Argument("X", inputs.as_dtype(rows, self.X.dtype), 2))


def _predict(fit: Neighbours, queries: Array) -> Array:
    (m, p), n = queries.shape, len(fit.y)
    rows = candidates(fit.X, fit.y, jnp.ones(n, bool), fit.standardize, fit.most)
    size = block_size(n, max(m, 1))

    def for_block(block: Array) -> Array:
        return neighbour_means(block, rows, n, fit.most)[:, fit.k - 1]

    blocks = jnp.pad(queries, [(0, -m % size), (0, 0)]).reshape(-1, size, p)
    usable = (fit.status < Status.BAD_X) & (fit.k > 0)
    return jnp.where(usable, lax.map(for_block, blocks).ravel()[:m], jnp.nan)


def checked_rows(X: ArrayLike, y: ArrayLike) -> tuple[Any, Any]:
    design = inputs.matrix("X", X)
    response = inputs.vector("y", y, len(design), "row")
    dtype = inputs.float_dtype(design, response)
    return inputs.as_dtype(design, dtype), inputs.as_dtype(response, dtype)


@functools.partial(jax.jit, static_argnums=(2, 3))
def neighbours_of(X: Array, y: Array, k: int, standardize: bool) -> Neighbours:
    status = first_broken(LEAST_SQUARES_RULES, {"X": X, "y": y})
    return Neighbours(X, y, jnp.int32(k), status, k, standardize)


def knn(X: ArrayLike, y: ArrayLike, k: int = 5, *, standardize: bool = True) -> Neighbours:
    """Predict y by its mean over the k rows of X that are nearest in Euclidean distance.

    Args:
        X: (n, p) predictors.
        y: (n,) response.
        k: The number of neighbours. Rows tied for the last places share them equally.
        standardize: Whether to measure each column in its standard deviations.

    Returns:
        `Neighbours`. A bad value sets `status` and makes predictions NaN; a plain call raises.
    """
    design, response = checked_rows(X, y)
    if (k := inputs.count("k", k)) > len(design):
        raise ValueError(f"k must be at most the {len(design)} rows of X, not {k}.")
    fit = neighbours_of(design, response, k, inputs.flag("standardize", standardize))
    raise_if_bad(fit.status, LEAST_SQUARES_RULES, {"X": design, "y": response})
    return fit
