"""Ridge's leave-one-out in closed form."""

import dataclasses
import functools

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control, implicit
from jaxreg._base.numeric import eps
from jaxreg._cv.outcome import Outcome, no_scores
from jaxreg._cv.scoring import Plan, predictor, score_rows
from jaxreg._derivatives import hat_matrix
from jaxreg._model.data import Chunk, Data, Rows
from jaxreg._path import driver, strategy
from jaxreg._path.request import Request


def by_leverage(request: Request, data: Data, plan: Plan) -> Outcome:
    """Each held-out residual is the ordinary one over one less its row's leverage."""
    whole = driver.full_objective(request, data)
    grid = driver.make_grid(request, whole)
    solution, _, spectrum = fit = driver.fit(request, whole, grid.lambdas)
    assert spectrum is not None

    def predict(chunk: Chunk) -> Array:
        rows, y = whole.scaling.standardised(chunk.X), request.y[chunk.index]
        leverage = control.constant(lambda: chunk.weights * spectrum.leverage(rows))
        if control.differentiating():
            diagonal = functools.partial(hat_matrix.diagonal, strategy.kept_from_kernel(request))
            given = whole.problem, whole.penalty, grid.lambdas, rows, chunk.weights
            leverage = implicit.moving_as(diagonal, leverage, *given)
        left = 1 - leverage - chunk.weights * request.intercept
        left = jnp.where(left > 1e3 * eps(left), left, jnp.nan)
        return y - (y - predictor(request, whole.scaling, solution.coef, chunk)) / left

    scores = no_scores(request, plan, grid.lambdas, len(data.y))
    everyone = Rows.all(data)
    if request.sparse:  # each chunk is made dense
        everyone = dataclasses.replace(everyone, typical=min(-(-(2**21) // data.X.width), 1024))
    tally, kept = score_rows(request, data, plan, everyone, predict, scores.by_row, scores.kept)
    return Outcome(whole, grid, fit, scores._replace(by_row=tally, kept=kept))
