"""Ridge's leave-one-out in closed form."""

import dataclasses
import functools

import jax.numpy as jnp
from jax import Array

from jaxreg._core import control, implicit
from jaxreg._core.numeric import eps, matmul
from jaxreg.cv.scoring import Outcome, Plan, no_scores, predictor, score_rows
from jaxreg.paths import driver
from jaxreg.paths.interpolation import Interpolation
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Chunk, Data, Rows
from jaxreg.solvers import hat_matrix


def by_leverage(spec: PathSpec, data: Data, plan: Plan) -> Outcome:
    """Each held-out residual is the ordinary one over one less its row's leverage."""
    whole = driver.full_objective(spec, data)
    grid = driver.make_grid(spec, whole)
    fit, scaling = driver.fit(spec, whole, grid.lambdas), whole.scaling
    spectrum = fit.spectrum
    assert spectrum is not None

    def predict(chunk: Chunk) -> Array:
        rows, y = scaling.standardised(chunk.X), spec.y[chunk.index]
        rotated = control.constant(lambda: spectrum.rotated_rows(rows, chunk.index, chunk.weights))
        leverage = control.constant(lambda: matmul(spectrum.gain, (rotated**2).T))
        if control.differentiating():
            diagonal = functools.partial(hat_matrix.diagonal, spec.traits.n_kept)
            given = whole.problem, whole.penalty, grid.lambdas, rows, chunk.weights
            leverage = implicit.moving_as(diagonal, leverage, *given)
        room = 1 - chunk.weights * spec.intercept
        left = room - leverage
        residual = y - predictor(spec, scaling, fit.solution.coef, chunk)
        residual /= jnp.where(left > 1e3 * eps(left), left, jnp.nan)

        def without_cancelling(doubtful: Array) -> Array:
            """Replace the NaNs. Using them first keeps XLA from hoisting this out of its loop."""
            wanted, per_unit = jnp.isnan(doubtful), jnp.sqrt(chunk.weights) / scaling.unit
            own = Interpolation.of(spectrum, whole, grid.lambdas)
            exact = own.held_out(
                rotated * wanted.any(0)[:, None],
                (chunk.y - scaling.base) * per_unit,
                room,
                own.fits_every_row(spec.rows.present - spec.intercept),
            )
            return jnp.where(wanted & jnp.isfinite(exact), exact / per_unit, residual)

        def accurate() -> Array:
            cancels = left < eps(left) ** 0.25
            doubtful = jnp.where(cancels, jnp.nan, residual)
            return control.once_if(cancels.any(), without_cancelling, doubtful)

        return y - implicit.moving_as(jnp.asarray, control.constant(accurate), residual)

    scores = no_scores(spec, plan, grid.lambdas, len(data.y))
    everyone = Rows.all(data)
    if spec.sparse:  # each chunk is made dense
        everyone = dataclasses.replace(everyone, typical=min(-(-(2**21) // data.X.width), 1024))
    tally, kept = score_rows(spec, data, plan, everyone, predict, scores.by_row, scores.kept)
    return Outcome(whole, grid, fit, scores._replace(by_row=tally, kept=kept))
