"""Approximate inverses of the penalised Hessian at several lambdas, from the Hessian at one.

Each takes that lambda, its coefficients and which of them move, and then which move at each of the
lambdas to be served.
"""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxreg._base.numeric import eps, ratio
from jaxreg._model.gram import GramProblem
from jaxreg._model.least_squares import LeastSquares
from jaxreg._model.penalty import Penalty
from jaxreg._model.problems import Problem

Operator: TypeAlias = Callable[[Array], Array]  # on (k, p)

_MOST_KERNEL_ROWS = 4000


def minute_ridge(penalty: Penalty) -> Array:
    """(p,) far above rounding and far below any curvature that matters, in the ridge's shape."""
    shape = jnp.where(penalty.l2 > 0, ratio(penalty.l2, penalty.l2.mean()), 1)
    return eps(shape) ** 0.575 * jnp.clip(shape, 1e-2, 1e2)


def _factor(matrix: Array) -> Array:
    """The lower Cholesky factor, or the identity if rounding leaves none."""
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jnp.where(jnp.isnan(lower[-1, -1]), jnp.eye(len(matrix), dtype=matrix.dtype), lower)


def by_cholesky(
    problem: Problem, penalty: Penalty, lam: Array, coef: Array, leading: Array, moving: Array
) -> Operator:
    """Coefficients are ordered as they enter the path, which makes leading blocks of one factor
    the factors at other lambdas. Each coefficient that has left again costs an iteration.
    """
    assert not isinstance(problem, LeastSquares)
    hessian, size = problem.hessian(coef, jnp.bool_(True)), len(coef)
    if len(hessian) < size:
        hessian = jnp.kron(jnp.eye(penalty.outputs, dtype=coef.dtype), hessian)
    if penalty.grouped:
        hessian += jax.jacfwd(penalty.gradient)(coef, lam)
    ridge = minute_ridge(penalty) + (0 if penalty.grouped else lam * penalty.l2)
    # The others may well be redundant beside the leading ones.
    ridge += jnp.where(leading, 0, jnp.where(moving.any(0), eps(coef) ** 0.375, 1))

    order = jnp.argsort(-(moving.sum(0) + len(moving) * leading)).astype(jnp.int32)
    position = jnp.zeros_like(order).at[order].set(jnp.arange(size, dtype=order.dtype))
    lower = _factor(hessian[order][:, order] + jnp.diag(ridge[order]))
    reach = jnp.arange(size) <= jnp.where(moving, position, -1).max(1, keepdims=True)

    def divide(vectors: Array, transpose: bool) -> Array:
        return lax.linalg.triangular_solve(
            lower, vectors.T, left_side=True, lower=True, transpose_a=transpose
        ).T

    def inverse(residual: Array) -> Array:
        whitened = jnp.where(reach, divide(residual[:, order], False), 0)
        return divide(whitened, True)[:, position]

    return inverse


def by_kernel(
    problem: Problem, penalty: Penalty, lam: Array, coef: Array, leading: Array, moving: Array
) -> Operator:
    """For more columns than can be factorised: Woodbury's identity on the ridge term."""
    ridge = lam * penalty.l2
    if isinstance(problem, GramProblem) or problem.design.n_rows > _MOST_KERNEL_ROWS:
        return lambda residual: residual / (1 + ridge)

    q = len(coef) // penalty.outputs
    inside = leading.reshape(-1, q).any(0)
    softness = jnp.where(inside, 1 / jnp.maximum(ridge[:q], 30 * eps(coef) ** 0.5), 0)
    design = dataclasses.replace(problem.design, root_weights=problem.root_curvature(coef))
    kernel = design.kernel(softness)
    lower = _factor(kernel + jnp.eye(len(kernel), dtype=kernel.dtype))

    def inverse(residual: Array) -> Array:
        rows = residual.reshape(-1, q)
        dual = cho_solve((lower, True), design.times(rows * softness).T).T
        within = softness * (rows - design.correlate(dual))
        return jnp.where(inside, within, rows / (1 + ridge[:q])).reshape(residual.shape)

    return inverse
