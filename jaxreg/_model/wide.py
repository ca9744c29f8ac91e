"""Least squares held as its columns, for wide data. Nothing of size p by p is formed."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base.numeric import cross, matmul, once, power_of_two
from jaxreg._base.pytree import pytree
from jaxreg._base.reductions import argmax_abs, total
from jaxreg._model.data import Data
from jaxreg._model.gram import GramProblem
from jaxreg._model.scaling import Scaling

_KERNEL_BLOCK = 512  # columns per product


@pytree
class Columns:
    """[X, y] / power_of_two(size) - origin, transposed. All folds share this one copy."""

    x: Array  # (p, n)
    y: Array  # (n,)
    origin: Array  # (p + 1,)

    @staticmethod
    def of(data: Data) -> "Columns":
        # Folds correct for their own mean after each product, so the origin must be near the mean
        # of every fold. Unlike the mean, a median of three rows is, in spite of an outlier.
        present = data.weights > 0
        rank = jnp.cumsum(present)
        picks = jnp.argmax(rank > (rank[-1] * jnp.arange(1, 6, 2) // 6)[:, None], axis=1)
        unit = power_of_two(data.size)
        a, b, c = jnp.column_stack([data.X[picks], data.y[picks]]) / unit
        origin = jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c))
        x = jnp.where(present, data.X.T / unit[:-1, None] - origin[:-1, None], 0)
        return Columns(x, jnp.where(present, data.y / unit[-1] - origin[-1], 0), origin)


@pytree
class WideProblem:
    """The loss |response - Z coef|^2 / 2, where Z = root_weights * (x.T - centre) * factors."""

    x: Array  # (p, n)
    centre: Array  # (p,)
    factors: Array  # (p,)
    root_weights: Array  # (n,)
    response: Array  # (n,)

    @property
    def null_score(self) -> Array:
        return self.correlate(self.response)

    def fitted(self, coef: Array) -> Array:
        """Z coef, for `coef` of shape (..., p)."""
        coef = once(coef * self.factors)
        shift = total(coef * self.centre)[..., None]
        return (once(matmul(coef, self.x)) - shift) * self.root_weights

    def correlate(self, residual: Array) -> Array:
        """Z' residual, for `residual` of shape (..., n)."""
        residual = once(residual * self.root_weights)
        products = once(jnp.inner(residual, self.x, precision="highest"))
        return (products - total(residual)[..., None] * self.centre) * self.factors

    def score(self, coef: Array) -> Array:
        """Minus the gradient at `coef`, (..., p)."""
        return self.correlate(self.response - self.fitted(coef))

    def columns(self, index: Array) -> Array:
        """(len(index), n) columns of Z."""
        centred = self.x[index] - self.centre[index, None]
        return centred * self.factors[index, None] * self.root_weights

    def restrict(self, index: Array) -> GramProblem:
        """The same loss over the columns in `index` alone."""
        columns = self.columns(index)
        return GramProblem(matmul(columns, columns.T), matmul(columns, self.response))

    def kernel(self, diagonal: Array) -> Array:
        """(n, n) Z diag(diagonal) Z', in time proportional to the nonzeros of `diagonal`."""
        p, n = self.x.shape
        block = min(p, _KERNEL_BLOCK)
        count = jnp.count_nonzero(diagonal)
        (order,) = jnp.nonzero(diagonal, size=p + block)

        def add(k: Array, sofar: Array) -> Array:
            index = lax.dynamic_slice_in_dim(order, k * block, block)
            weights = jnp.where(k * block + jnp.arange(block) < count, diagonal[index], 0)
            columns = self.columns(index)
            return sofar + cross(columns, columns * weights[:, None])

        return lax.fori_loop(0, -(-count // block), add, jnp.zeros((n, n), diagonal.dtype))


def wide_problem(
    columns: Columns, weights: Array, size: Array, intercept: bool
) -> tuple[WideProblem, Scaling]:
    weights = weights / weights.sum()
    heaviest = argmax_abs(weights)

    def mean_and_variance(values: Array) -> tuple[Array, Array]:
        # Measured from one of its own values, a constant column has a variance of exactly 0.
        anchor = lax.dynamic_slice_in_dim(values, heaviest, 1, axis=1)
        shift = ((values - anchor) * weights).sum(1, keepdims=True)
        return (anchor + shift)[:, 0], ((values - anchor - shift) ** 2 * weights).sum(1)

    mean, variance = map(
        jnp.append, mean_and_variance(columns.x), mean_and_variance(columns.y[None])
    )
    scaling = Scaling.of(columns.origin + mean, variance, size, intercept)
    centre = mean if intercept else -columns.origin
    factors, root_weights = scaling.factors(size), jnp.sqrt(weights)
    response = (columns.y - centre[-1]) * factors[-1] * root_weights
    return WideProblem(columns.x, centre[:-1], factors[:-1], root_weights, response), scaling
