"""`glm`."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import present, ratio
from jaxreg._core.program import Program, is_plain_call
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Rule, Status, finite, first_broken, nan_if_bad, raise_if_bad, warn
from jaxreg.families import Family, as_family
from jaxreg.inference import derivatives, messages, wald
from jaxreg.inference.curvature import Loss
from jaxreg.inference.glm_fit import GLMFit
from jaxreg.inference.maximum_likelihood import estimate
from jaxreg.inference.sample import RULES, Observations
from jaxreg.inference.sums import norm

_DISPERSION = Rule(
    "dispersion", Status.BAD_FAMILY, "be positive and finite", lambda d: finite(d) & (d > 0)
)
_NOT_CONVERGED = (
    "The fit did not converge; see .status. The loss may have no unique minimum, or the data may "
    "need float64."
)


@pytree
class _Model:
    family: Family
    dispersion: Array | None  # None is estimated
    family_type: type = static()  # as in `PathSpec`

    def rules(self) -> tuple[Rule, ...]:
        return (_DISPERSION, *self.family.rules(), *RULES)

    def arguments(self, sample: Observations) -> dict[str, Any]:
        return vars(self.family) | vars(self) | vars(sample)


def _fit(sample: Observations, model: _Model) -> GLMFit:
    X, family = sample.X, model.family
    weights = family.row_weights(sample.y, sample.weights)
    weights = jnp.ones(X.shape[0], X.dtype) if weights is None else present(weights)
    loss = Loss(family, family.response(sample.y), weights)
    offset = loss.free_part(jnp.zeros((), X.dtype) if sample.offset is None else sample.offset)
    found = estimate(loss, X, offset, sample.intercept)
    loss = loss.at(found.log_theta)
    theta_se = derivatives.theta_standard_error(loss, found.eta) if family.lacks_theta else None

    # Bad weights or a bad y spoil the means that stand in for X, so their rules come first.
    status = first_broken(model.rules(), model.arguments(sample) | {"X": found.x_mean})
    empty = ~family.is_informative(loss.y, weights) if family.couples_rows else ~weights.any()
    status = jnp.where(status == Status.OK, jnp.where(empty, Status.BAD_Y, found.status), status)

    rank, n_obs = (~found.basis.aliased).sum(dtype=jnp.int32), (weights > 0).sum(dtype=jnp.int32)
    df_resid = n_obs * loss.n_outputs - rank
    if model.dispersion is None:
        df = df_resid.astype(X.dtype)
        spread = norm(loss.family.pearson_residuals(found.eta[0], loss.y, weights))
        sigma = jnp.where(df > 0, ratio(spread, jnp.sqrt(df)), jnp.nan)
    else:
        df, sigma = jnp.full((), jnp.inf, X.dtype), jnp.sqrt(model.dispersion)
    params = jnp.where(found.basis.aliased.reshape(found.params.shape), jnp.nan, found.params)
    params = params if family.shift_invariant else params[:, 0]
    fit = GLMFit(
        params=params,
        se=params,
        sigma=sigma,
        rank=rank,
        n_obs=n_obs,
        df_resid=df_resid,
        df_test=df,
        status=status,
        weights=weights,
        basis=found.basis,
        meat=None,
        estimates_dispersion=model.dispersion is None,
        family=loss.family,
        y=sample.y,
        offset=None if sample.offset is None else offset,
        eta=found.eta,
        n_iterations=found.steps,
        theta_se=theta_se,
        diverging=found.diverging.reshape(params.shape),
    )
    return nan_if_bad(status, dataclasses.replace(fit, se=wald.standard_errors(fit)))


_PROGRAM = Program(_fit, differentiable=True)


def _dispersion(value: ArrayLike | str | None, family: Family) -> Any:
    if value is None:
        return None if family.dispersion else 1.0
    if not isinstance(value, str):
        return inputs.scalar("dispersion", value)
    inputs.choice("dispersion, if not a number,", value, ["pearson"])
    if family.couples_rows or family.shift_invariant:
        raise ValueError("dispersion cannot be estimated for a Cox or multinomial model.")
    return None


def glm(
    X: ArrayLike,
    y: ArrayLike,
    family: Any,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    dispersion: ArrayLike | str | None = None,
) -> GLMFit:
    """Maximise a family's weighted likelihood, as R's `glm`, `coxph` and `multinom` do.

    Args:
        X: (n, p) predictors, without an intercept column. Aliased columns are as in `ols`.
        y: The response, in the form that the family takes.
        family: A name, a family object or a loss, as in `elastic_net`. With
            `NegativeBinomial()`, theta is estimated as in `MASS::glm.nb`.
        weights: (n,) R's prior weights; for binomial proportions, the numbers of trials.
        offset: (n,) a known term of the linear predictor; (n, classes) for a multinomial.
        intercept: Whether to fit one. A Cox model never has one.
        dispersion: A known value, or "pearson" to estimate it, as quasi-likelihood does. By default
            it is estimated for the Gaussian, Gamma and Tweedie families, and is 1 for the others.

    Returns:
        A `GLMFit`. Separation, a failure to converge and a bad value each set `status`. In a plain
        call, the first two also warn and the last raises. Under separation, `diverging` marks the
        estimates that have no finite value, and the others keep their standard errors.
    """
    design = inputs.matrix("X", X)
    family, response = as_family(family).check(y, design.shape[0])
    if family.target == "multi":
        raise ValueError("family cannot be mgaussian here: ols takes several responses.")
    if offset is not None:
        offset = inputs.offset("offset", offset, design.shape[0], family.n_outputs(response))
    sample = Observations.of(design, response, weights, offset, intercept)
    sample = dataclasses.replace(sample, intercept=sample.intercept and family.has_intercept)
    model = _Model(family, _dispersion(dispersion, family), type(family))
    model = inputs.parameters("family", model, sample.X.dtype)
    fit = _PROGRAM(sample, model)
    if is_plain_call(sample, model) and (status := Status(int(fit.status))):
        nothing = "y must hold an event or a count in some row of positive weight."
        raise_if_bad(fit.status, model.rules(), model.arguments(sample), {Status.BAD_Y: nothing})
        if status == Status.SEPARATED:
            diverging = np.asarray(fit.diverging).reshape(len(fit.params), -1).any(1)
            messages.warn_of_separation(np.asarray(diverging), sample.intercept)
        else:
            warn(_NOT_CONVERGED)
    return fit
