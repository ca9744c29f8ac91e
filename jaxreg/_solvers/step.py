"""Where a solver stands, and whether the step that it proposes is any good."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import eps
from jaxreg._base.reductions import max_abs, total
from jaxreg._model.glm import GlmProblem
from jaxreg._model.penalty import Penalty
from jaxreg._model.problems import Problem
from jaxreg._solvers.separation import is_unbounded

_FAR = 100  # strides


class Iterate(NamedTuple):
    coef: Array
    score: Array
    lam: Array
    steps: Array  # taken so far at this lambda
    # The last step's KKT violation over the one before: 0 until there are two, and infinite if the
    # step was turned down.
    progress: Array
    damping: Array  # to add to the Hessian's diagonal; 0 until a step is turned down


class Verdict(NamedTuple):
    downhill: Array
    # Whether the unpenalised coefficients stride along a line on which the loss never rises. If the
    # gradient is within tolerance there, the optimum lies at infinity.
    running_off: Array


def judge(problem: Problem, penalty: Penalty, at: Iterate, coef: Array, score: Array) -> Verdict:
    # The two gradients give the change in loss accurately even when its values agree to all digits.
    move, cost = coef - at.coef, penalty.change(at.coef, coef, at.lam)
    noise = total(jnp.abs(move)) * penalty.rounding(at.coef)
    verdict = Verdict(total(move * (at.score + score)) / 2 - cost >= -noise, jnp.bool_(False))
    if not isinstance(problem, GlmProblem):
        return verdict

    # Over a long step the loss may be far from quadratic, and only its values can tell.
    long = total(move * move) > 1
    stride = jnp.where(at.lam * (penalty.l1 + penalty.l2) == 0, move, 0)
    suspect = (at.steps >= 5) & (max_abs(stride) > 0.01)

    def by_loss(carry: tuple[Verdict, Array]) -> tuple[Verdict, Array]:
        verdict, points = carry
        before, after, ahead, behind = control.each(problem.loss, points)
        lower = before - after - cost >= -16 * eps(coef) * jnp.abs(before)
        downhill = jnp.where(long, lower & jnp.isfinite(total(score)), verdict.downhill)
        return Verdict(downhill, suspect & is_unbounded(after, ahead, behind)), -points

    points = jnp.stack([at.coef, coef, coef + _FAR * stride, coef - _FAR * stride])
    return control.once_if(long | suspect, by_loss, (verdict, points))[0]
