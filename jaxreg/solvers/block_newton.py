"""The active-set method for group penalties, whose paths are not piecewise linear.

First-order steps settle which groups are in. On those the penalty is smooth, and a Newton step goes
to the optimum however the columns are correlated, as in Roth and Fischer (2008).
"""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxreg._core import control
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.least_squares import GramProblem
from jaxreg.solvers.base import Solver, Tolerance
from jaxreg.solvers.coordinate import CoordinateDescent
from jaxreg.solvers.descent import Iterate
from jaxreg.solvers.proximal_gradient import accelerate
from jaxreg.solvers.quadratic_model import Point, newton_move, search
from jaxreg.solvers.traits import MOST_IN_GROUPS, Traits

_GRADIENT_STEPS = 32  # per step, where groups of any shape rule out sweeps
_PATIENCE = 6  # steps at one lambda for which the cheaper sweeps get to work alone
_COLUMNS_PER_STEP = 40  # a factorisation costs as much as one more step for every so many
_JITTER = 1000  # in eps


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

        def newton(point: Point) -> Point:
            return search(hessian, net, at, point, newton_move(hessian, net, at, point, _JITTER))

        return control.once_if(is_due, newton, point)
