"""The active-set method for group penalties, whose paths are not piecewise linear.

First-order steps settle which groups are in. On those the penalty is smooth, and a Newton step goes
to the optimum however the columns are correlated, as in Roth and Fischer (2008).
"""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve, solve_triangular

from jaxreg._core import control
from jaxreg._core.numeric import cross, eps, matmul
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import for_all_outputs
from jaxreg.problems.least_squares import GramProblem
from jaxreg.solvers.base import Solver, Tolerance
from jaxreg.solvers.coordinate import CoordinateDescent, Point, search
from jaxreg.solvers.descent import Iterate
from jaxreg.solvers.proximal_gradient import accelerate
from jaxreg.solvers.traits import MOST_IN_GROUPS, Traits

_GRADIENT_STEPS = 32  # per step, where groups of any shape rule out sweeps
_PATIENCE = 6  # steps at one lambda for which the cheaper sweeps get to work alone
_COLUMNS_PER_STEP = 40  # a factorisation costs as much as one more step for every so many


def _by_factoring(system: Array, free: Array, jitter: Array, gradient: Array) -> Array:
    system = system * free[:, None] * free + jnp.diag(jnp.where(free, jitter, 1))
    return cho_solve(cho_factor(system), gradient)


def _by_woodbury(gram: Array, free: Array, ridge: Array, relief: Array, gradient: Array) -> Array:
    """The same if the outputs share a Hessian and are free together, with systems of that size.

    The system is gram + diag(ridge) - r r', with one r in `relief` for each group. The vectors are
    (outputs, columns).
    """
    kept, identity = free[0], jnp.eye(len(gram), dtype=gram.dtype)
    shared = gram * kept[:, None] * kept + jnp.diag(jnp.where(kept, ridge[0], 1))
    root = solve_triangular(jnp.linalg.cholesky(shared), identity, lower=True)
    inverse = cross(root, root)
    plain = matmul(gradient, inverse)
    capacitance = cho_factor(identity - inverse * cross(relief, relief))
    return (
        plain + matmul(relief * cho_solve(capacitance, (relief * plain).sum(0)), inverse)
    ).ravel()


def _newton(hessian: Array, net: Any, at: Iterate, point: Point) -> Point:
    coef, lam = point.coef, at.lam
    free, extra = net.free(coef, lam), net.extra_curvature(coef, lam)
    ridge = net.curvature(coef, lam) + extra
    jitter = 1e3 * eps(coef) * (jnp.diagonal(hessian).max() + ridge) + at.damping
    gradient = jnp.where(free, point.score - ridge * coef, 0)
    if len(hessian) < len(coef) and net.group is None and not net.bounded:
        relief = jnp.where(free, jnp.sqrt(extra) * net.direction(coef), 0)
        parts = free, ridge + jitter, relief, gradient
        move = _by_woodbury(hessian, *(x.reshape(net.outputs, -1) for x in parts))
    else:
        system = for_all_outputs(hessian, len(coef)) + net.hessian(coef, lam)
        move = _by_factoring(system, free, jitter, gradient)
    return search(hessian, net, at, point, move)


def _by_gradient(hessian: Array, net: ScaledPenalty, tolerance: Tolerance, at: Iterate) -> Point:
    damped = hessian + at.damping * jnp.eye(len(hessian), dtype=hessian.dtype)
    model = GramProblem(damped, at.score + GramProblem(damped, at.score).curve(at.coef))
    steps = jnp.int32(_GRADIENT_STEPS)
    coef = accelerate(model, net, at.lam[None], at.coef, tolerance.stricter(4), steps).coef[0]
    return Point(coef, at.score - model.curve(coef - at.coef))


class BlockNewton(CoordinateDescent):
    """Cheap steps to find the active groups, and Newton's method on them."""

    first_order: ClassVar[bool] = False
    _max_iter: ClassVar[int] = 300

    def refusal(self, traits: Traits) -> str | None:
        return Solver.refusal(self, traits) or (
            "is for group penalties" if traits.separable else None
        )

    def suits(self, traits: Traits) -> bool:
        is_narrow = traits.outputs == 1 and traits.blocks == "columns"
        return is_narrow or traits.hessian_size <= MOST_IN_GROUPS

    def improve(self, hessian: Array, net: Any, tolerance: Tolerance, at: Iterate) -> Point:
        point = (super().improve if net.group is None else _by_gradient)(
            hessian, net, tolerance, at
        )
        is_due = at.steps >= max(_PATIENCE, len(hessian) // _COLUMNS_PER_STEP)
        return control.once_if(is_due, lambda point: _newton(hessian, net, at, point), point)
