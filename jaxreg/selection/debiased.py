"""`debiased_lasso`: intervals and tests for coefficients, even with more columns than rows."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program, evictable, is_plain_call
from jaxreg._core.pytree import pytree
from jaxreg._core.status import (
    Rule,
    Status,
    check_status,
    checked,
    finite,
    first_broken,
    nan_if_bad,
)
from jaxreg.cv.api import lasso_cv
from jaxreg.cv.schemes import Scheme
from jaxreg.inference import StudentT
from jaxreg.inference.fit import LEVEL
from jaxreg.paths.api import lasso
from jaxreg.paths.result import Path
from jaxreg.selection import criteria
from jaxreg.selection.arguments import lasso_spec, scalars
from jaxreg.selection.dispersion import best_with_residuals, left_by, model_options
from jaxreg.selection.nodewise import linearise, node

_RULES = (
    criteria.RULES[0],
    Rule("nodewise", Status.BAD_LAMBDAS, "be positive and finite", lambda v: finite(v) & (v > 0)),
)


@pytree
class DebiasedLasso:
    """Estimates for m of the columns, each adjusted for all the others."""

    columns: Array  # (m,)
    coef: Array  # (m,) NaN if the column is constant, or a few others span it
    se: Array  # (m,)
    dispersion: Array  # ()
    df_test: Array  # () of the t distribution; infinite for the normal
    status: Array  # (m,) over the lasso and each column's own regression
    lasso: Path  # the fit that was corrected

    @property
    def statistic(self) -> Array:
        return self.coef / self.se

    @property
    def p_value(self) -> Array:
        """(m,) two-sided, for each coefficient alone. `p_adjust` allows for their number."""
        return 2 * StudentT(self.df_test[..., None]).sf(jnp.abs(self.statistic))

    def confint(self, level: ArrayLike = 0.95) -> Array:
        """(m, 2) lower and upper limits."""
        chance = inputs.as_dtype(checked(LEVEL, inputs.scalar("level", level)), self.se.dtype)
        margin = StudentT(self.df_test[..., None]).isf((1 - chance) / 2) * self.se
        return jnp.stack([self.coef - margin, self.coef + margin], axis=-1)


@evictable
@jax.jit
def _conclude(
    fit: Path, columns: Array, nodes: tuple[Array, ...], noise: tuple[Array, Array], settings: Any
) -> DebiasedLasso:
    (correction, error, codes), (sigma, df) = nodes, noise
    status = jnp.maximum(fit.status, first_broken(_RULES, settings))
    codes = jnp.where(jnp.isnan(sigma), jnp.int32(Status.UNDEFINED_SCORE), codes)
    numbers = nan_if_bad(status, (fit.coef[columns] + correction, error * sigma))
    return DebiasedLasso(columns, *numbers, sigma**2, df, jnp.maximum(codes, status), fit)


_LINEARISE, _NODE = Program(linearise), Program(node)


def _columns(value: Any, p: int) -> np.ndarray:
    if inputs.is_traced(value):
        raise TypeError("columns sets a shape, so it must be static under jit and vmap.")
    columns = np.arange(p) if value is None else np.atleast_1d(value)
    if columns.dtype == bool and columns.shape == (p,):
        columns = np.flatnonzero(columns)
    if columns.ndim > 1 or not columns.size or columns.dtype.kind not in "iu":
        raise ValueError(f"columns must be some column numbers, or a mask of length {p}.")
    if (outside := (columns < 0) | (columns >= p)).any():
        raise ValueError(f"columns must lie between 0 and {p - 1}, not {columns[outside][0]}.")
    return columns.astype(np.int32)


def debiased_lasso(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    family: Any = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    columns: ArrayLike | None = None,
    dispersion: ArrayLike | None = None,
    nodewise: ArrayLike | None = None,
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
) -> DebiasedLasso:
    """Correct a lasso's coefficients by one step, after which each is about normal.

    The step and its standard error allow for the lasso's degrees of freedom. The result holds as n
    grows, if few coefficients are far from 0. It does not rest on the lasso having selected the
    right columns.

    Args:
        X, y, family, weights, offset, intercept: As in `glm`, for families with one mean per row.
        lambdas: The lasso's penalty. From a vector, or by default, cross-validation chooses it
            among those that leave a tenth of the rows as residual degrees of freedom.
        columns: The numbers of those to report; by default all. Each takes a lasso of its own.
        dispersion: If known. In the families that have one, it otherwise comes from the lasso's
            residuals and their degrees of freedom.
        nodewise: The most that a column's lambda may be, over the standard deviation of its
            residual. Less gives less bias and wider intervals. By default sqrt(log(p) / n) / 4.
            With p >= n, lambda stops falling once 0.4 n columns are in; if this is given, 0.9 n.
        folds, key: For the cross-validation.
    """
    model = {"family": family, "weights": weights, "offset": offset, "intercept": intercept}
    spec = lasso_spec(X, y, lambdas, model)
    if spec.family.couples_rows or spec.family.n_outputs(spec.y):
        raise ValueError("debiased_lasso needs a family with one mean for each independent row.")
    chosen, dtype = _columns(columns, spec.X.shape[1]), spec.y.dtype
    settings = scalars(spec, _RULES, dispersion=dispersion, nodewise=nodewise)
    arguments = spec.X, spec.y, spec.lambdas
    if spec.single_lambda:
        fit = lasso(*arguments, **model_options(spec))
    else:
        cv = lasso_cv(*arguments, folds=folds, key=key, **model_options(spec))
        fit = best_with_residuals(spec, cv)
    spec = dataclasses.replace(spec, lambdas=None)
    if dispersion is None and spec.family.dispersion:
        noise = left_by(spec, fit)
    else:
        known = np.ones((), dtype) if dispersion is None else jnp.sqrt(settings["dispersion"])
        noise = known, np.full((), math.inf, dtype)

    shared = _LINEARISE(spec, fit, settings["nodewise"])
    for mend in [False, True] if is_plain_call(shared) else [True]:
        each = shared._replace(spec=dataclasses.replace(shared.spec, fallback=mend))
        nodes = jax.vmap(_NODE, (None, 0))(each, jnp.asarray(chosen))
        if mend or not np.asarray(nodes[2]).any():
            break
    result = _conclude(fit, chosen, nodes, noise, settings)
    if is_plain_call(result) and not fit.status:
        check_status(result.status, subject="The debiased lasso")
    return result
