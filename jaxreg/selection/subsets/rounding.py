"""Whether float32 has the digits for a search.

Cross-products lose twice the digits that the data do. So they cannot rank models that fit very
closely, and they hide what nearly collinear columns explain.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import ratio
from jaxreg._core.status import Status
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import LeastSquares
from jaxreg.selection.deviance import norm
from jaxreg.selection.subsets.newton import Fitted
from jaxreg.selection.subsets.sweeps import ACCURACY, Sweeps
from jaxreg.selection.subsets.terms import Terms


def doubted(fits: Fitted, doubtful: Array) -> Fitted:
    """With `NOT_CONVERGED` in place of OK at the `doubtful` sizes."""
    lowered = doubtful & (fits.status == Status.OK)
    return fits._replace(status=jnp.where(lowered, jnp.int32(Status.NOT_CONVERGED), fits.status))


def after_a_doubt(fits: Fitted, from_full: bool) -> Array:
    """(sizes + 1,) those that a stepwise search reached by way of a doubtful model."""
    doubtful = (fits.status == Status.NOT_CONVERGED).astype(jnp.int32)
    return lax.cummax(doubtful, reverse=from_full) > 0


def nearly_collinear(problem: GlmProblem, terms: Terms, model: Array) -> Array:
    """Whether the columns of `model` are, as judged by least squares on the null residuals."""
    n, p = problem.design.n_rows, len(terms.of_column)
    roots = jnp.sqrt(problem.weights / problem.weights.sum())
    residuals = problem.family.residual(problem.offset, problem.response, problem.weights)
    response = ratio(jnp.atleast_2d(residuals)[-1], roots)
    design = dataclasses.replace(problem.design.restrict(jnp.arange(p)), root_weights=roots)
    squares = LeastSquares(design, ratio(response, norm(response)))
    return Sweeps.of(squares, terms, min(n, p)).moved_to(model, terms).rounding > ACCURACY / 10
