"""Deviances of fits in the solvers' coordinates, in units that keep them within range."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.numeric import once, power_of_two, square_root
from jaxreg._core.reductions import max_abs, total
from jaxreg.cv.scoring import predictor
from jaxreg.paths.objective import Objective
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data, Rows
from jaxreg.problems.glm import GlmProblem


def norm(values: Array) -> Array:
    """The Euclidean norm of a vector whose squares may overflow or underflow."""
    unit = power_of_two(max_abs(lax.stop_gradient(values)))
    return square_root((once(values / unit) ** 2).sum()) * unit


def response_unit(objective: Objective) -> Array:
    """() about the spread of y in least squares, and otherwise 1."""
    return power_of_two(objective.scaling.unit.max())


def mean_deviances(spec: PathSpec, data: Data, objective: Objective, coef: Array) -> Array:
    """(k,) per unit of weight, of y over `response_unit`.

    For a close least-squares fit, only the rows give it accurately.
    """
    problem, rows = objective.problem, Rows.all(data)
    if isinstance(problem, GlmProblem):
        deviances = control.each(problem.deviance, coef, entries=problem.offset.size)
        return deviances / objective.scaling.l1_unit

    def add(sofar: Array, first: Array) -> Array:
        chunk = rows.chunk(data, first)
        residuals = spec.y[chunk.index].T - predictor(spec, objective.scaling, coef, chunk)
        residuals /= response_unit(objective)
        squares = jnp.where(chunk.weights > 0, residuals**2 * chunk.weights, 0)
        return sofar + total(squares.reshape(len(coef), -1))

    return rows.reduce(data, add, jnp.zeros_like(coef[:, 0]))
