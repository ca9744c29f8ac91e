"""Iterative refinement of least squares, with products in more than the working precision.

Each factor is split into leading bits on a common grid, whose products add up exactly, and a small
rest. The estimates then come close to the exact solution for the data as stored.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.inputs import is_symbolic
from jaxreg._core.numeric import matmul, once, power_of_two
from jaxreg.inference.design import Basis, model_matrix
from jaxreg.inference.sums import largest, weighted_sum

_STEPS = 2


def _subtraction_error(a: Array, b: Array) -> Array:
    """What rounding takes from a - b, by Knuth's two-sum."""
    difference = a - b
    kept = difference - a
    return (a - (difference - kept)) - (b + kept)


def _unit(x: Array) -> Array:
    return power_of_two(largest(x, 0))


def _leading(x: Array, grid: Array | float) -> Array:
    """x, which is below 2 in size, in steps of 1 / grid."""
    return jnp.round(x * grid) / grid


def _grid(model: Array) -> Array | float:
    """The finest power of two on which products add up exactly along either axis."""
    mantissa = jnp.finfo(model.dtype).nmant
    if is_symbolic(model.shape[0]):
        length = 32 - lax.clz(jnp.maximum(jnp.asarray(model.shape[0], jnp.int32), model.shape[1]))
        return (1 << jnp.maximum((mantissa - length) // 2 - 1, 0)).astype(model.dtype)
    return 2.0 ** max((mantissa - max(model.shape).bit_length()) // 2 - 1, 0)


def refine(
    X: Array, Y: Array, level: Array, weights: Array, basis: Basis, theta: Array
) -> tuple[Array, Array]:
    """Better (q, m) coefficients of `model_matrix` for Y - level, and their (n, m) residuals."""
    model = model_matrix(X, basis.centre)
    grid, unit = _grid(model), _unit(model)
    high = once(_leading(model / unit, grid))
    low = model / unit - high
    if basis.centre is not None:
        low += jnp.pad(_subtraction_error(X, basis.centre), [(0, 0), (1, 0)]) / unit
    root = basis.root * unit

    def product(factor: Array, axis: int) -> tuple[Array, Array]:
        """`factor` contracted with this axis of the model: the exact part, and the rest."""
        size = _unit(factor)
        head = _leading(factor / size, grid) * size

        def times(a: Array, b: Array) -> Array:
            if axis == 0 and b.shape[1] == 1:
                return weighted_sum(b[:, 0], a)[:, None]
            return matmul(a if axis else a.T, b)

        return times(high, head), times(high, factor - head) + times(low, factor)

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The first turn has no residuals yet, and only makes them.
        theta, residuals = state
        scores = jnp.add(*product(residuals * weights[:, None], 0))
        change = matmul(root.T, matmul(root, scores))
        theta += jnp.where(jnp.isfinite(change).all(0), change, 0)
        exact, rest = product(theta, 1)
        return theta, ((Y - level) - exact) + (_subtraction_error(Y, level) - rest)

    start = (theta * unit[:, None], jnp.zeros_like(Y))
    theta, residuals = lax.fori_loop(0, _STEPS + 1, step, start)
    return theta / unit[:, None], residuals
