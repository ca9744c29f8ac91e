"""What linear and generalised linear models share."""

import abc
import copy
import dataclasses
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from jaxreg._adapter import fitting, padding
from jaxreg._adapter.lazy import load
from jaxreg._adapter.scope import compute, lent
from jaxreg._core.status import Status
from jaxreg.formula.encoder import NewRows
from jaxreg.formula.response import is_cox
from jaxreg.formula.values import as_factor
from jaxreg.inference import HypothesisTest, Interval, messages
from jaxreg.models import term_tests
from jaxreg.models.base import Model
from jaxreg.models.equations import read_equations
from jaxreg.summary.naming import flat_labels, marked
from jaxreg.summary.report import trouble
from jaxreg.summary.unpenalised import by_param, coefficient_table, has_tests

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def figure_of_fit(name: str, doc: str | None = None) -> Any:
    """A property that is the functional result's, as a Python number."""
    return property(lambda model: model._read(name).item(), doc=doc)


def plain(test: HypothesisTest) -> HypothesisTest:
    return HypothesisTest(**{name: x.item() for name, x in vars(test).items()})


def _ways(groups: Any, n: int) -> list[Any]:
    """The columns of cluster labels, or their names."""
    if hasattr(groups, "columns"):
        return [groups[name] for name in groups.columns]
    if isinstance(groups, list | tuple) and 0 < len(groups) < n:
        is_several = all(isinstance(way, str) or np.ndim(way) for way in groups)
        return list(groups) if is_several else [groups]
    return list(np.asarray(groups).T) if np.ndim(groups) == 2 else [groups]


