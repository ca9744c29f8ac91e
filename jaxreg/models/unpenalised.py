"""`lm`, and the models from it and from `glm`."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from jaxreg._adapter import padding
from jaxreg._adapter.calling import ADAPTERS, Adapter, Options
from jaxreg._adapter.lazy import load
from jaxreg._adapter.padding import compute, lent
from jaxreg._core import inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.status import warn
from jaxreg.formula.design import Design, model_matrix
from jaxreg.formula.encoder import NewRows, is_cox
from jaxreg.formula.frames import Frame
from jaxreg.formula.values import as_factor, as_numbers
from jaxreg.inference import HypothesisTest, Interval, messages
from jaxreg.models import term_tests
from jaxreg.models.base import Model, padded_arguments
from jaxreg.summary.report import flat_labels, marked, trouble
from jaxreg.summary.unpenalised import by_param, has_tests, is_quasi

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_QUASI = {"quasibinomial": "binomial", "quasipoisson": "poisson"}


def _figure(name: str, doc: str | None = None) -> Any:
    """A property that is the functional result's, as a Python number."""
    return property(lambda model: model._read(name).item(), doc=doc)


def _plain(test: HypothesisTest) -> HypothesisTest:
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
    """The fields of its `result` that have an entry for each row include the padding."""

    _needs_terms = False

    rank = _figure("rank")
    n_obs = _figure("n_obs", "Rows of positive weight.")
    df_resid = _figure("df_resid")
    deviance = _figure("deviance")
    dispersion = _figure("dispersion")
    log_likelihood = _figure("log_likelihood")
    aic = _figure("aic")
    bic = _figure("bic")

    def _refit(self, sample: padding.Sample) -> Any:
        """The same kind of fit with fewer terms, to test them by."""
        return ADAPTERS["lm"](sample, {"intercept": self.design.intercept})

    @property
    def params(self) -> pd.Series:
        """The estimates by name, with the intercept first. NaN where a column is aliased."""
        return by_param(self.result, self.naming, {"estimate": self.result.params})["estimate"]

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
        return _plain(self._read("overall_test"))

    @property
    def residuals(self) -> pd.Series | pd.DataFrame:
        """y less `fitted`, under the labels of the data's rows."""
        return self._by_row("residuals")

    @property
    def pearson_residuals(self) -> pd.Series:
        return self._by_row("pearson_residuals")

    def coefficients(self, at: Any = None) -> pd.Series:
        """`params`, by the name that other models have too."""
        self._select(at)  # which refuses any but None
        return self.params

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """`lower` and `upper` Wald limits."""
        limits = self._if_converged(compute(self.result.confint, level))
        return by_param(self.result, self.naming, {"lower": limits[:, 0], "upper": limits[:, 1]})

    def anova(self, *others: "UnpenalisedModel") -> pd.DataFrame:
        """Test each term after those before it.

        Args:
            others: Larger models, to test each against the one before it instead.
        """
        return term_tests.compare(self, *others) if others else term_tests.sequential(self)

    def drop1(self, terms: Any = None) -> pd.DataFrame:
        """Test each term after all the others.

        Args:
            terms: Their labels. By default, those that no other term contains.
        """
        return term_tests.drop_one(self, terms)

    def hypothesis(self, constraints: Any, value: Any = 0.0) -> HypothesisTest:
        """The Wald test of linear equations in `params`.

        Args:
            constraints: Text such as "TV = 2 * radio", with commas between equations and names
                spelt as in the summary; or the matrix of `matrix @ params = value`.
            value: The right side, for a matrix.
        """
        self._require_convergence()
        if np.asarray(constraints).dtype.kind == "U":
            constraints, value = term_tests.read_equations(
                np.atleast_1d(constraints).tolist(), flat_labels(self.params.index)
            )
        rows, order = np.atleast_2d(constraints), self._order()
        if rows.shape[1] != len(order):
            raise ValueError(f"The matrix must have a column for each of the {len(order)} params.")
        matrix = np.zeros((len(rows), self.result.params.size))
        matrix[:, order] = rows
        return _plain(compute(self.result.hypothesis, matrix, value))

    def robust(self, kind: str = "HC3") -> Self:
        """This model with standard errors that allow unequal variances.

        Args:
            kind: "HC0" to "HC3".
        """
        return self._with_covariance(f"robust ({kind})", "robust", kind)

    def clustered(self, groups: Any, kind: str | None = None) -> Self:
        """The same for dependence within groups.

        Args:
            groups: A label for each row of the data. To cluster in several ways at once, pass a
                data frame, or a list of columns.
            kind: By default "HC1" for `lm` and "HC0" for `glm`.
        """
        ways = _ways(groups, len(self.design.y))
        factors = [as_factor(self.design.per_row(way, "groups")).used() for way in ways]
        codes = np.column_stack([factor.codes for factor in factors])
        kind = self.result._cluster_kind() if kind is None else kind
        name = f"clustered in {' and '.join(str(len(x.levels)) for x in factors)} groups ({kind})"
        padded = padding.extended(codes, len(self.result.weights))
        return self._with_covariance(name, "clustered", padded, kind)

    def newey_west(self, lags: int | None = None) -> Self:
        """The same for autocorrelation, with the rows in time order.

        Args:
            lags: Those over which the weights fall; by default floor(4 (n / 100)^(2/9)).
        """
        name = "Newey-West" + ("" if lags is None else f" ({lags} lags)")
        return self._with_covariance(name, "newey_west", lags)

    def influence(self) -> pd.DataFrame:
        """Each row's `leverage`, `standardized` and `studentized` residual and `cooks_distance`."""
        found = vars(compute(self.result.influence, self._X()))
        columns = {name: x[: self.naming.n] for name, x in found.items() if x.ndim}
        return marked(pd.DataFrame(columns, self.design.index), self.status)

    def vif(self) -> pd.DataFrame:
        """A variance inflation factor for each term, generalised where it has several columns."""
        if not self.design.terms:
            raise ValueError("The model has no terms.")
        found = compute(self.result.vif, self.design.term_of_column)
        labels = [term.label for term in self.design.terms]
        return marked(pd.DataFrame(vars(found), labels), self.status)

    def plot(self, figure: "Figure | None" = None) -> "Figure":  # type: ignore[override]
        """R's four diagnostic plots.

        Args:
            figure: The one to draw on. By default, a new one.
        """
        return load("plot.diagnostics", "all_four")(self, figure)

    def plot_residuals(self, ax: "Axes | None" = None) -> "Axes":
        """Residuals against fitted values."""
        return load("plot.diagnostics", "panel")(self, 0, ax)

    def plot_qq(self, ax: "Axes | None" = None) -> "Axes":
        """Standardised residuals against the quantiles of a normal distribution."""
        return load("plot.diagnostics", "panel")(self, 1, ax)

    def plot_scale_location(self, ax: "Axes | None" = None) -> "Axes":
        """The size of standardised residuals against fitted values."""
        return load("plot.diagnostics", "panel")(self, 2, ax)

    def plot_leverage(self, ax: "Axes | None" = None) -> "Axes":
        """Standardised residuals against leverage, with contours of Cook's distance."""
        return load("plot.diagnostics", "panel")(self, 3, ax)

    def plot_fit(
        self,
        x: str | None = None,
        *,
        by: str | None = None,
        level: float = 0.95,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The data and the fit with its bands. Other columns are at their median or commonest.

        Args:
            x: The column to draw along, if there are several.
            by: A column with a curve for each of its levels.
        """
        return load("plot.effects", "fit_with_bands")(self, x, by, level, ax)

    def plot_coefficients(
        self, level: float = 0.95, *, intercept: bool = False, ax: "Axes | None" = None
    ) -> "Axes":
        """The estimates with their confidence intervals.

        Args:
            intercept: Whether to draw that too.
        """
        return load("plot.effects", "coefficient_intervals")(self, level, intercept, ax)

    def _rows(self, data: Any, offset: Any) -> NewRows:
        rows = super()._rows(data, offset)
        if data is not None and (count := self._count_undetermined(rows)):
            warn(
                f"The fit has aliased columns, and does not determine the prediction for {count:,} "
                "of these rows: they are unlike any that it saw. Aliased columns count as 0.",
                UserWarning,
            )
        return rows

    def _count_undetermined(self, rows: NewRows) -> int:
        """Rows whose aliased columns do not follow from the others as they did in training."""
        aliased = self.result.basis.aliased.reshape(len(self.result.params), -1).any(1)
        (columns,) = np.nonzero(aliased[int(self.design.intercept) :][: len(self.design.names)])
        if not len(columns):
            return 0
        sample = self.design.sample()
        own, actual = self.design.X[:, columns], rows.X[:, columns]
        sample = dataclasses.replace(sample, y=own, offset=None)
        # A Cox model's baseline hazard absorbs a constant, as an intercept does.
        rule = ADAPTERS["lm"](sample, {"intercept": self.design.intercept or is_cox(sample.family)})
        implied = compute(rule.predict, lent(rows.padded_X))[: len(actual)].reshape(actual.shape)
        noise = 1e-6 * (np.abs(own).max(0) + np.abs(actual))
        return int((np.abs(implied - actual) > noise).any(1).sum())

    def _read(self, name: str) -> Any:
        return compute(getattr, self.result, name)

    def _by_row(self, name: str) -> Any:
        values, index = self._read(name)[: self.naming.n], self.design.index
        if values.ndim == 2:
            return marked(pd.DataFrame(values, index, self.naming.outputs), self.status)
        return marked(pd.Series(values, index, name=name), self.status)

    def _X(self) -> Any:
        return lent(self.design.sample().padded().X)

    def _order(self) -> np.ndarray:
        """Where each of `params` is among the functional result's."""
        places = np.arange(self.result.params.size).reshape(self.result.params.shape)
        return places[: len(self.naming.params)].T.ravel()

    def _if_converged(self, values: np.ndarray) -> np.ndarray:
        return values if has_tests(self.result) else np.full_like(values, np.nan)

    def _require_convergence(self) -> None:
        if not has_tests(self.result):
            raise ValueError(f"There is nothing to test: {trouble(self.status)}.")

    def _with_covariance(self, name: str, method: str, *args: Any) -> Self:
        with _naming_columns(self.design):
            fit = compute(getattr(self.result, method), self._X(), *args)
        return type(self)(self.design, fit, self._details | {"covariance": name})

    def _intervals(self, rows: NewRows, found: Interval) -> pd.DataFrame:
        columns = {
            name: rows.spread(getattr(found, name)) for name in ("fit", "lower", "upper", "se")
        }
        columns |= {name: self._if_converged(columns[name]) for name in ("lower", "upper", "se")}
        return marked(pd.DataFrame(columns, rows.index), self.status)


class LinearModel(UnpenalisedModel):
    """Least squares, from `lm`."""

    sigma = _figure("sigma", "The residual standard error.")
    r2 = _figure("r2", "Uncentred without an intercept.")
    adj_r2 = _figure("adj_r2")
    f_statistic = _figure("f_statistic")
    f_p_value = _figure("f_p_value")
    rss = _figure("rss")
    durbin_watson = _figure("durbin_watson", "For rows in time order.")

    @property
    def fitted(self) -> pd.Series:
        return (self.design.y - self.residuals).rename("fitted")

    def breusch_pagan(self) -> HypothesisTest:
        """Koenker's test that the variance does not depend on the model's columns."""
        return _plain(compute(self.result.breusch_pagan, self._X()))

    def predict(  # type: ignore[override]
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
            interval: "confidence" for the mean, or "prediction" for a new y. The result is then a
                data frame of `fit`, `lower`, `upper`, and the `se` of `fit`.
            weights: Of the new rows, for the prediction intervals of a weighted fit.
        """
        rows = self._rows(data, offset)
        X, shift = padded_arguments(rows)
        shift = 0 if shift is None else shift
        if interval is None:
            return rows.spread(compute(self.result.predict, X) + shift)
        kind = inputs.choice("interval", interval, ["confidence", "prediction"])
        precision = np.ones(len(rows.complete))
        if kind == "prediction" and (weights is not None or self.design.weights is not None):
            precision = self._new_weights(data, weights)
        precision = padding.extended(precision[rows.complete], len(X), 1)
        absent = precision == 0  # such a row's variance is infinite
        found = compute(self.result.interval, X, level, kind=kind, weights=precision + absent)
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


class GeneralizedLinearModel(UnpenalisedModel):
    """A maximum-likelihood fit, from `glm` with a formula."""

    null_deviance = _figure("null_deviance", "With the intercept and the offset alone.")
    df_null = _figure("df_null")
    n_iterations = _figure("n_iterations")
    theta = _figure("theta", "Of a negative binomial.")

    @classmethod
    def _design(cls, adapter: Adapter, formula: str, data: Any, options: Options) -> Design:
        if (family := options.get("family")) is None:
            raise TypeError("glm needs a family.")
        if isinstance(family, str) and family in _QUASI:
            options["family"] = _QUASI[family]
            options |= {"dispersion": "pearson"} if options.get("dispersion") is None else {}
        return super()._design(adapter, formula, data, options)

    @classmethod
    def _fitted(cls, adapter: Adapter, design: Design, options: Options) -> Self:
        with _naming_columns(design):
            model = super()._fitted(adapter, design, options)
        trials = padding.extended(design.response.trials, len(model.result.weights))
        model.result = dataclasses.replace(model.result, trials=trials)
        return model

    def _refit(self, sample: padding.Sample) -> Any:
        # As in MASS, terms are tested at the theta of the whole model, which AIC still counts.
        whole = self.result
        options = {"intercept": self.design.intercept, "dispersion": self._details["dispersion"]}
        fit = ADAPTERS["glm"](dataclasses.replace(sample, family=whole.family), options)
        return dataclasses.replace(fit, trials=whole.trials, theta_se=whole.theta_se)

    @property
    def theta_se(self) -> float | None:
        """The standard error of `theta`, if that was estimated."""
        return None if self.result.theta_se is None else float(self.result.theta_se)

    def _read(self, name: str) -> Any:
        if name in ("aic", "bic", "log_likelihood") and is_quasi(self.result):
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
        return _plain(self._read("goodness_of_fit"))

    def predict(  # type: ignore[override]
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
            interval: "confidence" gives a data frame of `fit`, `lower`, `upper` and `se`.
        """
        rows = self._rows(data, offset)
        X, shift = padded_arguments(rows)
        if interval is not None:
            inputs.choice("For a GLM, interval", interval, ["confidence"])
            found = compute(self.result.interval, X, level, offset=shift, scale=scale)
            return self._intervals(rows, found)
        values = compute(self.result.predict, X, offset=shift, scale=scale)
        return self._spread(rows, values, scale)

    def plot_roc(self, data: Any = None, *, offset: Any = None, ax: "Axes | None" = None) -> "Axes":
        """The ROC curve on the rows of `data`, or of the fit."""
        return self._roc(data, self.predict(data, offset=offset), trouble(self.status), ax)


@with_args_of(model_matrix)
def lm(
    formula: str, data: Any, *, weights: Any = None, offset: Any = None, subset: Any = None
) -> LinearModel:
    """Fit a linear model as R's `lm` does, in float64. Rows with missing values are left out.

    A formula is code: it can call any function that its caller can.
    """
    return LinearModel._from_formula(ADAPTERS["lm"], **locals())


def anova(model: UnpenalisedModel, *others: UnpenalisedModel) -> pd.DataFrame:
    if not isinstance(model, UnpenalisedModel):
        raise TypeError("anova compares results of lm, or of glm with a formula.")
    return model.anova(*others)


def _naming_columns(design: Design) -> Any:
    """A context in which warnings name each column, and the term that it belongs to."""
    terms = [design.terms[k].label for k in design.term_of_column]
    pairs = zip(design.names, terms, strict=True)
    return messages.naming([x if x == term else f"{x} (of {term})" for x, term in pairs])
