"""Models along a path of lambdas: `fit_path`, its cross-validation, and the lasso's variants."""

import functools
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from jaxreg._adapter.calling import ADAPTERS, Adapter, Options
from jaxreg._adapter.lazy import load
from jaxreg._core import inputs
from jaxreg.formula.design import Design
from jaxreg.io.catalogue import StandIn
from jaxreg.models.base import Model, from_result
from jaxreg.summary.penalised import path_trouble

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PenalisedModel(Model):
    """Wherever a method takes `at`, it is a lambda or several. Each is solved exactly."""

    @classmethod
    def _fitted(cls, adapter: Adapter, design: Design, options: Options) -> Self:
        if isinstance(start := options.get("start"), Model):
            if start.design.names != design.names:
                raise ValueError("start must be a model with the same columns as this one.")
            options["start"] = start.result.select()
        return super()._fitted(adapter, design, options)

    @functools.cached_property
    def _path(self) -> Any:
        return getattr(self.result, "path", self.result)

    @property
    def status(self) -> np.ndarray:
        """For each lambda, over the path and any splits."""
        return np.asarray(self.result.status)

    @property
    def lambdas(self) -> np.ndarray:
        return np.asarray(self._path.lambdas)

    @property
    def penalty(self) -> Any:
        """The one that was given; of several, the one that was chosen."""
        return self._details["options"]["penalty"]

    @property
    def l1_ratio(self) -> float:
        """Of the lasso, ridge or the elastic net."""
        return float(self.penalty.l1_ratio)

    def at(self, at: Any) -> "PathModel":
        """The model at one lambda, or at several."""
        return PathModel(self.design, self._select(at), {"options": self._details["options"]})

    def plot_path(
        self,
        against: str = "lambda",
        *,
        labels: bool | int = True,
        output: Any = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The coefficients along the path.

        Args:
            against: Log "lambda", their "l1" norm, "deviance" explained or "df".
            labels: Whether to name those that end largest per standard deviation of their column,
                or how many.
            output: A class or a response. Without it, several are drawn as their Euclidean norm.
        """
        draw, spreads = load("plot.paths", "coefficient_paths"), self.design.sample().spreads()
        return draw(self.result, self.naming, spreads, against, labels, output, ax)

    def plot_roc(
        self, data: Any = None, *, at: Any = None, offset: Any = None, ax: "Axes | None" = None
    ) -> "Axes":
        """The ROC curve on `data`; without it, on held-out rows if kept, or on training rows."""
        fit = self._select(at)
        score = self._predictions(fit, self._rows(data, offset), "link")
        rows = getattr(self.result, "held_out_rows", None) if data is None else None
        if rows is not None and score.ndim == 1:
            score = self._held_out(fit)
        return self._roc(data, score, path_trouble(fit.status), ax, rows)

    def _held_out(self, fit: Any) -> np.ndarray:
        (places,) = np.nonzero(np.atleast_1d(self.lambdas == fit.lambdas))
        if len(places) != 1:
            raise ValueError('at must be "min", "1se" or one of the lambdas that were tried.')
        values = self.result.held_out
        return values[:, places[0]] if self._path.has_lambda_axis else values

    def _select(self, at: Any) -> Any:
        if at is None or isinstance(at, str):
            return self.result.select(at)
        lambdas = np.asarray(inputs.numbers("at", at), float)
        if lambdas.size and lambdas.ndim < 2 and np.isin(lambdas, self.lambdas).all():
            return self._path.select(lambdas)
        return self._refit(lambdas, self._details["options"] | self._path.refit_options())

    def _refit(self, lambdas: np.ndarray, options: Options) -> Any:
        if isinstance(self.penalty, StandIn):
            self.penalty()  # which raises, and says how to load the penalty
        larger = self.lambdas[self.lambdas >= lambdas.max(initial=0)]
        if not self.penalty.convex and larger.size:  # such a fit depends on the one before it
            options["start"] = self._path.select(larger.min())
        return ADAPTERS["fit_path"](self.design.sample(), options | {"lambdas": lambdas})


class PathModel(PenalisedModel):
    """Penalised fits at one lambda or many. `table()` has their `df`, `dev_ratio` and `kkt`."""

    plot = PenalisedModel.plot_path


class _Validated(PenalisedModel):
    lambda_min, lambda_1se = from_result("lambda_min"), from_result("lambda_1se")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The held-out score against log lambda, with its standard error and both choices."""
        return load("plot.paths", "held_out_scores")(self.result, ax)


class CrossValidatedModel(_Validated):
    """A path and its held-out scores. Here `at` can also be "min", the default, or "1se"."""

    @property
    def path(self) -> PathModel:
        """The fit to all rows at every lambda."""
        return self.at(self.lambdas)

    def held_out(self, at: Any = "min") -> pd.Series | pd.DataFrame:
        """With `keep=True`, the linear predictor of each row from the fits that left it out."""
        if self.result.held_out is None:
            raise ValueError("Held-out predictions need keep=True in the fit.")
        values = self._held_out(self._select(at))
        index = self.design.index[self.result.held_out_rows]
        if self.naming.outputs:
            return pd.DataFrame(values, index, self.naming.outputs)
        return pd.Series(values, index, name="held_out")


class CriteriaModel(PenalisedModel):
    """A path and its information criteria. Here `at` can also be a criterion's name."""

    dispersion = from_result("dispersion")

    def best_lambda(self, criterion: str | None = None) -> float:
        """The largest of those that are best.

        Args:
            criterion: What to go by, if not the one that the fit was given.
        """
        return float(self._select(criterion).lambdas)

    def plot(self, criteria: Any = None, *, ax: "Axes | None" = None) -> "Axes":
        """Criteria against log lambda, with the best of each marked.

        Args:
            criteria: A name or several. By default the fit's own, and AIC and BIC if on its scale.
        """
        return load("plot.paths", "criteria_along")(self.result, criteria, ax)


class BudgetModel(PathModel):
    """The lasso at given L1 norms."""

    budget = property(lambda model: model._details["budget"])


class _Adaptive(PenalisedModel):
    @property
    def penalty_factor(self) -> pd.Series:
        """From the pilot on all rows."""
        factors = self._details["options"]["penalty_factor"]
        return pd.Series(factors, self.design.names, name="penalty_factor")


class AdaptiveModel(_Adaptive, PathModel):
    """The adaptive lasso."""


class CrossValidatedAdaptiveModel(_Adaptive, CrossValidatedModel):
    """The cross-validated adaptive lasso."""


class _Relaxed(PenalisedModel):
    def at(self, at: Any) -> "RelaxedPathModel":
        """The model at one lambda, or at several."""
        fit = self._select(at)
        details = {"options": self._details["options"], "gamma": float(np.ravel(fit.gamma)[0])}
        return RelaxedPathModel(self.design, fit, details)

    def _refit(self, lambdas: np.ndarray, options: Options) -> Any:
        # A lambda that cannot be refitted borrows from the larger ones, so those come along.
        options |= {"lambdas": np.append(lambdas, self.lambdas), "l1_ratio": self.l1_ratio}
        del options["penalty"]
        return ADAPTERS["relaxed_lasso"](self.design.sample(), options).select(lambdas)


class RelaxedPathModel(_Relaxed, PathModel):
    """The relaxed lasso at one gamma."""

    gamma = property(lambda model: model._details["gamma"])


class RelaxedModel(_Relaxed, _Validated):
    """The cross-validated relaxed lasso. `at` is "min", "1se", or lambdas at `gamma_min`."""

    gamma_min, gamma_1se = from_result("gamma_min"), from_result("gamma_1se")
