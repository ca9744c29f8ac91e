"""The active-set method for group penalties, whose paths are not piecewise linear.

Block coordinate descent settles which groups are in. On those the penalty is smooth, and a Newton
step goes to the optimum however the columns are correlated.
"""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve, solve_triangular

from jaxreg._core import control
from jaxreg._core.numeric import cross, eps, matmul, ratio
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import NarrowProblem
from jaxreg.solvers import coordinate
from jaxreg.solvers.base import Solution
from jaxreg.solvers.coordinate import Point
from jaxreg.solvers.descent import Iterate

MAX_ITER = 300
_PATIENCE = 6  # steps at one lambda for which the cheaper sweeps get to work alone
_COLUMNS_PER_STEP = 40  # a factorisation costs as much as one more step for every so many


def _by_factoring(hessian: Array, free: Array, ridge: Array, relief: Array, slope: Array) -> Array:
    """Solve (hessian + diag(ridge) - r r') move = slope, with one r in `relief` for each group.

    The vectors are (outputs, columns).
    """
    group, flat = jnp.arange(slope.size) % slope.shape[1], free.ravel()
    system = jnp.kron(jnp.eye(slope.size // len(hessian), dtype=slope.dtype), hessian)
    system -= jnp.where(group[:, None] == group, jnp.outer(relief, relief), 0)
    system = system * flat[:, None] * flat + jnp.diag(jnp.where(free, ridge, 1).ravel())
    return cho_solve(cho_factor(system), slope.ravel())


def _by_woodbury(gram: Array, free: Array, ridge: Array, relief: Array, slope: Array) -> Array:
    """The same if the outputs share a Hessian and are free together, with systems of that size."""
    kept, identity = free[0], jnp.eye(len(gram), dtype=gram.dtype)
    shared = gram * kept[:, None] * kept + jnp.diag(jnp.where(kept, ridge[0], 1))
    root = solve_triangular(jnp.linalg.cholesky(shared), identity, lower=True)
    inverse = cross(root, root)
    plain = matmul(slope, inverse)
    capacitance = cho_factor(identity - inverse * cross(relief, relief))
    return (
        plain + matmul(relief * cho_solve(capacitance, (relief * plain).sum(0)), inverse)
    ).ravel()


def _newton(hessian: Array, penalty: ScaledPenalty, at: Iterate, point: Point) -> Point:
    coef, lam = point.coef, at.lam
    free, bend = penalty.moving(coef, lam), ratio(lam * penalty.l1, penalty.magnitude(coef))
    ridge = lam * penalty.l2 + bend
    jitter = 1e3 * eps(coef) * (jnp.diagonal(hessian).max() + ridge) + at.damping
    relief = jnp.where(free, jnp.sqrt(bend) * penalty.direction(coef), 0)
    slope = jnp.where(free, point.score - ridge * coef, 0)
    is_kronecker = len(hessian) < len(coef) and not getattr(penalty, "bounded", True)
    move = (_by_woodbury if is_kronecker else _by_factoring)(
        hessian, *(x.reshape(penalty.outputs, -1) for x in (free, ridge + jitter, relief, slope))
    )
    return coordinate.search(hessian, penalty, at, point, move)


def _improve(hessian: Array, penalty: ScaledPenalty, at: Iterate) -> Point:
    point = coordinate.improve(hessian, penalty, at)
    return control.once_if(
        at.steps >= max(_PATIENCE, len(hessian) // _COLUMNS_PER_STEP),
        lambda point: _newton(hessian, penalty, at, point),
        point,
    )


def solve(
    problem: NarrowProblem, penalty: ScaledPenalty, lambdas: Array, start: Array, max_iter: Array
) -> Solution:
    return coordinate.solve(problem, penalty, lambdas, start, max_iter, _improve)
