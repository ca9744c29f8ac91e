"""The exact active-set solvers, after Osborne, Presnell and Turlach (2000) and Efron et al. (2004).

A Gaussian lasso path is piecewise linear, and one homotopy follows all of it. Otherwise the Hessian
changes along the path, so each lambda takes a few proximal quasi-Newton steps (Lee, Sun and
Saunders, 2014): the true gradient, a tableau built at an earlier lambda, and one homotopy per step.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._core import control
from jaxreg._core.numeric import diagonal, eps, once, power_of_two, ratio, with_entry
from jaxreg._core.reductions import max_abs, total
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import NarrowProblem
from jaxreg.problems.least_squares import GramProblem
from jaxreg.problems.scaling import hold_class_sums
from jaxreg.solvers.base import Solution, Solver, Tolerance
from jaxreg.solvers.descent import Age, Iterate, descend, refresh
from jaxreg.solvers.homotopy import Course, Line, Position, Tableau, follow
from jaxreg.solvers.traits import MOST_SWEPT, Traits

_MEMORY = 8  # secants
_MAX_ITER = 100
_SLACK = 0.25  # the share of the allowed violation that pivoting may leave
_PIVOTS_PER_STEP = 6  # a step on a Gram matrix costs about as much as this many pivots


class Secants(NamedTuple):
    """How an old Hessian errs, learnt from the steps that were taken with it.

    A step that is meant to take up some of the score misses by a linear function of that amount.
    Broyden's (1965) updates fit the function, and the next step asks for more or less accordingly.
    """

    asked: Array  # (memory, p) each over its squared length
    missed: Array  # (memory, p) the part that the earlier ones did not explain
    slot: Array

    @staticmethod
    def none(like: Array) -> "Secants":
        zeros = jnp.zeros((_MEMORY, len(like)), like.dtype)
        return Secants(zeros, zeros, jnp.int32(0))

    def miss(self, asked: Array) -> Array:
        return once(total(once(total(self.asked * asked))[:, None] * self.missed, axis=0))

    def learn(self, asked: Array, missed: Array) -> "Secants":
        length = total(asked * asked)
        # A miss as large as the step is no small error, but a change of the active set or noise.
        useful = total(missed * missed) < length
        rest = self._replace(asked=with_entry(self.asked, self.slot, jnp.zeros_like(asked)))
        return Secants(
            with_entry(rest.asked, self.slot, jnp.where(useful, asked * ratio(1.0, length), 0)),
            with_entry(rest.missed, self.slot, jnp.where(useful, missed - rest.miss(asked), 0)),
            (self.slot + 1) % _MEMORY,
        )


class _Model(NamedTuple):
    tableau: Tableau  # for the coordinates coef / unit
    unit: Array
    # The score that the model missed over the last lambda. It will miss about as much again.
    drift: Array
    secants: Secants  # for the corrections within a lambda
    asked: Array  # the score that the last step was to take up
    expected: Array  # the score that it was to leave; NaN before the first step


def _build(hessian: Array, ridge: Array) -> _Model:
    # Pivoting needs a diagonal near 1, and powers of two keep the bounds exact.
    unit = once(1 / power_of_two(jnp.sqrt(jnp.maximum(diagonal(hessian) + ridge, eps(ridge)))))
    tableau = Tableau.of((hessian + jnp.diag(ridge)) * unit[:, None] * unit)
    return _Model(
        tableau,
        unit,
        jnp.zeros_like(unit),
        Secants.none(unit),
        jnp.zeros_like(unit),
        jnp.full_like(unit, jnp.nan),
    )


def _step(
    penalty: ScaledPenalty, tolerance: Tolerance, model: _Model, at: Iterate
) -> tuple[_Model, Array]:
    """Minimise the quadratic model about `at`, with the penalty's kink and the bounds exact."""
    (tableau, unit, drift, secants, asked, expected), coef, lam = model, at.coef, at.lam
    swept, threshold = tableau.swept, penalty.threshold(lam)
    score = at.score - penalty.smooth_gradient(coef, lam)
    sign = jnp.where(jnp.where(coef == 0, score, coef) < 0, -1.0, 1.0)
    missed = jnp.where(jnp.isnan(expected) | (at.progress == jnp.inf), 0, at.score - expected)
    drift += missed
    secants = secants.learn(asked, missed)
    free = (coef != 0) & (coef > penalty.lower) & (coef < penalty.upper)
    wanted = jnp.where(free, score - sign * threshold, 0)
    forecast = jnp.where(at.steps == 0, drift, secants.miss(wanted))
    drift = jnp.where(at.steps == 0, 0, drift)
    score += forecast

    # Set out from a problem that `coef` solves. Its lambda is large enough to hold the zeros
    # where they are, so that they come in one at a time, as along a path.
    violation = penalty.violation(coef, at.score, lam)
    lam_rate = max_abs(jnp.where(violation > 0, ratio(violation, penalty.l1), 0))
    l1 = Line(threshold, lam_rate * penalty.l1)
    solved_score = jnp.clip(score, *penalty.balance(coef, l1.end + l1.rate))

    newton = tableau.times(jnp.where(swept, (score - sign * l1.end) * unit, 0))
    end = jnp.where(swept, coef / unit, score * unit) - newton
    rate = jnp.where(swept, coef / unit, solved_score * unit) - end
    position = Position(Line(end, rate), jnp.where(swept, sign, coef / unit), jnp.ones_like(lam))
    course = Course(
        Line(l1.end * unit, l1.rate * unit),
        penalty.lower / unit,
        penalty.upper / unit,
        slack=_SLACK * tolerance.allowance(coef, lam) * unit,
        reach=max_abs(jnp.maximum(violation, 0) * unit),
    )
    tableau, moved, expected = follow(tableau, position, course)
    moved, expected = moved * unit, expected / unit
    asked = jnp.where(tableau.swept & (at.steps > 0), score - expected, 0)
    return _Model(
        tableau,
        unit,
        drift,
        secants,
        asked,
        expected - forecast + penalty.smooth_gradient(moved, lam),
    ), moved


