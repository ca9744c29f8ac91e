"""Orthogonalisation of columns in their given order, which drops those that earlier ones span."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base.numeric import entry, eps, matmul, with_entry

_DATA_ROUNDING = 8  # in eps: how exactly the values of a derived column can be expected to fit


def orthogonalise(columns: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Gram-Schmidt, twice over, on the rows of `columns`.

    Args:
        columns: (q, m) one column in each row, of moderate scale.
        sizes: (q,) each column's norm before centring, which sets its rounding error.

    Returns:
        The orthonormal `root @ columns`, the triangle `root`, and which columns are aliased.
        Those have rows of 0.
    """
    q, most = len(columns), min(columns.shape)
    # R's 1e-7 would drop the last term of a polynomial of degree 10.
    least_share = 1e-9 if columns.dtype == jnp.float64 else 1e-4

    def add(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        done, rank = state
        # Beside each vector stand the coefficients that make it from the columns.
        column = entry(columns, j)
        rest = jnp.append(column, jnp.arange(q) == j)
        for _ in range(2):
            rest -= matmul(matmul(done[:, :-q], rest[:-q]), done)
        length = jnp.linalg.norm(rest[:-q])
        noise = _DATA_ROUNDING * eps(rest) * (jnp.abs(rest[-q:]) * sizes).sum()
        is_new = (length > least_share * jnp.linalg.norm(column) + noise) & (rank < most)
        vector = jnp.where(is_new, rest / jnp.where(is_new, length, 1), 0)
        return (with_entry(done, rank, vector), rank + is_new), jnp.where(is_new, rank, most)

    # The spare row stays 0, and stands for every aliased column.
    start = (jnp.zeros((most + 1, columns.shape[1] + q), columns.dtype), jnp.int32(0))
    (done, _), rows = lax.scan(add, start, jnp.arange(q))
    return done[rows, :-q], done[rows, -q:], rows == most
