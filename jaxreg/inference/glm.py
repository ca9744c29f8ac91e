"""`glm` and its result. See Nelder and Wedderburn (1972), "Generalized linear models"."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import eps, present, ratio
from jaxreg._core.program import Program, is_plain_call
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Rule, Status, check_status, finite, first_broken, nan_if_bad
from jaxreg._core.sums import norm
from jaxreg.families import Family, as_family
from jaxreg.inference import derivatives, maximum_likelihood, messages, wald
from jaxreg.inference.arguments import RULES, Argument, Observations, derived, per_fit
from jaxreg.inference.fit import Fit
from jaxreg.inference.loss import Loss, with_reference_class
from jaxreg.inference.maximum_likelihood import estimate
from jaxreg.inference.results import HypothesisTest, Interval


@pytree
class GLMFit(Fit):
    """A maximum-likelihood fit.

    A multinomial's `params` are (q, classes - 1), each class against class 0. Its `covariance` and
    `hypothesis` take them in the order of `params.ravel()`.
    """

    family: Family
    y: Array
    offset: Array | None  # (outputs, n)
    eta: Array  # (outputs, n) the fitted linear predictors
    n_iterations: Array  # ()
    theta_se: Array | None = None  # () if a negative binomial's theta was estimated
    trials: Array | None = None  # (n,) of a binomial whose weights are multiples of them
    diverging: Array | None = None  # like `params`: those that separation sends to infinity

    _iterative: ClassVar[bool] = True

    @property
    def _without_estimate(self) -> Array:
        aliased = self.basis.aliased
        return aliased if self.diverging is None else aliased | self.diverging.ravel()

    @property
    def theta(self) -> Array:
        """Of a negative binomial; infinite for counts that vary no more than Poisson's."""
        if not hasattr(self.family, "theta"):
            raise AttributeError("Only a negative binomial fit has a theta.")
        return self.family.theta

    @property
    def _loss(self) -> Loss:
        return Loss(self.family, self.family.response(self.y), self.weights)

    @property
    def _has_classes(self) -> bool:
        return self.family.shift_invariant

    @property
    def n_parameters(self) -> Array:
        return self.rank + bool(self.family.dispersion) + (self.theta_se is not None)

    @derived
    def deviance(self) -> Array:
        loss = self._loss
        return self.family.deviance(loss.predictor(self.eta), loss.y, self.weights) + self._blank

    @derived
    def null_deviance(self) -> Array:
        """Of the model with the intercept and the offset alone."""
        null = maximum_likelihood.null_deviance(self._loss, self.offset, self.has_intercept)
        return null + self._blank

    @derived
    def df_null(self) -> Array:
        return self.df_resid + self.rank - self.has_intercept * len(self.eta)

    @derived
    def log_likelihood(self) -> Array:
        family, y, weights = loss = self._loss
        eta = loss.predictor(self.eta)
        return family.log_likelihood(eta, y, weights, self.trials) + self._blank

    @derived
    def overall_test(self) -> HypothesisTest:
        """The likelihood-ratio test that every slope is 0; with a robust covariance, Wald's."""
        if self.meat is not None:
            return wald.slopes_are_zero(self)
        reduction = jnp.maximum(self.null_deviance - self.deviance, 0) / self.dispersion
        return HypothesisTest.of(reduction, self.df_null - self.df_resid, self.df_test)

    @derived
    def goodness_of_fit(self) -> HypothesisTest:
        """The deviance against chi-squared. It needs large counts, and is void for 0/1 data."""
        if self.estimates_dispersion or self.family.couples_rows:
            raise ValueError("goodness_of_fit needs independent rows with a known dispersion.")
        return HypothesisTest.of(self.deviance / self.dispersion, self.df_resid, jnp.inf)

    @derived
    def fitted(self) -> Array:
        """(n,) means or relative risks; (n, classes) probabilities for a multinomial."""
        return self.family.mean(self._loss.predictor(self.eta)).T

    @derived
    def residuals(self) -> Array:
        """y less `fitted`; for Cox, the martingale residuals."""
        loss = self._loss
        if self.family.couples_rows:
            return ratio(loss.score(self.eta)[0], self.weights)
        return loss.y.T - self.fitted

    @derived
    def information(self) -> Array:
        """(n,) R's working weights."""
        self._require_plain_rows("information")
        return self.family.information(self.eta[0], self.y, self.weights) + self._blank

    @derived
    def working_residuals(self) -> Array:
        """(n,) on the scale of the linear predictor."""
        self._require_plain_rows("working_residuals")
        return self.family.working_residuals(self.eta[0], self.y)

    @derived
    def pearson_residuals(self) -> Array:
        self._require_plain_rows("pearson_residuals")
        return self.family.pearson_residuals(self.eta[0], self.y, self.weights)

    @derived
    def deviance_residuals(self) -> Array:
        self._require_plain_rows("deviance_residuals")
        unit = self.family.unit_deviance(self.eta[0], self.y)
        size = jnp.sqrt(jnp.where(self.weights == 0, 0, self.weights * jnp.maximum(unit, 0)))
        return jnp.where(self.weights == 0, 0, jnp.sign(self.pearson_residuals) * size)

    def predict(
        self, X: ArrayLike, *, offset: ArrayLike | None = None, scale: str = "link"
    ) -> Array:
        """(n,) or (n, classes) predictions. Aliased columns count as 0.

        `scale` is "link", "response" or "class", as in `Path.predict`.
        """
        scales = ["link", "response", "class"] if self.family.classifies else ["link", "response"]
        scale = inputs.choice("scale", scale, scales)
        return per_fit(_predict, self, *self._rows_and_offset(X, offset), scale=scale)

    def interval(
        self,
        X: ArrayLike,
        level: ArrayLike = 0.95,
        *,
        offset: ArrayLike | None = None,
        scale: str = "link",
    ) -> Interval:
        """Wald limits for the linear predictor at each row of X, or mapped to the "response"."""
        self._require_one_output("interval")
        scale = inputs.choice("scale", scale, ["link", "response"])
        arguments = *self._rows_and_offset(X, offset), self._level(level)
        return per_fit(_interval, self, *arguments, scale=scale)

    @property
    def _blank(self) -> Array:
        """NaN after bad input, which masks on the weights would otherwise turn into 0."""
        return 0 * self.weights[0]

    def _rows_and_offset(self, X: ArrayLike, offset: ArrayLike | None) -> tuple[Argument, Argument]:
        if offset is None and self.offset is not None:
            raise ValueError("The fit had an offset, so this needs one: offset=0 leaves it out.")
        rows = self._new_rows(X)
        if offset is None or not self._has_classes:
            return rows, self._per_new_row("offset", 0.0 if offset is None else offset, rows)
        shift, shape = (
            inputs.numbers("offset", offset),
            (rows.value.shape[-2], self.params.shape[-1] + 1),
        )
        if shift.shape != (*self.status.shape, *shape):
            shift = inputs.offset("offset", shift, *shape)
        return rows, self._argument("offset", shift, min(shift.ndim, 2))

    def _cluster_kind(self) -> str:
        return "HC0"

    def _bic_size(self) -> Array:
        return self.family.sample_size(self.y, self.weights)

    def _require_one_output(self, what: str) -> None:
        if self._has_classes:
            raise ValueError(f"{what} is not available for a multinomial model.")

    def _require_plain_rows(self, what: str) -> None:
        self._require_one_output(what)
        if self.family.couples_rows:
            raise ValueError(f"{what} is not available for a Cox model.")


