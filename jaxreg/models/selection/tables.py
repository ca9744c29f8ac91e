"""The results of resampling and of the debiased lasso with a formula: figures for each column."""

import abc
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxreg import selection
from jaxreg._adapter import fitting
from jaxreg._adapter.calling import call
from jaxreg._adapter.lazy import load
from jaxreg._adapter.scope import compute
from jaxreg._core.status import Status
from jaxreg.formula.design import Design
from jaxreg.inference import glm, ols, p_adjust
from jaxreg.models.base import Model
from jaxreg.models.selection import subsets
from jaxreg.summary import numbers, selection as summaries
from jaxreg.summary.naming import INTERCEPT, marked
from jaxreg.summary.report import Alert, Summary, Table, trouble

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 60  # that a summary lists


class _Findings(Model):
    def __init__(self, design: Design, options: dict[str, Any]) -> None:
        """Turns the `options` that are given by name into arrays."""
        super().__init__(design)
        if "intercept" in options:
            raise TypeError("The formula decides the intercept: write - 1 in it for none.")
        if not design.names:
            raise ValueError("The formula needs at least one term.")
        for name in fitting.PER_COLUMN.keys() & options.keys():
            options[name] = design.per_column(name, options[name], fitting.PER_COLUMN[name])
        options["intercept"] = design.intercept

    @abc.abstractmethod
    def table(self) -> pd.DataFrame: ...

    def predict(self, data: Any = None) -> NoReturn:
        raise TypeError(f"A {type(self).__name__} describes the columns, and makes no predictions.")

    def _listed(self, table: pd.DataFrame, importance: Any) -> tuple[pd.DataFrame, str]:
        """The most important rows in their own order, and a note on the rest."""
        kept = np.sort(np.argsort(-np.asarray(importance), kind="stable")[:_MOST_ROWS])
        left = len(table) - len(kept)
        return table.iloc[kept], f"Not listed: {left:,} more." if left else ""


def _row_labels(table: pd.DataFrame) -> list[str]:
    return [": ".join(map(str, x)) if isinstance(x, tuple) else x for x in table.index]


def _alert(problem: str | None) -> Alert | None:
    return Alert(f"{problem[0].upper()}{problem[1:]}.") if problem else None


def _with_intercept(fit: Any) -> Any:
    """(1 + p[, outputs]), for any fit at one lambda."""
    fit = fit.best() if hasattr(fit, "best") else fit
    if getattr(fit, "has_lambda_axis", False):
        raise ValueError(
            "With a formula, bootstrap needs one lambda: pass lambdas=, or a CV as fit."
        )
    return jnp.concatenate([fit.intercept[None], fit.coef])


def _least_squares(X: Any, y: Any, *, family: Any, offset: Any, **options: Any) -> Any:
    return ols(X, y if offset is None else y - offset, **options)


