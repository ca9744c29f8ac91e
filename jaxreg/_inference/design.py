"""The model matrix, and the factor of its cross-product that all inference is drawn from."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base import control
from jaxreg._base.numeric import matmul, once, power_of_two
from jaxreg._base.pytree import pytree

T = TypeVar("T")


def norm(x: Array, axis: int = -1) -> Array:
    """The Euclidean norm, which overflows or underflows only if the result does."""
    unit = power_of_two(lax.stop_gradient(jnp.abs(x).max(axis, keepdims=True, initial=0)))
    return jnp.sqrt(((x / unit) ** 2).sum(axis)) * unit.squeeze(axis)


def model_matrix(X: Array, centre: Array | None, *more: Array) -> Array:
    """[1, X - centre, *more], or [X, *more] without an intercept."""
    columns = [X] if centre is None else [jnp.ones_like(X[:, :1]), once(X - centre)]
    return jnp.concatenate([*columns, *more], axis=1)


def fold_rows(update: Callable[..., T], initial: T, weights: Array, X: Array, *more: Array) -> T:
    """Call `update(result, weights, X, *more)` on blocks of rows that stay in cache."""
    n, p = X.shape
    most = max(1024 if control.on_cpu() else 2**26 // p, 2 * p)
    n_blocks = -(-n // most)
    size = -(-n // n_blocks)
    if n_blocks == 1:
        return update(initial, weights, X, *more)

    def step(k: Array, result: T) -> T:
        # The last block overlaps the one before, whose rows it gives no weight.
        start = jnp.minimum(k * size, n - size)
        own, *blocks = (lax.dynamic_slice_in_dim(x, start, size) for x in (weights, X, *more))
        return update(result, jnp.where(start + jnp.arange(size) >= k * size, own, 0), *blocks)

    return lax.fori_loop(0, n_blocks, step, initial)


@pytree
class Basis:
    """Coordinates in which the information matrix is the identity.

    The inverse information is `root.T @ root`, for the coefficients of `model_matrix`. Variances
    are then sums of squares, which keep twice the digits that the inverse itself would.
    With several outputs, coefficients are in the order of `params.ravel()`.
    """

    centre: Array | None  # (p,) close to the mean of X; None without an intercept
    root: Array  # (q, q) with rows and columns of 0 where aliased
    aliased: Array  # (q,)

    def whiten_rows(self, X: Array) -> Array:
        """(q, n) the rows of the model matrix, in these coordinates."""
        if self.centre is None:
            return matmul(self.root, X.T)
        return matmul(self.root[:, 1:], (X - self.centre).T) + self.root[:, :1]

    @property
    def params_root(self) -> Array:
        """`root` for the user's parameters, whose intercept is the value at X = 0."""
        if self.centre is None:
            return self.root
        by_term = self.root.reshape(len(self.root), len(self.centre) + 1, -1)
        return self.uncentre(by_term).reshape(self.root.shape)

    def uncentre(self, theta: Array) -> Array:
        """The user's parameters from (..., terms, outputs) coefficients of `model_matrix`."""
        if self.centre is None:
            return theta
        shift = (theta * jnp.pad(self.centre, (1, 0))[:, None]).sum(-2, keepdims=True)
        return jnp.where(jnp.arange(theta.shape[-2])[:, None] == 0, theta - shift, theta)
