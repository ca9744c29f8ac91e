"""`Model`: any result, with the names and the rows of a formula."""

import copy
import dataclasses
import functools
import inspect
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
import pandas as pd

from jaxreg import summary
from jaxreg._adapter.calling import Adapter, Options
from jaxreg._adapter.lazy import load
from jaxreg._adapter.padding import compute, extended, lent
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.status import Status
from jaxreg.cv.schemes import GroupKFold, Labels, Scheme
from jaxreg.formula.design import Design, model_matrix
from jaxreg.formula.encoder import NewRows
from jaxreg.formula.evaluation import Evaluator
from jaxreg.formula.frames import Frame
from jaxreg.formula.values import as_factor, as_numbers
from jaxreg.summary.report import Naming, Summary, coefficients

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _shared_arguments() -> None:
    """What these mean in every method of a model that does not say otherwise.

    Args:
        data: A data frame of new rows, whose columns are matched by name. By default, the fit's.
        at: Which fit, as the model's class says. By default, the one that was chosen.
        scale: "link"; "response" for the mean, probabilities or relative risk; or "class".
        offset: Of the new rows. Needed if the fit had one as an array.
        level: The coverage of the intervals.
        ax: The axes to draw on. By default, those of a new figure.
    """


@functools.partial(jax.jit, static_argnums=3)
def _predict(fit: Any, X: Any, offset: Any, scale: Any) -> Any:
    options = {} if offset is None else {"offset": offset}
    return fit.predict(X, **options, **({} if scale == "link" else {"scale": scale}))


