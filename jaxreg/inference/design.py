"""The model matrix, and the factor of its cross-product that all inference is drawn from."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import matmul, once
from jaxreg._core.pytree import pytree
from jaxreg.inference.sums import fold_rows, summed


def model_matrix(X: Array, centre: Array | None, *more: Array) -> Array:
    """[1, X - centre, *more], or [X, *more] without an intercept."""
    columns = [X] if centre is None else [jnp.ones_like(X[:, :1]), once(X - centre)]
    return jnp.concatenate([*columns, *more], axis=1)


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

    def predictor(self, X: Array, theta: Array) -> Array:
        """`model_matrix @ theta`."""
        if self.centre is None:
            return matmul(X, theta)
        return matmul(X - self.centre, theta[1:]) + theta[0]

    def correlate(self, X: Array, rows: Array) -> Array:
        """`model_matrix.T @ rows.T`."""
        if self.centre is None:
            return matmul(rows, X).T
        return jnp.concatenate([rows.sum(1)[None], matmul(rows, X - self.centre).T])

    def whiten_rows(self, X: Array) -> Array:
        """(q, n) the rows of the model matrix, in these coordinates."""
        n, centre = X.shape[0], self.centre
        if centre is None:
            return matmul(self.root, X.T)

        def fill(result: Array, _: Array, x: Array, index: Array) -> Array:
            block = matmul(self.root[:, 1:], (x - centre).T) + self.root[:, :1]
            return lax.dynamic_update_slice_in_dim(result, block, index[0], axis=1)

        empty = jnp.zeros((len(self.root), n), X.dtype)
        return fold_rows(fill, empty, jnp.ones(n, X.dtype), X, jnp.arange(n)) if n != 0 else empty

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
        shift = once(summed(theta * jnp.pad(self.centre, (1, 0))[:, None], -2))[..., None, :]
        return jnp.where(jnp.arange(theta.shape[-2])[:, None] == 0, theta - shift, theta)
