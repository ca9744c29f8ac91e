"""The variants of the lasso with a formula. They have the methods of `PathModel`."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxreg import selection
from jaxreg._adapter import fitting
from jaxreg._adapter.calling import call, pilot_may_be_padded
from jaxreg._adapter.lazy import load
from jaxreg.formula.design import Design
from jaxreg.models.penalised import CrossValidatedModel, PathModel, PenalisedModel
from jaxreg.paths.result import Path
from jaxreg.summary import selection as summaries
from jaxreg.summary.numbers import number
from jaxreg.summary.report import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OF_THE_SPLITS = ("key", "measure", "n_lambdas", "lambda_min_ratio")


def _fitted(
    model: PenalisedModel, design: Design, options: Any, function: Any, *args: Any, **own: Any
) -> Any:
    """Set `model` up with the `options` of a path, and call `function` with those and its `own`."""
    PenalisedModel.__init__(model, design, {"l1_ratio": 1.0} | options)
    with design.naming_positions():
        own |= model._options
        result = call(function, design.sample(), *args, **own)
    for name in _OF_THE_SPLITS:
        model._options.pop(name, None)
    return result


class CriteriaModel(PenalisedModel):
    """A path and its information criteria. Here `at` can also be a criterion's name."""

    def __init__(self, design: Design, lambdas: Any = None, **options: Any) -> None:
        names = options.keys() & {"criterion", "dispersion", "ebic_gamma"}
        own = {name: options.pop(name) for name in names}
        self._result = _fitted(self, design, options, selection.elastic_net_ic, lambdas, **own)

    @functools.cached_property
    def _path(self) -> Path:  # type: ignore[override]
        return self._result.path

    @property
    def status(self) -> np.ndarray:
        return self._result.status

    @property
    def dispersion(self) -> float:
        return float(self._result.dispersion)

    def best_lambda(self, criterion: str | None = None) -> float:
        return float(self._solved(criterion).lambdas)

    def table(self) -> pd.DataFrame:
        """For each `lambda`: the path's figures, `effective_df`, `deviance` and the criteria."""
        return summaries.criteria_table(self._result)

    def summary(self) -> Summary:
        return summaries.criteria_summary(self._result, self.naming, self.l1_ratio)

    def plot(self, criteria: Any = None, *, ax: "Axes | None" = None) -> "Axes":
        """One criterion or several against log lambda, with the best of each marked."""
        return load("plot.selection", "along_path")(self._result, criteria, ax)

    def _marks(self) -> dict[str, int]:
        best = summaries.criteria_positions(self._result, [self._result.criterion])
        return dict(zip(["min"], best.values(), strict=False))

    def _solved(self, at: Any) -> Path:
        if at is not None and not isinstance(at, str):
            return super()._solved(at)
        name, falling = at or self._result.criterion, np.argsort(-self.lambdas)
        return fitting.pick(
            self._path, summaries.best_position(self._result.criteria, name, falling)
        )


class BudgetModel(PathModel):
    """The lasso at given L1 norms."""

    def __init__(self, design: Design, budget: Any, **options: Any) -> None:
        def within(*args: Any, l1_ratio: float, **options: Any) -> Path:
            return selection.lasso_budget(*args, **options)

        if "l1_ratio" in options:
            raise TypeError("lasso_budget has no option called 'l1_ratio'.")
        self.budget = np.array(budget, float)
        self._path = _fitted(self, design, {"standardize": False} | options, within, self.budget)

    def summary(self) -> Summary:
        detail = f"Budget: {', '.join(map(number, np.atleast_1d(self.budget)[:20]))}"
        return summaries.retitled(super().summary(), "Constrained", detail)


class _Adaptive(PenalisedModel):
    def _adapted(
        self, design: Design, options: Any, function: Any, lambdas: Any, **own: Any
    ) -> Any:
        pilot, self._exponent = options.pop("pilot", "auto"), options.pop("exponent", 1.0)
        self._pilot, pilot = summaries.pilot_name(pilot), design.per_column("pilot", pilot, 0.0)
        own |= {"pilot": pilot, "exponent": self._exponent}
        own["pad"] = pilot_may_be_padded(pilot, design.family, *design.X.shape)
        result = _fitted(self, design, options, function, lambdas, **own)
        # With these factors, the plain lasso gives the fit at any other lambda.
        self._options["penalty_factor"] = getattr(result, "path", result).penalty_factor
        return result

    def _retitled(self, summary: Summary) -> Summary:
        return summaries.adaptive(summary, self._pilot, self._exponent, self.penalty_factor)

    @property
    def penalty_factor(self) -> pd.Series:
        """From the pilot on all rows."""
        return pd.Series(self._options["penalty_factor"], self.design.names, name="penalty_factor")


