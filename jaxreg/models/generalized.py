"""The result of `glm` with a formula."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxreg._adapter import fitting, padding
from jaxreg._adapter.lazy import load
from jaxreg._adapter.scope import compute
from jaxreg._core import inputs
from jaxreg.formula.design import Design
from jaxreg.inference import GLMFit, HypothesisTest
from jaxreg.models.base import padded_arguments, spread_predictions
from jaxreg.models.unpenalised import UnpenalisedModel, figure_of_fit, plain
from jaxreg.summary.report import Summary, trouble
from jaxreg.summary.unpenalised import generalized_summary, is_quasi

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class GeneralizedLinearModel(UnpenalisedModel):
    """A maximum-likelihood fit of a `Design`'s family, made when this is."""

    null_deviance = figure_of_fit("null_deviance", "With the intercept and the offset alone.")
    df_null = figure_of_fit("df_null")
    n_iterations = figure_of_fit("n_iterations")
    theta = figure_of_fit("theta", "Of a negative binomial.")

    def __init__(self, design: Design, dispersion: Any = None) -> None:
        super().__init__(design)
        self._dispersion = dispersion
        with design.naming_positions(), self._naming_columns():
            self._fit = self._solve(design.sample())

    def _solve(self, sample: padding.Sample) -> GLMFit:
        fit = fitting.maximum_likelihood(sample, self.design.intercept, self._dispersion)
        trials = self.design.response.trials
        return dataclasses.replace(fit, trials=padding.extended(trials, len(sample.y)))

    def _refit(self, sample: padding.Sample) -> GLMFit:
        # As in MASS, terms are tested at the theta of the whole model, which AIC still counts.
        fit = self._solve(dataclasses.replace(sample, family=self._fit.family))
        return dataclasses.replace(fit, theta_se=self._fit.theta_se)

    @property
    def theta_se(self) -> float | None:
        """The standard error of `theta`, if that was estimated."""
        return None if self._fit.theta_se is None else float(self._fit.theta_se)

    def _read(self, name: str) -> Any:
        if name in ("aic", "bic", "log_likelihood") and is_quasi(self._fit):
            return np.float64(np.nan)  # quasi-likelihood has none of these
        return super()._read(name)

    @property
    def fitted(self) -> pd.Series | pd.DataFrame:
        """Means, probabilities or relative risks."""
        return self._by_row("fitted")

    @property
    def deviance_residuals(self) -> pd.Series:
        return self._by_row("deviance_residuals")

    @property
    def working_residuals(self) -> pd.Series:
        return self._by_row("working_residuals")

    @property
    def goodness_of_fit(self) -> HypothesisTest:
        """The deviance against chi-squared. It needs large counts, and is void for 0/1 data."""
        self._require_convergence()
        return plain(self._read("goodness_of_fit"))

    def summary(self) -> Summary:
        return generalized_summary(self._fit, self.naming)

    def predict(
        self,
        data: Any = None,
        *,
        scale: str = "link",
        interval: str | None = None,
        level: float = 0.95,
        offset: Any = None,
    ) -> Any:
        """Predictions for the rows of `data`, or of the fit. NaN or None where a value is missing.

        Args:
            data: Its columns are matched by name.
            scale: "link"; "response" for the mean, probabilities or relative risk; or "class".
            interval: "confidence" gives a data frame of `fit`, `lower`, `upper` and `se`.
            level: Of the interval.
            offset: Needed if the fit had one as an array.
        """
        rows = self._rows(data, offset)
        X, shift = padded_arguments(rows)
        if interval is not None:
            inputs.choice("For a GLM, interval", interval, ["confidence"])
            found = compute(self._fit.interval, X, level, offset=shift, scale=scale)
            return self._intervals(rows, found)
        values = compute(self._fit.predict, X, offset=shift, scale=scale)
        return spread_predictions(rows, values, self.classes if scale == "class" else None)

    def plot_roc(self, data: Any = None, *, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """The ROC curve on the rows of `data`, or of the fit. `options` go to `predict`."""
        label = "training rows" if data is None else "new rows"
        draw = load("plot.classification", "roc")
        return draw(*self._outcomes(data, **options), label, trouble(self.status), ax)