class UnpenalisedModel(Model):
    _fit: Any  # its fields with one entry per row include the padding

    rank = figure_of_fit("rank")
    n_obs = figure_of_fit("n_obs", "Rows of positive weight.")
    df_resid = figure_of_fit("df_resid")
    deviance = figure_of_fit("deviance")
    dispersion = figure_of_fit("dispersion")
    log_likelihood = figure_of_fit("log_likelihood")
    aic = figure_of_fit("aic")
    bic = figure_of_fit("bic")

    @abc.abstractmethod
    def _solve(self, sample: padding.Sample) -> Any:
        """The same kind of fit to another sample."""

    def _refit(self, sample: padding.Sample) -> Any:
        """`_solve` for a model with fewer terms, to test them by."""
        return self._solve(sample)

    @property
    def status(self) -> Status:
        return Status(int(self._fit.status))

    @property
    def params(self) -> pd.Series:
        """The estimates by name, with the intercept first. NaN where a column is aliased."""
        return by_param(self._fit, self.naming, {"estimate": self._fit.params})["estimate"]

    @property
    def coef(self) -> pd.Series:
        """`params` without the intercept."""
        params = self.params
        return params[np.arange(len(params)) % len(self.naming.params) >= self.design.intercept]

    @property
    def intercept(self) -> Any:
        return self._read("intercept")[()]

    @property
    def se(self) -> pd.Series:
        return self.table()["se"]

    @property
    def statistic(self) -> pd.Series:
        return self.table()["statistic"]

    @property
    def p_value(self) -> pd.Series:
        return self.table()["p_value"]

    @property
    def covariance(self) -> pd.DataFrame:
        order, index = self._order(), self.params.index
        values = self._if_converged(self._read("covariance"))[np.ix_(order, order)]
        return pd.DataFrame(values, index, index)

    @property
    def overall_test(self) -> HypothesisTest:
        """That every slope is 0."""
        self._require_convergence()
        return plain(self._read("overall_test"))

    @property
    def residuals(self) -> pd.Series | pd.DataFrame:
        """y less `fitted`, under the labels of the data's rows."""
        return self._by_row("residuals")

    @property
    def pearson_residuals(self) -> pd.Series:
        return self._by_row("pearson_residuals")

    def coefficients(self) -> pd.Series:
        """`params`, by the name that penalised models have too."""
        return self.params

    def table(self) -> pd.DataFrame:
        """The summary's coefficients: `estimate`, `se`, `statistic` and `p_value`."""
        return coefficient_table(self._fit, self.naming)

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """`lower` and `upper` Wald limits."""
        limits = self._if_converged(compute(self._fit.confint, level))
        return by_param(self._fit, self.naming, {"lower": limits[:, 0], "upper": limits[:, 1]})

    def anova(self, *others: "UnpenalisedModel") -> pd.DataFrame:
        """Test each term after those before it; or with `others`, each model against the last."""
        return term_tests.compare(self, *others) if others else term_tests.sequential(self)

    def drop1(self, terms: Any = None) -> pd.DataFrame:
        """Test each term after all the others. By default, those that no other term contains."""
        return term_tests.drop_one(self, terms)

    def hypothesis(self, constraints: Any, value: Any = 0.0) -> HypothesisTest:
        """The Wald test of equations such as "TV = 2 * radio", or of `matrix @ params = value`.

        Separate equations by commas, and spell names as the summary does.
        """
        self._require_convergence()
        if np.asarray(constraints).dtype.kind == "U":
            constraints, value = read_equations(
                np.atleast_1d(constraints).tolist(), flat_labels(self.params.index)
            )
        rows, order = np.atleast_2d(constraints), self._order()
        if rows.shape[1] != len(order):
            raise ValueError(f"The matrix must have a column for each of the {len(order)} params.")
        matrix = np.zeros((len(rows), self._fit.params.size))
        matrix[:, order] = rows
        return plain(compute(self._fit.hypothesis, matrix, value))

    def robust(self, kind: str = "HC3") -> Self:
        """This model with standard errors that allow unequal variances: "HC0" to "HC3"."""
        return self._with_covariance(f"robust ({kind})", "robust", kind)

    def clustered(self, groups: Any, kind: str | None = None) -> Self:
        """The same for dependence within groups. By default "HC1" for `lm` and "HC0" for `glm`.

        `groups` has a label for each row of the data. To cluster in several ways at once, pass a
        data frame, or a list of columns.
        """
        ways = _ways(groups, len(self.design.y))
        factors = [as_factor(self.design.per_row(way, "groups")).used() for way in ways]
        codes = np.column_stack([factor.codes for factor in factors])
        kind = self._fit._cluster_kind() if kind is None else kind
        name = f"clustered in {' and '.join(str(len(x.levels)) for x in factors)} groups ({kind})"
        padded = padding.extended(codes, len(self._fit.weights))
        return self._with_covariance(name, "clustered", padded, kind)

    def newey_west(self, lags: int | None = None) -> Self:
        """The same for autocorrelation, with the rows in time order."""
        name = "Newey-West" + ("" if lags is None else f" ({lags} lags)")
        return self._with_covariance(name, "newey_west", lags)

    def influence(self) -> pd.DataFrame:
        """Each row's `leverage`, `standardized` and `studentized` residual and `cooks_distance`."""
        found = vars(compute(self._fit.influence, self._X()))
        columns = {name: x[: self.naming.n] for name, x in found.items() if x.ndim}
        return marked(pd.DataFrame(columns, self.design.index), self.status)

    def vif(self) -> pd.DataFrame:
        """A variance inflation factor for each term, generalised where it has several columns."""
        if not self.design.terms:
            raise ValueError("The model has no terms.")
        found = compute(self._fit.vif, self.design.term_of_column)
        labels = [term.label for term in self.design.terms]
        return marked(pd.DataFrame(vars(found), labels), self.status)

    def plot(self, figure: "Figure | None" = None) -> "Figure":
        """R's four diagnostic plots."""
        return load("plot.diagnostics", "all_four")(self, figure)

    def plot_residuals(self, ax: "Axes | None" = None) -> "Axes":
        """Residuals against fitted values."""
        return load("plot.diagnostics", "residuals")(self, ax)

    def plot_qq(self, ax: "Axes | None" = None) -> "Axes":
        """Standardised residuals against the quantiles of a normal distribution."""
        return load("plot.diagnostics", "quantiles")(self, ax)

    def plot_scale_location(self, ax: "Axes | None" = None) -> "Axes":
        """The size of standardised residuals against fitted values."""
        return load("plot.diagnostics", "scale_location")(self, ax)

    def plot_leverage(self, ax: "Axes | None" = None) -> "Axes":
        """Standardised residuals against leverage, with contours of Cook's distance."""
        return load("plot.diagnostics", "leverage")(self, ax)

    def plot_fit(
        self,
        x: str | None = None,
        *,
        by: str | None = None,
        level: float = 0.95,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The data and the fit with its bands, along column `x` and for each level of `by`.

        Other columns are held at their median or their commonest level.
        """
        return load("plot.effects", "fit_with_bands")(self, x, by, level, ax)

    def plot_coefficients(
        self, level: float = 0.95, *, intercept: bool = False, ax: "Axes | None" = None
    ) -> "Axes":
        """The estimates with their confidence intervals."""
        return load("plot.effects", "coefficient_intervals")(self, level, intercept, ax)

    def _rows(self, data: Any, offset: Any) -> NewRows:
        rows = super()._rows(data, offset)
        if data is not None and (count := self._count_undetermined(rows)):
            warnings.warn(
                f"The fit has aliased columns, and does not determine the prediction for {count:,} "
                "of these rows: they are unlike any that it saw. Aliased columns count as 0.",
                stacklevel=3,
            )
        return rows

    def _count_undetermined(self, rows: NewRows) -> int:
        """Rows whose aliased columns do not follow from the others as they did in training."""
        aliased = self._fit.basis.aliased.reshape(len(self._fit.params), -1).any(1)
        (columns,) = np.nonzero(aliased[int(self.design.intercept) :][: len(self.design.names)])
        if not len(columns):
            return 0
        sample = self.design.sample()
        own, actual = sample.X[:, columns], rows.X[:, columns]
        sample = dataclasses.replace(sample, y=own, offset=None)
        # A Cox model's baseline hazard absorbs a constant, as an intercept does.
        rule = fitting.least_squares(sample, self.design.intercept or is_cox(sample.family))
        implied = compute(rule.predict, lent(rows.padded_X))[: len(actual)].reshape(actual.shape)
        noise = 1e-6 * (np.abs(own).max(0) + np.abs(actual))
        return int((np.abs(implied - actual) > noise).any(1).sum())

    def _read(self, name: str) -> Any:
        return compute(getattr, self._fit, name)

    def _by_row(self, name: str) -> Any:
        values, index = self._read(name)[: self.naming.n], self.design.index
        if values.ndim == 2:
            return marked(pd.DataFrame(values, index, self.naming.outputs), self.status)
        return marked(pd.Series(values, index, name=name), self.status)

    def _X(self) -> Any:
        return lent(self.design.sample().X)

    def _order(self) -> np.ndarray:
        """Where each of `params` is among the functional result's."""
        places = np.arange(self._fit.params.size).reshape(self._fit.params.shape)
        return places[: len(self.naming.params)].T.ravel()

    def _if_converged(self, values: np.ndarray) -> np.ndarray:
        return values if has_tests(self._fit) else np.full_like(values, np.nan)

    def _require_convergence(self) -> None:
        if not has_tests(self._fit):
            raise ValueError(f"There is nothing to test: {trouble(self.status)}.")

    def _naming_columns(self) -> Any:
        """A context in which warnings name each column, and the term that it belongs to."""
        design = self.design
        terms = [design.terms[k].label for k in design.term_of_column]
        pairs = zip(design.names, terms, strict=True)
        return messages.naming([x if x == term else f"{x} (of {term})" for x, term in pairs])

    def _with_covariance(self, name: str, method: str, *args: Any) -> Self:
        other = copy.copy(self)
        with self._naming_columns():
            other._fit = compute(getattr(self._fit, method), self._X(), *args)
        other.naming = dataclasses.replace(self.naming, covariance=name)
        return other

    def _intervals(self, rows: NewRows, found: Interval) -> pd.DataFrame:
        columns = {
            name: rows.spread(getattr(found, name)) for name in ("fit", "lower", "upper", "se")
        }
        columns |= {name: self._if_converged(columns[name]) for name in ("lower", "upper", "se")}
        return marked(pd.DataFrame(columns, rows.index), self.status)
