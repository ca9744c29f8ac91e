"""Deviances in the user's units, for fits in the solvers' coordinates."""

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.reductions import total
from jaxreg._cv.scoring import predictor
from jaxreg._model.data import Data, Rows
from jaxreg._model.glm import GlmProblem
from jaxreg._path.objective import Objective
from jaxreg._path.request import Request


def mean_deviances(request: Request, data: Data, objective: Objective, coef: Array) -> Array:
    """(k,) per unit of weight. For a close least-squares fit, only the rows give it accurately."""
    problem, rows = objective.problem, Rows.all(data)
    if isinstance(problem, GlmProblem):
        deviances = control.each(problem.deviance, coef, entries=problem.offset.size)
        return deviances / objective.scaling.l1_unit

    def add(sofar: Array, first: Array) -> Array:
        chunk = rows.chunk(data, first)
        residuals = request.y[chunk.index].T - predictor(request, objective.scaling, coef, chunk)
        squares = jnp.where(chunk.weights > 0, residuals**2 * chunk.weights, 0)
        return sofar + total(squares.reshape(len(coef), -1))

    return rows.reduce(data, add, jnp.zeros_like(coef[:, 0]))