class AdaptiveModel(_Adaptive, PathModel):
    def __init__(self, design: Design, lambdas: Any = None, **options: Any) -> None:
        self._path = summaries.plain_path(
            self._adapted(design, options, selection.adaptive_lasso, lambdas)
        )

    def summary(self) -> Summary:
        return self._retitled(super().summary())


class CrossValidatedAdaptiveModel(_Adaptive, CrossValidatedModel):
    def __init__(
        self, design: Design, lambdas: Any = None, folds: Any = 10, **options: Any
    ) -> None:
        result = self._adapted(design, options, selection.adaptive_lasso_cv, lambdas, folds=folds)
        self._result = dataclasses.replace(result, path=summaries.plain_path(result.path))

    def summary(self) -> Summary:
        return self._retitled(super().summary())


class RelaxedPathModel(PathModel):
    """The relaxed lasso at one gamma."""

    def __init__(
        self, design: Design, lambdas: Any = None, gamma: Any = 0.0, **options: Any
    ) -> None:
        self._path = _fitted(self, design, options, selection.relaxed_lasso, lambdas, gamma=gamma)
        self.gamma = float(gamma)

    def at(self, at: Any) -> "RelaxedPathModel":
        return _relaxed_at(self, self._solved(at))

    def summary(self) -> Summary:
        return summaries.retitled(super().summary(), "Relaxed", f"Gamma: {self.gamma:g}")

    def _solved(self, at: Any) -> Path:
        if at is None or isinstance(at, str):
            return super()._solved(at)
        # A lambda that cannot be refitted borrows from the larger ones, so those come along.
        wanted = np.asarray(at, float)
        lambdas = np.append(wanted, self.lambdas)
        options: dict[str, Any] = self._options | {"gamma": self.gamma}
        path = call(selection.relaxed_lasso, self.design.sample(), lambdas, **options)
        return fitting.pick(path, np.arange(wanted.size).reshape(wanted.shape))


def _relaxed_at(source: PenalisedModel, path: Any) -> RelaxedPathModel:
    model = RelaxedPathModel.__new__(RelaxedPathModel)
    vars(model).update(design=source.design, naming=source.naming, _options=source._options)
    model._path, model.gamma = path, float(np.ravel(path.gamma)[0])
    return model


def _choice(name: str) -> Any:
    return property(lambda model: float(getattr(model._result, name)))


class RelaxedModel(PenalisedModel):
    """The cross-validated relaxed lasso. `at` is "min", "1se", or lambdas at `gamma_min`."""

    lambda_min, gamma_min, lambda_1se, gamma_1se = map(
        _choice, ["lambda_min", "gamma_min", "lambda_1se", "gamma_1se"]
    )

    def __init__(
        self, design: Design, lambdas: Any = None, folds: Any = 10, **options: Any
    ) -> None:
        own = {"folds": folds} | {name: options.pop(name) for name in {"gammas"} & options.keys()}
        self._result = _fitted(self, design, options, selection.relaxed_lasso_cv, lambdas, **own)

    @functools.cached_property
    def _path(self) -> Path:  # type: ignore[override]
        result, k = self._result, self._result.mean.shape[1]
        row = min(int(result.index_min) // k, len(result.gammas) - 1)
        return fitting.pick(result.fits, row * k + np.arange(k))

    @property
    def status(self) -> np.ndarray:
        """For each lambda, over the path and every split."""
        return self._result.status

    def at(self, at: Any) -> RelaxedPathModel:
        return _relaxed_at(self, self._solved(at))

    def table(self) -> pd.DataFrame:
        """For each `lambda` and `gamma`: the `mean` held-out score, its `se`, and more."""
        return summaries.relaxed_table(self._result)

    def summary(self) -> Summary:
        return summaries.relaxed_summary(self._result, self.naming)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The held-out score against log lambda, with a curve for each gamma."""
        return load("plot.selection", "by_gamma")(self._result, ax)

    def _marks(self) -> dict[str, int]:
        return {"min": int(self._result.index_min) % len(self.lambdas)}

    def _solved(self, at: Any) -> Path:
        if at is None or isinstance(at, str):
            return summaries.relaxed_choice(self._result, at or "min")
        return _relaxed_at(self, self._path)._solved(at)
