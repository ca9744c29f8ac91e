"""The results of `lasso`, `ridge`, `elastic_net` and their cross-validations with a formula."""

import copy
import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from jaxreg._adapter import fitting, padding
from jaxreg._adapter.lazy import load
from jaxreg._adapter.scope import compute
from jaxreg._core import inputs
from jaxreg.cv.result import CrossValidation
from jaxreg.formula.design import Design
from jaxreg.models.base import Model, padded_arguments, spread_predictions
from jaxreg.paths.result import Path
from jaxreg.summary import penalised as summaries
from jaxreg.summary.report import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OF_CROSS_VALIDATION = ("key", "measure", "keep")
_OF_THE_GRID = ("n_lambdas", "lambda_min_ratio")


@functools.partial(jax.jit, static_argnums=3)
def _predict(path: Path, X: Any, offset: Any, scale: Any) -> Any:
    return path.predict(X, offset=offset, scale=scale)


class PenalisedModel(Model):
    """Wherever a method takes `at`, it is a lambda or several. Each is solved exactly."""

    _path: Path

    def __init__(self, design: Design, options: dict[str, Any]) -> None:
        super().__init__(design)
        if not design.names:
            raise ValueError("A penalised model needs at least one term.")
        if "intercept" in options:
            raise TypeError("The formula decides the intercept: write - 1 in it for none.")
        self._options = {"l1_ratio": 0.5} | copy.deepcopy(options)
        for name in fitting.PER_COLUMN.keys() & options.keys():
            self._options[name] = design.per_column(
                name, self._options[name], fitting.PER_COLUMN[name]
            )
        self._options["intercept"] = design.intercept

    @property
    def lambdas(self) -> np.ndarray:
        return np.asarray(self._path.lambdas)

    @property
    def l1_ratio(self) -> float:
        return float(self._options["l1_ratio"])

    def at(self, at: Any) -> "PathModel":
        """The model at one lambda, or at several."""
        model = PathModel.__new__(PathModel)
        vars(model).update(design=self.design, naming=self.naming, _options=self._options)
        model._path = self._solved(at)
        return model

    def coefficients(self, at: Any = None) -> pd.Series | pd.DataFrame:
        """By name, with the intercept first. Several lambdas or outputs are the columns."""
        return summaries.coefficients(self._solved(at), self.naming)

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """`coefficients()`."""
        return self.coefficients()

    def predict(
        self, data: Any = None, *, at: Any = None, scale: str = "link", offset: Any = None
    ) -> np.ndarray:
        """(n[, lambdas][, outputs]) for the rows of `data`, or of the fit.

        `scale` is "link", "response" or "class". A row with a missing value gets NaN or None.
        """
        rows = self._rows(data, offset)
        values = compute(_predict, self._solved(at), *padded_arguments(rows), scale)
        return spread_predictions(rows, values, self.classes if scale == "class" else None)

    def plot_path(
        self,
        against: str = "lambda",
        *,
        labels: bool | int = True,
        output: Any = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Coefficients against log "lambda", their "l1" norm, "deviance" explained or "df".

        `labels` says whether to name those that end largest per standard deviation of their
        column, or how many. `output` chooses a class or a response; without it, several are drawn
        as their Euclidean norm.
        """
        draw = load("plot.paths", "coefficient_paths")
        spreads = self.design.sample().spreads()
        return draw(self._path, self.naming, spreads, against, labels, output, self._marks(), ax)

    def plot_roc(self, data: Any = None, *, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """The ROC curve on the rows of `data`, or of the fit. `options` go to `predict`."""
        label = "training rows" if data is None else "new rows"
        trouble = summaries.path_trouble(self._solved(options.get("at")).status)
        draw = load("plot.classification", "roc")
        return draw(*self._outcomes(data, **options), label, trouble, ax)

    def _marks(self) -> dict[str, int]:
        """Positions along the path that a plot should point out."""
        return {}

    def _sample(self) -> padding.Sample:
        return self.design.sample(pad_columns=fitting.may_pad_columns(self._options))

    def _solved(self, at: Any) -> Path:
        if at is None:
            return self._path
        if isinstance(at, str):
            raise ValueError(f"at must be a lambda: only a cross-validated model has {at!r}.")
        lambdas = np.asarray(inputs.numbers("at", at), float)
        matches = lambdas[..., None] == self.lambdas
        if (
            self._path.has_lambda_axis
            and lambdas.size
            and lambdas.ndim < 2
            and matches.any(-1).all()
        ):
            return fitting.pick(self._path, matches.argmax(-1))
        ignored = (*_OF_CROSS_VALIDATION, *_OF_THE_GRID)
        options = {name: x for name, x in self._options.items() if name not in ignored}
        return fitting.path(self._sample(), lambdas, options)


class PathModel(PenalisedModel):
    """Penalised fits to a `Design` at one lambda or many, with the options of `elastic_net`."""

    def __init__(self, design: Design, lambdas: Any = None, **options: Any) -> None:
        super().__init__(design, options)
        with design.naming_positions():
            self._path = fitting.path(self._sample(), lambdas, self._options)

    @property
    def status(self) -> np.ndarray:
        return np.asarray(self._path.status)

    def table(self) -> pd.DataFrame:
        """For each `lambda`: `df`, `dev_ratio`, `kkt` and `status`."""
        return summaries.path_table(self._path)

    def summary(self) -> Summary:
        return summaries.path_summary(
            self._path, self.naming, self._options.get("penalty", self.l1_ratio)
        )

    plot = PenalisedModel.plot_path


class CrossValidatedModel(PenalisedModel):
    """A path and its held-out scores. Here `at` can also be "min", the default, or "1se"."""

    _result: CrossValidation

    def __init__(
        self, design: Design, lambdas: Any = None, folds: Any = 10, **options: Any
    ) -> None:
        super().__init__(design, options)
        with design.naming_positions():
            self._result = fitting.cross_validation(self._sample(), lambdas, folds, self._options)
        self._options["l1_ratio"] = self._result.l1_ratio
        if isinstance(penalties := self._options.get("penalty"), list | tuple):
            self._options["penalty"] = penalties[int(self._result.index_penalty or 0)]
        for name in _OF_CROSS_VALIDATION:
            self._options.pop(name, None)

    @functools.cached_property
    def _path(self) -> Path:  # type: ignore[override]
        return self._result.path

    @property
    def status(self) -> np.ndarray:
        """For each lambda, over the path and every split."""
        return np.asarray(self._result.status)

    @property
    def lambda_min(self) -> float:
        return float(self._result.lambda_min)

    @property
    def lambda_1se(self) -> float:
        return float(self._result.lambda_1se)

    @property
    def path(self) -> PathModel:
        """The fit to all rows at every lambda."""
        return self.at(self.lambdas)

    def table(self) -> pd.DataFrame:
        """For each `lambda`: the `mean` held-out score, its `se`, and the path's figures."""
        return summaries.path_table(self._path, self._result)

    def held_out(self, at: Any = "min") -> pd.Series | pd.DataFrame:
        """With `keep=True`, the linear predictor of each row from the fits that left it out."""
        result = self._result
        if result.held_out is None or result.held_out_rows is None:
            raise ValueError("Held-out predictions need keep=True in the fit.")
        (places,) = np.nonzero(np.atleast_1d(self.lambdas == self._solved(at).lambdas))
        if len(places) != 1:
            raise ValueError('at must be "min", "1se" or one of the lambdas that were tried.')
        values = result.held_out[:, places[0]] if self._path.has_lambda_axis else result.held_out
        index = self.design.index[result.held_out_rows]
        if self.naming.outputs:
            return pd.DataFrame(values, index, self.naming.outputs)
        return pd.Series(values, index, name="held_out")

    def summary(self) -> Summary:
        return summaries.cv_summary(self._result, self.naming, self._options.get("penalty"))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The held-out score against log lambda, with error bars and both chosen lambdas."""
        return load("plot.paths", "held_out_scores")(self._result, ax)

    def plot_roc(self, data: Any = None, *, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """The ROC curve on `data`; without it, on held-out rows if `keep`, or training rows."""
        rows = self._result.held_out_rows
        if data is not None or rows is None:
            return super().plot_roc(data, ax=ax, **options)
        _, y, weights = self._outcomes(None, **options)
        score = self.held_out(options.get("at")).to_numpy()
        trouble = summaries.path_trouble(self._solved(options.get("at")).status)
        draw = load("plot.classification", "roc")
        return draw(score, y[rows], weights[rows], "held-out rows", trouble, ax)

    def _marks(self) -> dict[str, int]:
        marks = {"min": int(self._result.index_min), "1se": int(self._result.index_1se)}
        return {name: k for name, k in marks.items() if k < self.lambdas.size}

    def _solved(self, at: Any) -> Path:
        if at is None or isinstance(at, str):
            return fitting.best(self._result, "min" if at is None else at.removeprefix("lambda."))
        return super()._solved(at)
