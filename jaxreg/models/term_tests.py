"""Tables that test whole terms, or whole models, as R's `anova` and `drop1` do; and
equations to test. A `model` is from `lm` or `glm`.
"""

import dataclasses
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from jaxreg._adapter import padding
from jaxreg._adapter.padding import compute
from jaxreg._core.status import ConvergenceWarning, Status
from jaxreg.formula.coding import Term
from jaxreg.formula.values import listed
from jaxreg.inference import LinearFit, messages
from jaxreg.inference.comparison import comparable_deviance, stepwise_aic
from jaxreg.summary.report import family_name, marked
from jaxreg.summary.unpenalised import AnovaTable, has_tests, is_quasi, of_reduction

_STAND_IN = "_parameter_{}_"
_EXPONENT = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)[eE][-+]?\d+")  # which formulaic cannot read
_FOR_LEAST_SQUARES = {"reduction": "sum_sq", "deviance": "rss"}


def _without(model: Any, columns: range) -> Any:
    """The fit without these columns. Set to 0 they are aliased, and the program stays the same."""
    sample = model.design.sample()
    X = padding.padded(sample.X[: sample.n])
    X[:, columns.start : columns.stop] = 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the table has the status
        return model._refit(dataclasses.replace(sample, X=X))


def _figures(fits: Sequence[Any], *names: str) -> list[np.ndarray]:
    return [np.array([compute(getattr, fit, name) for fit in fits]) for name in names]


def _table(
    fit: Any, labels: Any, columns: dict[str, Any], status: Any = 0, scale: Any = None
) -> pd.DataFrame:
    """Add the test of each `reduction` on `df` degrees of freedom, unless a fit to it failed.

    The dispersion is the square of `scale`, or else the fit's.
    """
    # A separated fit has a deviance all the same: the limit that it has come to.
    sound = np.isin(status, [Status.OK, Status.SEPARATED]) & has_tests(fit)
    reduction = np.where(sound, columns["reduction"], np.nan)
    deviance = columns.get("deviance", 0)
    judge = fit if scale is None else dataclasses.replace(fit, sigma=scale)
    test = of_reduction(reduction, columns["df"], deviance, judge)
    table = pd.DataFrame(columns | {_letter(fit): test.statistic, "p_value": test.p_value}, labels)
    table = table.rename(columns=_FOR_LEAST_SQUARES) if isinstance(fit, LinearFit) else table
    return AnovaTable(marked(table, np.maximum(status, fit.status)))


def _letter(fit: Any) -> str:
    return "chi_squared" if np.isinf(fit.df_test) else "F"


def _successive(fits: Sequence[Any], labels: Any, deviance: np.ndarray) -> pd.DataFrame:
    df_resid, status = _figures(fits, "df_resid", "status")
    df, reduction = (-np.diff(x, prepend=np.nan) for x in (df_resid, deviance))
    columns = {"df": df, "reduction": reduction, "df_resid": df_resid, "deviance": deviance}
    before = np.r_[0, status[:-1]]
    either = np.where(before == Status.NOT_CONVERGED, before, np.where(status, status, before))
    return _table(fits[int(df_resid.argmin())], labels, columns, either)


def _require_classical(*models: Any) -> None:
    if any(model.naming.covariance for model in models):
        raise ValueError("anova needs the classical covariance. Use drop1 or hypothesis.")


def sequential(model: Any) -> pd.DataFrame:
    _require_classical(model)
    fit, design = model.result, model.design
    labels, p = [term.label for term in design.terms], len(design.names)
    if not isinstance(fit, LinearFit):
        fits = [*(_without(model, range(term.columns.start, p)) for term in design.terms), fit]
        return _successive(fits, ["NULL", *labels], *_figures(fits, "deviance"))
    by_column = model._read("effects")[:p] ** 2, ~fit.basis.aliased[int(design.intercept) :][:p]
    sum_sq, df = (np.bincount(design.term_of_column, x, len(labels)) for x in by_column)
    table = _table(fit, labels, {"df": df, "reduction": sum_sq})
    table.loc["Residuals", ["df", "sum_sq"]] = fit.df_resid, fit.rss
    table.insert(2, "mean_sq", table["sum_sq"] / table["df"])
    return AnovaTable(table.astype({"df": int}))


def compare(*models: Any) -> pd.DataFrame:
    """Nested models, each against the one before."""
    if not all(hasattr(model, "drop1") for model in models):
        raise TypeError("anova compares results of lm, or of glm with a formula.")
    _require_classical(*models)
    first = models[0]
    for other in models[1:]:
        if _kind(other) != _kind(first):
            raise ValueError("The models must all come from lm, or from glm with one family.")
        a, b = first.design, other.design
        if len(a.y) != len(b.y) or not a.index.equals(b.index):
            raise ValueError(
                f"The models were fitted to different rows: {len(a.y):,} and {len(b.y):,}. "
                "If values are missing, drop those rows before fitting either."
            )
        weights = (model.result.weights[: len(a.y)] for model in (first, other))
        if not (np.array_equal(a.y, b.y) and np.array_equal(*weights)):
            raise ValueError("The models must have the same response and weights.")
    fits = [model.result for model in models]
    deviance = np.array([compute(comparable_deviance, fit) for fit in fits])
    return _successive(fits, [model.formula for model in models], deviance)


