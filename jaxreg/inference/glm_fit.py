"""The result of `glm`."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import eps, ratio
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Status
from jaxreg.families import Family
from jaxreg.inference import maximum_likelihood, wald
from jaxreg.inference.batching import Argument, derived, per_fit
from jaxreg.inference.curvature import Loss, with_reference_class
from jaxreg.inference.fit import Fit
from jaxreg.inference.reports import HypothesisTest, Interval
from jaxreg.inference.sums import norm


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
