"""Approximate inverses of the penalised Hessian at several lambdas, from the Hessian at one.

Each takes the optimum at those lambdas, and the position of that one, the lead.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxreg._core.numeric import eps, matmul, once, ratio
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import Problem, full_hessian
from jaxreg.problems.least_squares import GramProblem


class Optimum(NamedTuple):
    problem: Problem
    penalty: ScaledPenalty
    lambdas: Array  # (k,)
    coef: Array  # (k, p)
    free: Array  # (k, p)

    def net_score(self) -> Array:
        """Minus the gradient along the free coefficients."""
        problem, penalty, lambdas, coef, free = self
        return jnp.where(free, problem.score(coef) - penalty.gradient(coef, lambdas), 0)

    def at(self, slots: Array) -> Self:
        lambdas, coef, free = (values[slots] for values in self[2:])
        return self._replace(lambdas=lambdas, coef=coef, free=free)

    @property
    def in_use(self) -> Array:
        """Coefficients at a bound do not move, but they are part of the fit."""
        return self.free | (self.coef != 0)

    def columns_in_use(self) -> Array:
        return self.in_use.reshape(len(self.coef), self.penalty.outputs, -1).any(1)


Operator: TypeAlias = Callable[[Array], Array]  # on (k, p)

_MOST_KERNEL_ROWS = 4000


def minute_ridge(penalty: ScaledPenalty) -> Array:
    """(p,) far above rounding and far below any curvature that matters, in the ridge's shape."""
    shape = jnp.where(penalty.l2 > 0, ratio(penalty.l2, penalty.l2.mean()), 1)
    return eps(shape) ** 0.575 * jnp.clip(shape, 1e-2, 1e2)


def _factor(matrix: Array) -> Array:
    """The lower Cholesky factor, or the identity if rounding leaves none."""
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jnp.where(jnp.isnan(lower[-1, -1]), jnp.eye(len(matrix), dtype=matrix.dtype), lower)


def _regroup(point: Optimum, lead: Array, inverse: Operator) -> Operator:
    """A group's norm curves sharply just after it enters, so rescale each lambda's groups."""
    penalty: Any = point.penalty

    def stretch(at: Optimum, power: float, vectors: Array) -> Array:
        direction = penalty.direction(at.coef)
        along = direction * penalty.inner(direction, vectors)
        extra = jnp.maximum(penalty.extra_curvature(at.coef, at.lambdas), 0)
        return along + (vectors - along) * once((1 + extra) ** power)

    led = point.at(lead[None])

    def regrouped(residual: Array) -> Array:
        move = inverse(stretch(led, 0.5, stretch(point, -0.5, residual)))
        return stretch(point, -0.5, stretch(led, 0.5, move))

    return regrouped


def by_cholesky(point: Optimum, lead: Array) -> Operator:
    """Coefficients are ordered as they enter the path, which makes leading blocks of one factor
    the factors at other lambdas. Each coefficient that has left again costs an iteration.
    """
    (problem, penalty, lam, coef, leading), free = point.at(lead), point.free
    hessian = full_hessian(problem, coef) + penalty.local(coef, lam).hessian(coef, lam)
    ridge, size = minute_ridge(penalty), len(coef)
    # The others may well be redundant beside the leading ones.
    ridge += jnp.where(leading, 0, jnp.where(free.any(0), eps(coef) ** 0.375, 1))

    order = jnp.argsort(-(free.sum(0) + len(free) * leading)).astype(jnp.int32)
    position = jnp.zeros_like(order).at[order].set(jnp.arange(size, dtype=order.dtype))
    lower = _factor(hessian[order][:, order] + jnp.diag(ridge[order]))
    reach = jnp.arange(size) <= jnp.where(free, position, -1).max(1, keepdims=True)

    def divide(columns: Array, transpose: bool) -> Array:
        return solve_triangular(lower, columns, trans=int(transpose), lower=True)

    # For many lambdas, products with the inverse factor are quicker than substitution.
    root = divide(jnp.eye(size, dtype=coef.dtype), False)[:, position]

    def by_products(residual: Array) -> Array:
        return matmul(jnp.where(reach, matmul(residual, transposed), 0), root)

    def by_substitution(residual: Array) -> Array:
        whitened = jnp.where(reach.T, divide(residual.T[order], False), 0)
        return divide(whitened, True)[position].T

    transposed = once(root.T)
    inverse = by_products if 16 * len(free) >= size else by_substitution
    return inverse if penalty.separable else _regroup(point, lead, inverse)


def by_kernel(point: Optimum, lead: Array) -> Operator:
    """For more columns than can be factorised: Woodbury's identity on the ridge term."""
    problem, penalty, lam, coef, leading = point.at(lead)
    ridge = penalty.safe_curvature(coef, lam)
    if isinstance(problem, GramProblem) or problem.design.n_rows > _MOST_KERNEL_ROWS:
        return lambda residual: residual / (1 + ridge)

    q = len(coef) // penalty.outputs
    inside = leading.reshape(-1, q).any(0)
    inverse_ridge = jnp.where(inside, 1 / jnp.maximum(ridge[:q], 30 * eps(coef) ** 0.5), 0)
    design = dataclasses.replace(problem.design, root_weights=problem.root_curvature(coef))
    kernel = design.kernel(inverse_ridge)
    lower = _factor(kernel + jnp.eye(len(kernel), dtype=kernel.dtype))

    def inverse(residual: Array) -> Array:
        rows = residual.reshape(-1, q)
        dual = cho_solve((lower, True), design.times(rows * inverse_ridge).T).T
        within = inverse_ridge * (rows - design.correlate(dual))
        return jnp.where(inside, within, rows / (1 + ridge[:q])).reshape(residual.shape)

    return inverse