def _kind(model: Any) -> tuple[Any, ...]:
    family, fit = model.design.family, model.result
    name = type(family) if family.lacks_theta else family_name(family)
    return type(model), name, fit.estimates_dispersion


def _outermost(terms: Sequence[Term]) -> list[Term]:
    """The terms that are marginal to no other."""
    larger: dict[str, list[set[str]]] = {}
    for term in terms:
        for variable in term.variables:
            larger.setdefault(variable, []).append(set(term.variables))
    return [x for x in terms if not any(set(x.variables) < y for y in larger[x.variables[0]])]


def _chosen(model: Any, labels: Any) -> list[Term]:
    if labels is None:
        return _outermost(model.design.terms)
    terms, labels = {x.label: x for x in model.design.terms}, np.atleast_1d(labels).tolist()
    if unknown := [label for label in labels if label not in terms]:
        raise ValueError(f"The model has no term {listed(unknown)}. It has {listed(terms)}.")
    return [terms[label] for label in labels]


def _wald(model: Any, terms: Sequence[Term]) -> dict[str, np.ndarray]:
    """That each term's parameters are 0."""
    fit, start = model.result, int(model.design.intercept)
    # Rows of 0 are no constraint, so one shape of matrix serves terms of like size.
    tests = []
    for term in terms:
        columns = np.array(term.columns) + start
        columns = columns[~fit.basis.aliased[columns]]
        matrix = np.zeros((1 << max(len(columns) - 1, 7).bit_length(), fit.params.size))
        matrix[np.arange(len(columns)), columns] = 1
        tests.append(compute(fit._hypothesis, matrix) if len(columns) and fit.sigma > 0 else None)
    blank = {"df": 0, "statistic": np.nan, "p_value": np.nan}
    return {name: np.array([getattr(x, name, blank[name]) for x in tests]) for name in blank}


def drop_one(model: Any, labels: Any) -> pd.DataFrame:
    fit: Any = model.result
    terms = _chosen(model, labels)
    labels = ["<none>", *(term.label for term in terms)]
    if model.naming.covariance:
        model._require_convergence()
        table = pd.DataFrame(_wald(model, terms), labels[1:])
        if len(void := table.index[table["p_value"].isna() & (table["df"] > 0)]):
            messages.warn_of_no_test(listed(void.tolist()), is_robust=not fit.status)
        return AnovaTable(table.rename(columns={"statistic": _letter(fit)}))
    is_linear = isinstance(fit, LinearFit)
    if is_linear and not fit.basis.aliased.any() and fit.sigma > 0:
        # Wald's F is then exact, and needs no other fit.
        wald, status = _wald(model, terms), np.array(Status.OK)
        df = np.r_[0, wald["df"]]
        reduction = np.append(0, wald["statistic"] * wald["df"] * fit.dispersion)
        deviance = reduction + fit.rss
    else:
        fits = [fit, *(_without(model, term.columns) for term in terms)]
        deviance, rank, status = _figures(fits, "deviance", "rank", "status")
        df, reduction = fit.rank - rank, deviance - deviance[0]
    if is_linear:
        aic: Any = compute(stepwise_aic, deviance, fit.n_obs, fit.rank - df)
    else:
        aic = np.nan if is_quasi(fit) else _figures(fits, "aic")[0]
    blank = np.where(np.arange(len(labels)) > 0, 1, np.nan)
    columns = {"df": df * blank, "reduction": reduction * blank, "deviance": deviance, "aic": aic}
    # R's drop1 takes the dispersion from the deviance, where its anova takes Pearson's.
    is_estimated = fit.estimates_dispersion and fit.df_resid > 0
    scale = np.sqrt(deviance[0] / fit.df_resid) if is_estimated else None
    return _table(fit, labels, columns, status, scale)


def read_equations(equations: Sequence[str], names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the value of `matrix @ params = value`."""
    text = ", ".join(equations)
    # Names hold brackets, commas and operators, so they are found first, the longest before others.
    places = {f"`{name}`": k for k, name in enumerate(names)}
    places |= {name: k for k, name in enumerate(names)}
    spellings = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    known = re.compile(rf"(?<![\w.:`])(?:{spellings})(?![\w.:`])")
    plain = known.sub(lambda found: f" {_STAND_IN.format(places[found[0]])} ", text)
    plain = _EXPONENT.sub(
        lambda found: np.format_float_positional(float(found[0]), trim="0"), plain
    )
    try:
        parsed = LinearConstraints.from_spec(plain, list(map(_STAND_IN.format, range(len(names)))))
    except (FormulaicError, KeyError, RuntimeError, SyntaxError, TypeError, ValueError):
        unknown = re.search(r"`[^`]*`|(?<![\w.])[^\W\d][\w.:]*", known.sub(" ", text))
        raise ValueError(
            f"{text!r} must be linear equations in the parameters {listed(names)}."
            + (f" None is called {unknown[0].strip('`')!r}." if unknown else "")
        ) from None
    return parsed.constraint_matrix, parsed.constraint_values
