"""The result of `lm`."""

from typing import Any

import numpy as np
import pandas as pd

from jaxreg._adapter import fitting, padding
from jaxreg._adapter.scope import compute
from jaxreg._core import inputs
from jaxreg.formula.design import Design
from jaxreg.formula.frames import Frame
from jaxreg.formula.values import as_numbers
from jaxreg.inference import HypothesisTest, Interval, LinearFit
from jaxreg.models.base import padded_arguments
from jaxreg.models.unpenalised import UnpenalisedModel, figure_of_fit, plain
from jaxreg.summary.report import Summary
from jaxreg.summary.unpenalised import linear_summary


class LinearModel(UnpenalisedModel):
    """Least squares, fitted to a `Design` when it is made."""

    sigma = figure_of_fit("sigma", "The residual standard error.")
    r2 = figure_of_fit("r2", "Uncentred without an intercept.")
    adj_r2 = figure_of_fit("adj_r2")
    f_statistic = figure_of_fit("f_statistic")
    f_p_value = figure_of_fit("f_p_value")
    rss = figure_of_fit("rss")
    durbin_watson = figure_of_fit("durbin_watson", "For rows in time order.")

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        with design.naming_positions():
            self._fit = self._solve(design.sample())

    def _solve(self, sample: padding.Sample) -> LinearFit:
        return fitting.least_squares(sample, self.design.intercept)

    @property
    def fitted(self) -> pd.Series:
        return (self.design.y - self.residuals).rename("fitted")

    def summary(self) -> Summary:
        return linear_summary(self._fit, self.naming)

    def breusch_pagan(self) -> HypothesisTest:
        """Koenker's test that the variance does not depend on the model's columns."""
        return plain(compute(self._fit.breusch_pagan, self._X()))

    def predict(
        self,
        data: Any = None,
        *,
        interval: str | None = None,
        level: float = 0.95,
        offset: Any = None,
        weights: Any = None,
    ) -> Any:
        """Predictions for the rows of `data`, or of the fit. NaN where a value is missing.

        Args:
            data: Its columns are matched by name.
            interval: "confidence" for the mean, or "prediction" for a new y. The result is then a
                data frame of `fit`, `lower`, `upper`, and the `se` of `fit`.
            level: Of the interval.
            offset: Needed if the fit had one as an array.
            weights: Of the new rows, for the prediction intervals of a weighted fit.
        """
        rows = self._rows(data, offset)
        X, shift = padded_arguments(rows)
        shift = 0 if shift is None else shift
        if interval is None:
            return rows.spread(compute(self._fit.predict, X) + shift)
        kind = inputs.choice("interval", interval, ["confidence", "prediction"])
        precision = np.ones(len(rows.complete))
        if kind == "prediction" and (weights is not None or self.design.weights is not None):
            precision = self._new_weights(data, weights)
        precision = padding.extended(precision[rows.complete], len(X), 1)
        absent = precision == 0  # such a row's variance is infinite
        found = compute(self._fit.interval, X, level, kind=kind, weights=precision + absent)
        lower, upper = np.where(absent, [[-np.inf], [np.inf]], [found.lower, found.upper]) + shift
        return self._intervals(rows, Interval(found.fit + shift, found.se, lower, upper))

    def _new_weights(self, data: Any, weights: Any) -> np.ndarray:
        if weights is None and data is not None:
            raise ValueError(
                "The fit is weighted, so a prediction interval needs the weights of the new rows."
            )
        if weights is None:
            return np.asarray(self.design.weights)
        if data is None:
            return as_numbers(self.design.per_row(weights, "weights"), "weights")
        return as_numbers(self.design.encoder.argument(Frame(data), weights, "weights"), "weights")
