"""The active-set method for group penalties, whose paths are not piecewise linear.

Block coordinate descent settles which groups are in. On those the penalty is smooth, and a Newton
step goes to the optimum however the columns are correlated.
"""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from jaxreg._base import control
from jaxreg._base.numeric import eps, ratio
from jaxreg._model.penalty import Penalty
from jaxreg._model.problems import NarrowProblem
from jaxreg._solvers import coordinate
from jaxreg._solvers.coordinate import Point
from jaxreg._solvers.solution import Solution
from jaxreg._solvers.step import Iterate

MAX_ITER = 300
_PATIENCE = 6  # steps at one lambda for which the cheaper sweeps get to work alone


def _newton(hessian: Array, penalty: Penalty, at: Iterate, point: Point) -> Point:
    coef, lam, size = point.coef, at.lam, penalty.magnitude(point.coef)
    free = penalty.moving(coef, lam)
    bend, direction = ratio(lam * penalty.l1, size), penalty.direction(coef)
    group = jnp.arange(len(coef)) % (len(coef) // penalty.outputs)

    system = jnp.kron(jnp.eye(len(coef) // len(hessian), dtype=coef.dtype), hessian)
    system -= jnp.where(group[:, None] == group, (bend * direction)[:, None] * direction, 0)
    ridge = lam * penalty.l2 + bend
    jitter = 1e3 * eps(coef) * (jnp.diagonal(hessian).max() + ridge) + at.damping
    system = system * free[:, None] * free + jnp.diag(jnp.where(free, ridge + jitter, 1))
    move = cho_solve(cho_factor(system), jnp.where(free, point.score - ridge * coef, 0))
    return coordinate.search(hessian, penalty, at, point, move)


def _improve(hessian: Array, penalty: Penalty, at: Iterate) -> Point:
    point = coordinate.improve(hessian, penalty, at)
    return control.once_if(
        at.steps >= _PATIENCE, lambda point: _newton(hessian, penalty, at, point), point
    )


def solve(
    problem: NarrowProblem, penalty: Penalty, lambdas: Array, start: Array, max_iter: Array
) -> Solution:
    return coordinate.solve(problem, penalty, lambdas, start, max_iter, _improve)