class BootstrapTable(_Findings):
    """Each coefficient's spread over resamples."""

    def __init__(
        self, design: Design, fit: Callable[..., Any] | None = None, **options: Any
    ) -> None:
        name = getattr(fit, "__name__", "lm" if design.family.is_gaussian else "glm")
        if name in ("stepwise", "best_subsets"):
            options = subsets.structure(design, options)
        if "statistic" in options:
            raise TypeError("statistic is for arrays. With a formula, it is the coefficients.")
        super().__init__(design, options)
        self._name = name
        if not self._selects:
            fit = glm if name == "glm" else _least_squares
        elif fit is not None:
            fit = inspect.unwrap(fit)

        def resampled(X: Any, y: Any, **options: Any) -> Any:
            assert fit is not None
            return selection.bootstrap(fit, X, y, statistic=_with_intercept, **options)

        pad = False if self._selects else None
        with design.naming_positions():
            self._result = call(resampled, design.sample(), pad=pad, **options)

    @property
    def _selects(self) -> bool:
        return self._name not in ("lm", "ols", "glm")

    @property
    def _index(self) -> pd.Index:
        index = pd.Index([INTERCEPT, *self.design.names])
        if not (outputs := list(self.naming.outputs or [])):
            return index
        has_reference = self.design.family.target == "classes" and self._name == "glm"
        return pd.MultiIndex.from_product([index, outputs[has_reference:]])

    @property
    def _first(self) -> int:
        """Where the model's own parameters start."""
        return 0 if self.design.intercept else len(self._index) // (1 + len(self.design.names))

    @property
    def status(self) -> np.ndarray:
        """Of each resample's fit."""
        return np.asarray(self._result.status)

    @property
    def replicates(self) -> pd.DataFrame:
        """A row for each resample."""
        values = self._result.replicates.reshape(len(self.status), -1)
        return pd.DataFrame(values, columns=self._index).iloc[:, self._first :]

    def confint(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        limits = compute(self._result.confint, level, method).reshape(-1, 2)
        return pd.DataFrame(limits, self._index, ["lower", "upper"]).iloc[self._first :]

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """`estimate`, `bias`, `se`, `lower`, `upper`, and the share of resamples `nonzero`."""
        values = self.replicates
        estimate = pd.Series(self._result.estimate.ravel(), self._index).iloc[self._first :]
        table = pd.DataFrame({"estimate": estimate, "bias": values.mean() - estimate})
        table = table.assign(se=values.std()).join(self.confint(level))
        return table.assign(nonzero=(values != 0).where(values.notna()).astype(float).mean())

    def _trouble(self) -> str | None:
        counts = {code: int((self.status == code).sum()) for code in np.unique(self.status) if code}
        causes = [f"{trouble(code)} in {count:,} resamples" for code, count in counts.items()]
        values = self.replicates.loc[:, ~np.isnan(self._result.estimate.ravel()[self._first :])]
        if lacking := int(values.isna().any(axis=1).sum()):
            causes.append(f"{lacking:,} resamples lack a value, and are left out of its limits")
        return "; ".join(causes) or None

    def summary(self) -> Summary:
        table = self.table()
        table, rest = self._listed(table, table["nonzero"])
        names = {"estimate": "Estimate", "bias": "Bias", "se": "Std. Error"}
        names |= {"lower": "2.5 %", "upper": "97.5 %"}
        cells = {label: [numbers.number(x) for x in table[name]] for name, label in names.items()}
        if self._selects:
            cells["Selected"] = [f"{x:.3f}" for x in table["nonzero"]]
        top = summaries.heading(f"Bootstrap of {self._name}", self.design.family, self.naming)
        top.append(f"{len(self.status):,} resamples, {self._result.method} limits")
        caution = [
            "The limits show how this estimator varies. Shrinkage and selection bias it, so they",
            "are no confidence intervals for the true coefficients. For those, use debiased_lasso.",
        ]
        blocks = _alert(self._trouble()), Table(cells, _row_labels(table)), rest
        return Summary(top, *blocks, caution * self._selects)

    def plot(self, level: float = 0.95, *, ax: "Axes | None" = None) -> "Axes":
        """Each slope and its limits."""
        table = self.table(level)
        table = table[table.index.get_level_values(0) != INTERCEPT]
        table = self._listed(table, table["nonzero"])[0]
        title = f"Estimate with {100 * level:g}% bootstrap limits"
        draw = load("plot.selection", "intervals")
        return draw(table, _row_labels(table), title, self._trouble(), ax)


class FrequencyTable(_Findings):
    """How often resamples select each column, along the path."""

    def __init__(self, design: Design, function: Any, lambdas: Any = None, **options: Any) -> None:
        super().__init__(design, options)
        with design.naming_positions():
            self._result = call(function, design.sample(), lambdas, **options)

    @property
    def _stable(self) -> bool:
        return isinstance(self._result, selection.StabilitySelection)

    @property
    def status(self) -> np.ndarray:
        return np.asarray(self._result.status)

    @property
    def frequency(self) -> pd.DataFrame:
        """A row for each column, and a column for each lambda."""
        lambdas = pd.Index(self._result.lambdas, name="lambda")
        return marked(
            pd.DataFrame(self._result.frequency.T, self.design.names, lambdas), self.status
        )

    @property
    def selected(self) -> list[str]:
        """The columns that stability selection keeps."""
        self._require_stability("selected")
        return [
            name for name, kept in zip(self.design.names, self._result.support, strict=True) if kept
        ]

    @property
    def expected_false(self) -> float:
        """Stability selection's bound on the mean number of noise columns among `selected`."""
        self._require_stability("expected_false")
        return float(self._result.expected_false)

    def _require_stability(self, what: str) -> None:
        if not self._stable:
            raise AttributeError(f"Only the result of stability_selection has {what}.")

    def table(self) -> pd.DataFrame:
        """`probability` and `selected` for stability selection, and otherwise `frequency`."""
        if not self._stable:
            return self.frequency
        columns = {"probability": self._result.probability, "selected": self._result.support}
        return marked(pd.DataFrame(columns, self.design.names), self.status)

    def summary(self) -> Summary:
        return summaries.frequency_summary(self._result, self.naming, self.design.family)

    def plot(self, *, labels: int = 10, ax: "Axes | None" = None) -> "Axes":
        """The frequencies against log lambda, with the names of the highest."""
        return load("plot.selection", "frequencies")(self._result, self.design.names, labels, ax)


class DebiasedTable(_Findings):
    """Debiased estimates, with tests and intervals that allow for the lasso's selection."""

    def __init__(self, design: Design, lambdas: Any = None, **options: Any) -> None:
        super().__init__(design, options)
        if (given := options.get("columns")) is not None:
            names = [given] if isinstance(given, str) else given
            options["columns"] = design.per_column("columns", dict.fromkeys(names, True), False)
        with design.naming_positions():
            self._result = call(selection.debiased_lasso, design.sample(), lambdas, **options)

    @property
    def _names(self) -> list[str]:
        return [self.design.names[j] for j in self._result.columns]

    @property
    def status(self) -> Status:
        return Status(int(self._result.status.max()))

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        limits = compute(self._result.confint, level)
        return marked(pd.DataFrame(limits, self._names, ["lower", "upper"]), self.status)

    def table(self) -> pd.DataFrame:
        """`lasso`, `estimate`, `se`, `statistic`, `p_value`, and Holm's adjustment `p_holm`."""
        result = self._result
        p_value = compute(getattr, result, "p_value")
        columns = {"lasso": result.lasso.coef[result.columns], "estimate": result.coef}
        columns |= {"se": result.se, "statistic": result.statistic, "p_value": p_value}
        table = pd.DataFrame(columns | {"p_holm": compute(p_adjust, p_value)}, self._names)
        return marked(table, self.status)

    def summary(self) -> Summary:
        result, table = self._result, self.table()
        table, rest = self._listed(table, np.nan_to_num(table["statistic"].abs(), nan=-1))
        letter = "z" if np.isinf(float(result.df_test)) else "t"
        cells = {
            "Lasso": [numbers.number(x) if x else "." for x in table["lasso"]],
            "Debiased": [numbers.number(x) for x in table["estimate"]],
            "Std. Error": [numbers.number(x) for x in table["se"]],
            f"{letter} value": ["NA" if np.isnan(x) else f"{x:.3f}" for x in table["statistic"]],
            f"Pr(>|{letter}|)": numbers.p_values(table["p_value"]),
            "Holm": numbers.p_values(table["p_holm"]),
            " ": numbers.stars(table["p_holm"]),
        }
        top = summaries.heading("Debiased lasso", self.design.family, self.naming)
        top.append(f"Lambda: {numbers.number(result.lasso.lambdas)}")
        top[-1] += f", dispersion: {numbers.number(result.dispersion)}"
        notes = [
            f"Stars go by Holm's adjustment for {len(self._names):,} tests.",
            numbers.STARS_LEGEND,
        ]
        notes.append("The tests hold as n grows, if few of the coefficients are far from 0.")
        return Summary(
            top, _alert(trouble(self.status)), Table(cells, list(table.index)), rest, notes
        )

    def plot(self, level: float = 0.95, *, ax: "Axes | None" = None) -> "Axes":
        """Each estimate and its confidence interval."""
        table = self.table().join(self.confint(level))
        table = self._listed(table, np.nan_to_num(table["statistic"].abs(), nan=-1))[0]
        title = f"Debiased estimate with {100 * level:g}% confidence interval"
        draw = load("plot.selection", "intervals")
        return draw(table, list(table.index), title, trouble(self.status), ax)