class Model:
    """What a function gives for a formula: its `result` on arrays, and the `design` behind it."""

    is_model = True  # by which `taking_formulas` knows one without importing this module
    is_saved_by_description = True  # see `saving`
    _needs_terms = True

    def __init__(self, design: Design, result: Any, details: dict[str, Any]) -> None:
        self.design, self.result, self._details = design, result, details
        response, size = design.response, len(design.y)
        labels = design.formula, design.n_dropped, response.classes, response.outputs
        self.naming = Naming(design.names, design.intercept, size, *labels, design.family, details)

    def __init_subclass__(cls) -> None:
        _explain(cls)

    @classmethod
    def _from_formula(
        cls, adapter: Adapter, /, formula: str, data: Any = None, *args: Any, **options: Any
    ) -> Self:
        if isinstance(formula, Model):
            raise TypeError("This refits, so it takes a formula and the data, not a fitted model.")
        if "intercept" in options:
            raise TypeError("The formula decides the intercept: write - 1 in it for none.")
        names = list(adapter.signature.bind_partial(None, None, *args).arguments)[2:]
        options = dict(**dict(zip(names, args, strict=True)), **options)
        return cls._fitted(adapter, cls._design(adapter, formula, data, options), options)

    @classmethod
    def _design(cls, adapter: Adapter, formula: str, data: Any, options: Options) -> Design:
        """Takes its own out of `options`, and cuts those that go by row to the rows kept."""
        own: Options = {x: options.pop(x) for x in ("weights", "offset", "subset") if x in options}
        if adapter.takes("family"):
            own["family"] = options.pop("family", adapter.defaults.get("family", "gaussian"))
        by_row = [x for x in (*adapter.by_row, *adapter.labels) if options.get(x) is not None]
        extras = {f"by_{name}": options[name] for name in by_row}
        folds: Any = options.get("folds")
        labels = getattr(folds, "groups" if isinstance(folds, GroupKFold) else "labels", folds)
        if not isinstance(labels, Scheme) and (isinstance(labels, str) or np.ndim(labels)):
            extras["folds"] = labels
        design = model_matrix(formula, data, **own, extras=extras)
        for name in by_row:
            value, is_label = design.extras[f"by_{name}"], name in adapter.labels
            options[name] = as_factor(value).used().codes if is_label else as_numbers(value, name)
        if "folds" in extras:
            codes = as_factor(design.extras["folds"]).used().codes
            is_grouped = isinstance(folds, GroupKFold)
            scheme = dataclasses.replace(folds, groups=codes) if is_grouped else Labels(codes)
            options["folds"] = scheme
        return design

    @classmethod
    def _fitted(cls, adapter: Adapter, design: Design, options: Options) -> Self:
        if cls._needs_terms and not design.names:
            raise ValueError("The formula needs at least one term.")
        for name in adapter.by_column.keys() & options.keys():
            options[name] = design.per_column(name, options[name], adapter.by_column[name])
        if adapter.takes("intercept") or not design.intercept:
            options["intercept"] = design.intercept
        with design.naming_positions():
            result = adapter(design.sample(), options)
        details = adapter.details(options, result)
        if "options" in details:  # for refits, which must not see later changes to the arguments
            details["options"] = copy.deepcopy(details["options"])
        return cls(design, result, details)

    @property
    def formula(self) -> str:
        return self.design.formula

    @property
    def n_dropped(self) -> int:
        """Rows of the data that were left out for missing values."""
        return self.design.n_dropped

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """Of a classifier, in the order of its probabilities. With two, it models the second."""
        return self.design.response.classes

    @property
    def status(self) -> Any:
        """The worst `Status` in the result."""
        return Status(int(np.max(self.result.status)))

    @property
    def params(self) -> Any:
        """`coefficients()`."""
        return self.coefficients()

    def coefficients(self, at: Any = None) -> Any:
        """By name, with the intercept first. Several lambdas or outputs are the columns."""
        return coefficients(self._select(at), self.naming)

    def table(self) -> pd.DataFrame:
        """The result's main table, as a data frame."""
        return summary.tabulate(self.result, self.naming)

    def summary(self) -> Summary:
        """It prints as text, and shows in a notebook as HTML."""
        return summary.summarise(self.result, self.naming)

    def predict(
        self, data: Any = None, *, at: Any = None, scale: str = "link", offset: Any = None
    ) -> Any:
        """(n[, lambdas][, outputs]) predictions. A row with a missing value gets NaN or None."""
        if not hasattr(fit := self._select(at), "predict"):
            raise TypeError(f"A {type(fit).__name__} makes no predictions.")
        return self._predictions(fit, self._rows(data, offset), scale)

    def plot(self, *, ax: "Axes | None" = None) -> Any:
        """The estimates, with the limits `lower` and `upper` if their table has those."""
        return load("plot.effects", "estimates")(self.result, self.naming, ax)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _select(self, at: Any) -> Any:
        return self.result.select(at)

    def _rows(self, data: Any, offset: Any) -> NewRows:
        """The rows of `data` to predict at, or those of the fit."""
        if data is not None:
            return self.design.encoder(data, offset)
        if offset is not None:
            raise ValueError("offset is for new rows, so it needs data.")
        design = self.design
        return NewRows(design.padded_X, design.offset, np.ones(len(design.y), bool), design.index)

    def _predictions(self, fit: Any, rows: NewRows, scale: str) -> np.ndarray:
        return self._spread(rows, compute(_predict, fit, *padded_arguments(rows), scale), scale)

    def _spread(self, rows: NewRows, values: np.ndarray, scale: str) -> np.ndarray:
        """One prediction for each row of the data, with classes by name."""
        if scale != "class" or (classes := self.classes) is None:
            return rows.spread(values)
        positions = values[: rows.complete.sum()]
        if (positions < 0).any() or isinstance(classes[0], str):
            return rows.spread(np.array([*classes, None], object)[positions], None)
        return rows.spread(np.array(classes)[positions], None)

    def _roc(self, data: Any, score: Any, trouble: Any, ax: Any, held_out: Any = None) -> "Axes":
        """From the `score` of each row of `data`, or else of the fit or of its `held_out` rows."""
        design = self.design
        if design.family.target != "binary":
            raise ValueError("A ROC curve needs a model of two classes.")
        if score.ndim > 1:
            raise ValueError("A ROC curve needs one lambda: give it as `at`.")
        y, weights, label = design.y, design.weights, "training rows"
        if data is not None:
            value = Evaluator(Frame(data), design.encoder.memory)(design.response.node)
            (y, weights), label = design.response.read_again(value), "new rows"
        weights = np.ones(len(y)) if weights is None else weights
        if held_out is not None:
            y, weights, label = y[held_out], weights[held_out], "held-out rows"
        known, draw = ~np.isnan(score + y), load("plot.diagnostics", "roc")
        return draw(score[known], y[known], weights[known], label, trouble, ax)


def _explain(cls: type) -> None:
    for name, method in vars(cls).items():
        if inspect.isfunction(method) and name[0] != "_":
            code = method.__code__
            if code.co_argcount + code.co_kwonlyargcount > 1:
                with_args_of(_shared_arguments)(method)


_explain(Model)


def padded_arguments(rows: NewRows) -> tuple[Any, Any]:
    """X and the offset, as a jitted function takes them."""
    X = rows.padded_X if rows.padded_X.shape[1] else np.zeros((len(rows.padded_X), 1))
    return lent(X), extended(rows.offset, len(X))


def from_result(name: str, doc: str | None = None) -> Any:
    """A property that is the result's, as a Python number."""
    return property(lambda model: compute(getattr, model.result, name).item(), doc=doc)
