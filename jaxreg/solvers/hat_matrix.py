"""Ridge's degrees of freedom and leverages by plain formulas, one lambda at a time.

The spectrum gives them quicker, but its eigenvectors have no derivatives where eigenvalues tie.
"""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxreg._core import control
from jaxreg._core.numeric import eps, matmul
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.solvers.row_space import divide_columns


def _factor(problem: GramProblem, penalty: ScaledPenalty, lam: Array) -> Array:
    free = penalty.included
    ridge = jnp.where(free, lam * penalty.l2 + 16 * len(free) * eps(lam), 1)
    return jnp.linalg.cholesky(problem.gram * free[:, None] * free + jnp.diag(ridge))


def _wide_diagonal(
    problem: LeastSquares, penalty: ScaledPenalty, lambdas: Array, n_kept: int
) -> Array:
    free, columns = penalty.included, problem.design.dense()
    kept, inverse_ridge = divide_columns(penalty.l2, free, n_kept)
    kernel, n = matmul(columns.T * inverse_ridge, columns), columns.shape[1]
    border = columns[kept] * free[kept, None]
    corner = jnp.diag(jnp.where(free, -penalty.l2, -1)[kept])

    def at(lam: Array) -> Array:
        lam += 16 * eps(lam) * jnp.trace(kernel)
        ridged = kernel + lam * jnp.eye(n, dtype=lam.dtype)
        system = jnp.block([[ridged, border.T], [border, corner]])
        return 1 - lam * jnp.diagonal(jnp.linalg.inv(system))[:n]

    return control.each(at, lambdas, entries=(n + n_kept) ** 2)


def trace(
    n_kept: int, problem: GramProblem | LeastSquares, penalty: ScaledPenalty, lambdas: Array
) -> Array:
    """(k,) without the intercept."""
    if isinstance(problem, LeastSquares):
        return _wide_diagonal(problem, penalty, lambdas, n_kept).sum(1)
    free = penalty.included

    def at(lam: Array) -> Array:
        factor = (_factor(problem, penalty, lam), True)
        return jnp.trace(cho_solve(factor, problem.gram * free[:, None] * free))

    return control.each(at, lambdas, entries=problem.gram.size)


def diagonal(
    n_kept: int,
    problem: GramProblem | LeastSquares,
    penalty: ScaledPenalty,
    lambdas: Array,
    rows: Array,
    weights: Array,
) -> Array:
    """(k, n) without the intercept, given all the standardised `rows`."""
    if isinstance(problem, LeastSquares):
        return _wide_diagonal(problem, penalty, lambdas, n_kept)
    columns = (rows * penalty.included).T

    def at(lam: Array) -> Array:
        whitened = solve_triangular(_factor(problem, penalty, lam), columns, lower=True)
        return weights * (whitened**2).sum(0)

    return control.each(at, lambdas, entries=rows.size)
