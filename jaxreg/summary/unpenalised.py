"""The summaries of least squares and of GLMs, and their tables of tests."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxreg._adapter.padding import by_rows, compute
from jaxreg._core.status import Status
from jaxreg.cv.measures import concordance
from jaxreg.inference import GLMFit, LinearFit
from jaxreg.inference.comparison import deviance_test
from jaxreg.inference.fit import Fit
from jaxreg.inference.results import HypothesisTest
from jaxreg.summary import report
from jaxreg.summary.report import Alert, Naming, Summary, Table, aligned, number

_MOST_DF_TO_LIST_RESIDUALS = 5
# All models share these programs, each of which takes a fifth of a second to compile.
_test, _deviance_test = jax.jit(HypothesisTest.of), jax.jit(deviance_test)


def _elementwise(function: Any, *arguments: Any) -> HypothesisTest:
    arrays = np.broadcast_arrays(*arguments)
    test = by_rows(function, *(x.ravel() for x in arrays))
    return jax.tree.map(lambda x: x.reshape(arrays[0].shape), test)


def p_value(statistic: Any, df: Any, df_denominator: Any) -> np.ndarray:
    """Of an F statistic; of a chi-squared one if `df_denominator` is infinite."""
    chi_squared = np.where(np.isinf(df_denominator), statistic, statistic * df)
    return np.asarray(_elementwise(_test, chi_squared, df, df_denominator).p_value)


def of_reduction(reduction: Any, df: Any, deviance: Any, fit: Any) -> HypothesisTest:
    """The tests of falls in deviance, with the dispersion of `fit`."""
    return _elementwise(_deviance_test, reduction, df, deviance, fit.dispersion, fit.df_test)


def by_param(fit: Fit, naming: Naming, columns: dict[str, Any]) -> pd.DataFrame:
    """From arrays that are shaped like `params`. A multinomial's come class by class."""
    names = naming.params
    index = pd.Index(names)
    if naming.outputs is not None:
        index = pd.MultiIndex.from_product([naming.outputs[1:], names])
    values = {name: np.asarray(x)[: len(names)].T.ravel() for name, x in columns.items()}
    return report.marked(pd.DataFrame(values, index), fit.status)


def has_tests(fit: Any) -> bool:
    """Whether the fit converged, but for some estimates that separation sends to infinity."""
    is_partial = fit.status == Status.SEPARATED and not np.isnan(fit.se).all()
    return bool(is_partial or not fit.status)


def coefficient_table(fit: Fit, naming: Naming) -> pd.DataFrame:
    """A fit that did not converge has estimates alone."""
    se = fit.se if has_tests(fit) else np.full_like(fit.se, np.nan)
    with np.errstate(all="ignore"):
        statistic = fit.params / se
        p = p_value(statistic**2, 1, fit.df_test)
    return by_param(
        fit, naming, {"estimate": fit.params, "se": se, "statistic": statistic, "p_value": p}
    )


def _coefficients(fit: Fit, naming: Naming) -> list[Any]:
    table, letter = coefficient_table(fit, naming), "z" if float(fit.df_test) == np.inf else "t"
    both = aligned(report.rounded(table[["estimate", "se"]].to_numpy().T, 4))
    columns = {"Estimate": both[: len(table)]}
    if getattr(getattr(fit, "family", None), "target", None) == "survival":
        with np.errstate(over="ignore"):
            columns["Hazard ratio"] = aligned(np.exp(table["estimate"]))
    marks = report.stars(table["p_value"])
    if has_tests(fit):
        columns["Std. Error"] = both[len(table) :]
        columns[f"{letter} value"] = aligned(np.round(table["statistic"], 3))
        columns[f"Pr(>|{letter}|)"] = report.p_values(table["p_value"])
        columns |= {"": marks} if any(marks) else {}
    rows = report.flat_labels(table.index)
    title = "Coefficients" if has_tests(fit) else "Coefficients at the last step"
    if aliased := int(table["estimate"].isna().sum()):
        title += f" ({aliased} not defined because of singularities)"
    notes = [report.STARS_LEGEND] if any(marks) else []
    notes += [f"Standard errors: {naming.covariance}"] if naming.covariance else []
    if naming.covariance and (table["se"].isna() & table["estimate"].notna()).any():
        notes.append("A standard error is NA where one row or cluster decides the estimate.")
    return [Table(columns, rows, title), notes]


def _residuals(fit: Fit, residuals: np.ndarray, title: str) -> Table:
    present = residuals[fit.weights > 0]
    if fit.df_resid <= _MOST_DF_TO_LIST_RESIDUALS and len(present) <= 12:
        names, values = [str(k + 1) for k in range(len(present))], present
    else:
        names = ["Min", "1Q", "Median", "3Q", "Max"]
        values = np.quantile(present, [0, 0.25, 0.5, 0.75, 1])
    cells = aligned(report.rounded(values, 6, lambda sizes: sizes.max() * 10**0.5))
    return Table({name: [cell] for name, cell in zip(names, cells, strict=True)}, title=title)


def _overall(fit: Any) -> dict[str, Any]:
    # Leaving the p-value unread spares compiling it for every shape of fit.
    test = fit.overall_test
    return {"statistic": test.statistic, "df": test.df, "df_denominator": test.df_denominator}


@jax.jit
def _linear_figures(fit: LinearFit) -> dict[str, Any]:
    names = ("r2", "adj_r2", "pearson_residuals")
    return {name: getattr(fit, name) for name in names} | {"test": _overall(fit)}


def _shown_p(test: dict[str, Any]) -> str:
    return report.p_values(p_value(**test), 4)[0]