def _set_out_on_path(
    problem: GramProblem, penalty: ScaledPenalty, lambdas: Array, tolerance: Tolerance
) -> tuple[Tableau, Position, Course, Array]:
    """The homotopy along the lasso path from infinity, where s is lambda less the last lambda."""
    last, zeros = lambdas[-1], jnp.zeros_like(problem.null_score)
    course = Course(
        Line(last * penalty.l1, penalty.l1),
        penalty.lower,
        penalty.upper,
        slack=_SLACK * tolerance.allowance(zeros, last),
        reach=tolerance.score_scale,
    )
    position = Position(Line(problem.null_score, zeros), zeros, jnp.full_like(last, jnp.inf))
    # Fused with the product that made the lambdas, last - last can round to below 0.
    return Tableau.of(problem.gram), position, course, jnp.maximum(lambdas - last, 0)


def _price(problem: NarrowProblem, coef: Array) -> Array | float:
    """About how many steps cost as much as a new tableau."""
    if problem.quadratic:
        return total(coef != 0) / _PIVOTS_PER_STEP
    # The Hessian is most of it, and splits that advance together share that.
    return max(8, len(coef) / 25 if control.lockstep() else min(len(coef) / 8, 25))


class ActiveSet(Solver):
    """Pivoting on a swept Hessian, at a speed that hardly depends on the columns' correlations."""

    def refusal(self, traits: Traits) -> str | None:
        return super().refusal(traits) or (None if traits.separable else "takes no group penalty")

    def suits(self, traits: Traits) -> bool:
        return traits.outputs == 1 or traits.hessian_size <= MOST_SWEPT

    def solve(
        self,
        problem: NarrowProblem,
        penalty: ScaledPenalty,
        lambdas: Array,
        start: Array,
        tolerance: Tolerance,
        draft: Solution | None = None,
    ) -> Solution:
        def step(memory: tuple[Age, _Model], at: Iterate) -> tuple[tuple[Age, _Model], Array]:
            def build(hessian: Array, lam: Array) -> _Model:
                if penalty.outputs > 1:
                    hessian = hold_class_sums(hessian, penalty.unrestrained(lam), penalty.outputs)
                return _build(hessian, penalty.safe_curvature(at.coef, lam) + at.damping)

            price, least = _price(problem, at.coef), 2 if problem.quadratic else 3
            age, model = refresh(
                problem, at, *memory, build, price=price, least_steps=least, stall=0.5
            )
            model, coef = _step(penalty, tolerance, model, at)
            return (age, model), coef

        blank = _build(jnp.zeros((len(start), len(start)), start.dtype), jnp.ones_like(start))
        memory = (Age.overdue(lambdas), blank)
        return descend(step, memory, problem, penalty, lambdas, start, tolerance, _MAX_ITER, draft)

    resume = solve


class Homotopy(Solver):
    """A whole Gaussian lasso path from infinity, exact to rounding. It has no use for a start."""

    def refusal(self, traits: Traits) -> str | None:
        is_piecewise_linear = traits.is_gaussian and traits.form == "l1"
        return super().refusal(traits) if is_piecewise_linear else "is for the Gaussian lasso alone"

    def solve(self, *arguments: Any) -> Solution:
        return self.solve_with_gain(*arguments)[0]

    def solve_with_gain(self, *arguments: Any) -> tuple[Solution, Array]:
        """The bound is the trace of the last inverse Hessian, and what each other column adds."""
        problem, penalty, lambdas, _, tolerance = arguments
        tableau, coef, _ = follow(*_set_out_on_path(problem, penalty, lambdas, tolerance))
        kkt = tolerance.kkt(penalty, coef, problem.score(coef), lambdas)
        inverse = jnp.where(tableau.swept, -tableau.diagonal, 1 / tableau.diagonal)
        return Solution.finite(coef, kkt), total(jnp.where(penalty.included, inverse, 0))