def _predict(fit: GLMFit, X: Array, offset: Array, scale: str) -> Array:
    eta = fit._linear_predictor(X).T
    eta = (with_reference_class(eta) if fit._has_classes else eta) + offset.T
    if scale == "class":
        classes = eta if fit._has_classes else with_reference_class(fit.family.decision(eta)[None])
        return jnp.where(jnp.isnan(classes).any(0), -1, classes.argmax(0))
    return (eta if scale == "link" else fit.family.mean(eta)).T


def _interval(fit: GLMFit, X: Array, offset: Array, level: Array, scale: str) -> Interval:
    eta, whitened = fit._linear_predictor(X) + offset, fit.basis.whiten_rows(X)
    runs_off = (fit.status == Status.SEPARATED) & (norm(whitened, axis=0) > eps(eta) ** -0.25)
    se = jnp.where(runs_off, jnp.nan, wald.deviation(fit, whitened))
    margin = wald.critical_value(fit, level) * se
    if scale == "link":
        return Interval(eta, se, eta - margin, eta + margin)
    mean, spread = jax.jvp(fit.family.mean, (eta,), (se,))
    ends = fit.family.mean(eta - margin), fit.family.mean(eta + margin)
    return Interval(mean, jnp.abs(spread), jnp.minimum(*ends), jnp.maximum(*ends))


_DISPERSION = Rule(
    "dispersion", Status.BAD_FAMILY, "be positive and finite", lambda d: finite(d) & (d > 0)
)
_ADVICE = {
    Status.NOT_CONVERGED: "The loss may have no unique minimum, or the data may need float64.",
    Status.BAD_Y: "y must hold an event or a count in some row of positive weight.",
}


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
    if is_plain_call(sample, model) and fit.status:
        diverging = np.asarray(fit.diverging)
        advice = {Status.SEPARATED: messages.advice_on_separation(diverging, sample.intercept)}
        check_status(fit.status, model.rules(), model.arguments(sample), advice=_ADVICE | advice)
    return fit
