"""Orthogonalisation of columns in their given order, which drops those that earlier ones span."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import entry, eps, matmul, power_of_two, with_entry
from jaxreg.inference.sums import norm

_DATA_ROUNDING = 8  # in eps: how exactly the values of a derived column can be expected to fit
_ARITHMETIC = 16  # in eps: what a factorisation leaves of a column that is exactly aliased
_MOST_ERROR_GROWTH = 2e4  # in float32; standard errors then still have three or four digits
_NEARLY_DEPENDENT = 300  # the same measure


def factorise(model: Array, removed: Array) -> tuple[Array, Array, Array, Array]:
    """`orthogonalise` for a model matrix in any units, and whether it is too rough for float32.

    `removed` is the length that centring took from each column.
    """
    lengths, single = norm(model, axis=0), model.dtype == jnp.float32
    unit = power_of_two(lengths + removed)
    columns = (model / unit).T
    # In float32, the usual margin for the rounding of the data would take in years squared.
    sizes = (lengths + removed / (16 if single else 1)) / unit
    directions, root, aliased = orthogonalise(columns, sizes)
    is_rough = _exceeds_float32(columns, directions, root, aliased) if single else jnp.bool_(False)
    return directions, root / unit, aliased, is_rough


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


def _exceeds_float32(columns: Array, directions: Array, root: Array, aliased: Array) -> Array:
    """Whether `orthogonalise` kept a column too near the others, or may have dropped a real one."""
    lengths, parts = jnp.linalg.norm(columns, axis=1), matmul(columns, directions.T)
    left = jnp.linalg.norm(columns - matmul(parts, directions), axis=1)
    terms = jnp.abs(matmul(parts, root)) * lengths
    growth = jnp.linalg.norm(root * lengths, axis=0)
    above_rounding = left > _ARITHMETIC * eps(root) * (lengths + terms.sum(1))
    # After nearly dependent columns, as in a polynomial, rounding hides what a further one adds.
    hidden = ((terms > lengths[:, None] / 100) & (growth > _NEARLY_DEPENDENT)).any(1)
    return (aliased & (above_rounding | hidden)).any() | (growth > _MOST_ERROR_GROWTH).any()
