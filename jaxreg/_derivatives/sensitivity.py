"""The implicit rule for penalised fits.

The coefficients that are at 0 or at a bound stay there. On the others the objective is smooth,
and its gradient stays 0.
"""

import functools

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control, implicit
from jaxreg._derivatives import tangent_system
from jaxreg._derivatives.optimum import Optimum
from jaxreg._model.penalty import Penalty
from jaxreg._model.problems import Problem


def _at(free: Array, given: Optimum) -> Optimum:
    pinned = given.penalty.pinned(given.coef)
    return given._replace(coef=jnp.where(given.moving, free, pinned))


def _slope(free: Array, given: Optimum) -> Array:
    return _at(free, given).slope()


def _solve(width: int, _: Array, given: Optimum, push: Array) -> Array:
    return tangent_system.solve(given, push, width)


def differentiable(
    coef: Array, problem: Problem, penalty: Penalty, lambdas: Array, width: int
) -> Array:
    """The (k, p) optimum `coef`, with derivatives. At most `width` columns are factorised."""
    if not control.differentiating():
        return coef
    given = Optimum(problem, penalty, lambdas, coef, penalty.moving(coef, lambdas))
    free = implicit.at_optimum(_slope, functools.partial(_solve, width), coef, given)
    return _at(free, given).coef
