"""The inverse Cholesky factor of a cross-product matrix."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.numeric import diagonal, entry, once
from jaxreg.inference.sums import summed

_MOST_BY_ELIMINATION = 64  # columns; beyond that LAPACK is quicker


def inverse_root(matrix: Array) -> tuple[Array, Array]:
    """The lower triangle R with R' R = inverse of `matrix`, and each column's variance inflation.

    The inflation is how much rounding errors grow. It is not finite if `matrix` is singular.
    """
    scale = once(lax.rsqrt(diagonal(matrix)))
    unit = matrix * scale[:, None] * scale
    if not control.on_cpu() or len(matrix) > _MOST_BY_ELIMINATION:
        factor = lax.linalg.cholesky(unit, symmetrize_input=False)
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        root = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    else:
        root = _by_elimination(unit)
    return root * scale, summed(root**2, 0)


def _by_elimination(matrix: Array) -> Array:
    """Gaussian elimination that keeps the inverse of L, from L D L', in the entries it clears."""
    index = jnp.arange(len(matrix), dtype=jnp.int32)

    def clear_column(j: Array, work: Array) -> Array:
        row = once(entry(work, j))
        multipliers = once(jnp.where(index > j, row / entry(row, j), 0))
        return work - multipliers[:, None] * once(jnp.where(index == j, row + 1, row))

    work = lax.fori_loop(0, len(matrix) - 1, clear_column, matrix)
    inverse = jnp.where(index[:, None] > index, work, index[:, None] == index)
    return inverse * once(lax.rsqrt(diagonal(work)))[:, None]