def linear_summary(fit: LinearFit, naming: Naming) -> Summary:
    figures = compute(_linear_figures, fit)
    test, is_weighted = figures["test"], np.ptp(fit.weights[fit.weights > 0]) > 0
    lines = [f"Residual standard error: {number(fit.sigma)} on {fit.df_resid} degrees of freedom"]
    lines += naming.dropped
    if test["df"] > 0:
        lines += [
            f"Multiple R-squared: {number(figures['r2'])}, "
            f"Adjusted R-squared: {number(figures['adj_r2'])}",
            f"F-statistic: {number(test['statistic'])} on {test['df']} and "
            f"{test['df_denominator']:.0f} DF, p-value: {_shown_p(test)}",
        ]
        if naming.covariance and np.isnan(test["statistic"]):
            lines[-1] = "F-statistic: NA, as this covariance has too low a rank to test all slopes"
    # Rounding leaves residuals of about this size, whatever the model.
    is_exact = fit.residual_norm <= 1e-14 * fit.response_norm
    return Summary(
        naming.heading("Linear model"),
        Alert("The fit is exact, so its standard errors and tests mean nothing.")
        if is_exact
        else None,
        _residuals(
            fit, figures["pearson_residuals"], "Weighted residuals" if is_weighted else "Residuals"
        ),
        *_coefficients(fit, naming),
        lines,
    )


@jax.jit
def _generalized_figures(fit: GLMFit) -> dict[str, Any]:
    if fit.family.target == "survival":
        ranking = concordance(fit.eta[0], fit.y, fit.weights, vars(fit.family)["strata"])
        return {"aic": fit.aic, "concordance": ranking, "test": _overall(fit)}
    return {name: getattr(fit, name) for name in ("aic", "deviance", "null_deviance", "df_null")}


def is_quasi(fit: GLMFit) -> bool:
    return fit.estimates_dispersion and not fit.family.dispersion


def glm_title(fit: GLMFit) -> str:
    link = f", {fit.family.unusual_link} link" if fit.family.unusual_link else ""
    return "Cox model" if fit.family.target == "survival" else f"GLM ({_family(fit)}{link})"


def _family(fit: GLMFit) -> str:
    return "quasi" * is_quasi(fit) + report.family_name(fit.family)


def _alert(fit: Any, naming: Naming) -> Alert | None:
    if fit.status and has_tests(fit):
        diverging = by_param(fit, naming, {"diverging": fit.diverging})["diverging"]
        names = ", ".join(report.flat_labels(diverging.index[diverging]))
        return Alert(f"The data are separated, and give no finite estimate for {names}.")
    what = report.trouble(fit.status)
    return Alert(f"{what.capitalize()}. The figures below are not estimates.") if what else None


def generalized_summary(fit: GLMFit, naming: Naming) -> Summary:
    figures = compute(_generalized_figures, fit)
    if fit.family.target == "survival":
        events, test = ((fit.y[:, -1] > 0) & (fit.weights > 0)).sum(), figures["test"]
        lines = [f"n = {fit.n_obs}, events = {events}", *naming.dropped]
        lines.append(f"Concordance: {figures['concordance']:.3f}")
        if has_tests(fit) and test["df"] > 0:
            lines.append(
                f"Likelihood ratio test: {number(test['statistic'])} on {test['df']} DF, "
                f"p-value: {_shown_p(test)}"
            )
    else:
        null, own = aligned([figures["null_deviance"], figures["deviance"]], 5)
        lines = [
            f"(Dispersion parameter for {_family(fit)} family taken to be "
            f"{number(fit.dispersion, 7)})",
            f"    Null deviance: {null} on {figures['df_null']} degrees of freedom",
            f"Residual deviance: {own.rjust(len(null))} on {fit.df_resid} degrees of freedom",
            *naming.dropped,
        ]
    lines.append(f"AIC: {number(np.nan if is_quasi(fit) else figures['aic'], 5)}")
    if fit.theta_se is not None:
        spread = f", Std. Error: {number(fit.theta_se)}"
        limit = " (the counts vary no more than Poisson's, so this is the Poisson fit)"
        lines.append(f"Theta: {number(fit.theta)}{limit if float(fit.theta) == np.inf else spread}")
    lines.append(
        f"Newton iterations: {fit.n_iterations}" + ", without converging" * (not has_tests(fit))
    )
    heading = naming.heading(glm_title(fit))
    heading += [f"Each class is set against {naming.outputs[0]}."] if naming.outputs else []
    return Summary(heading, _alert(fit, naming), *_coefficients(fit, naming), lines)


class AnovaTable(pd.DataFrame):
    """It prints in full, with stars. Whatever is derived from it is a plain data frame."""

    def summary(self) -> Summary:
        columns = {str(name): _cells(str(name), column) for name, column in self.items()}
        marks = report.stars(self["p_value"]) if "p_value" in self else []
        failure = str(self.index.name or "").removeprefix("WARNING: ")
        is_void = "p_value" not in self or self["p_value"].isna().all()
        outcome = ", and gives no test" * bool(is_void)
        return Summary(
            Alert(f"A fit ended as {failure}{outcome}.") if failure else None,
            Table(columns | ({"": marks} if any(marks) else {}), self.index),
            report.STARS_LEGEND * any(marks),
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _cells(name: str, column: pd.Series) -> list[str]:
    if column.dtype.kind not in "iuf":  # one that the user has added
        return list(map(str, column))
    if name == "p_value":
        return report.p_values(column, 4, missing="")
    values = (
        np.round(column, 4) if name in ("F", "chi_squared") else report.rounded(column, 6, np.max)
    )
    return aligned(values, 5, missing="")
