"""The summaries of penalised paths, of their cross-validation and of their criteria."""

from typing import Any

import numpy as np
import pandas as pd

from jaxreg.io.catalogue import StandIn
from jaxreg.paths import Path
from jaxreg.penalties import L1, L2, ElasticNet
from jaxreg.selection import PathCriteria, RelaxedCV
from jaxreg.summary import report
from jaxreg.summary.report import Alert, Naming, Summary, Table, aligned, number

_MOST_LAMBDAS, _MOST_COEFFICIENTS = 20, 60  # that a summary lists
_MEASURES = {"deviance": "Deviance", "mse": "Mean squared error", "mae": "Mean absolute error"}
_MEASURES |= {"class": "Misclassification rate", "auc": "AUC", "concordance": "Concordance"}
CRITERIA = {"aic": "AIC", "aicc": "AICc", "bic": "BIC", "ebic": "EBIC", "cp": "Cp", "gcv": "GCV"}
CRITERIA |= {"adj_r2": "Adj.R2"}
NO_TESTS = [
    "The data chose this model, so ordinary standard errors and p-values would be too small.",
    "For tests and intervals, use debiased_lasso, or fit the model to new rows.",
]


def measure_name(measure: Any, family: Any) -> str:
    if callable(measure := measure or "deviance"):
        return getattr(measure, "__name__", "Loss")
    if measure == "deviance" and getattr(family, "quadratic", False):
        return _MEASURES["mse"]
    if measure == "deviance" and getattr(family, "target", None) == "survival":
        return "Partial likelihood deviance"
    return _MEASURES[measure]


def path_trouble(status: Any) -> str | None:
    """What went wrong along a path, and how often."""
    codes = np.atleast_1d(status)
    causes = [(report.trouble(x), (codes == x).sum()) for x in np.unique(codes[codes > 0])]
    where = "{} at {} of " + f"{codes.size} lambdas" if codes.size > 1 else "{}"
    return "; ".join(where.format(*cause) for cause in causes) or None


def path_alert(status: Any) -> Alert | None:
    return report.alert(path_trouble(status))


def _penalty(naming: Naming) -> tuple[str, dict[str, Any]]:
    """Its name, and its fields."""
    if "options" not in naming.details:  # a path from a user's function
        return naming.details["fit"], {}
    penalty = naming.details["options"]["penalty"]
    if isinstance(penalty, StandIn):
        return penalty.__name__, penalty._saved or {}
    if not isinstance(penalty, L1 | L2 | ElasticNet):
        return type(penalty).__name__, vars(penalty)
    if (ratio := float(penalty.l1_ratio)) in (0, 1):
        return "Lasso" if ratio else "Ridge", {}
    return "Elastic net", {"l1_ratio": ratio}


def _heading(path: Path, naming: Naming, suffix: str) -> list[str]:
    name, fields = _penalty(naming)
    shown = [
        f"{field} = {x:g}" if np.asarray(x).dtype.kind == "f" else f"{field} = {x}"
        for field, x in fields.items()
        if np.isscalar(x) or getattr(x, "ndim", None) == 0
    ]
    return naming.sized_heading(name + suffix, path.family, *shown)


def _of_variant(naming: Naming, top: list[str], *blocks: Any) -> Summary:
    """A summary whose heading names the variant of the lasso, if the fit is one."""
    match naming.details:
        case {"budget": budget}:
            adjective = "Constrained"
            detail = f"Budget: {', '.join(map(number, np.atleast_1d(budget)[:20]))}"
        case {"gamma": gamma}:
            adjective, detail = "Relaxed", f"Gamma: {gamma:g}"
        case {"pilot": pilot, "exponent": exponent, "options": {"penalty_factor": factors}}:
            adjective, detail = "Adaptive", f"Pilot: {pilot}, exponent {float(exponent):g}"
            if count := int(np.isinf(factors).sum()):
                detail += f"; it excludes {count:,} of the columns"
        case _:
            return Summary(top, *blocks)
    title = f"{adjective} {top[0][0].lower()}{top[0][1:]}"
    return Summary([title, *top[1:], detail], *blocks, NO_TESTS)


def side_by_side(fits: dict[str, Any], naming: Naming) -> list[Any]:
    """The coefficients of several fits. As in glmnet, a dot is exactly 0."""
    parts = {name: pd.DataFrame(report.coefficients(fit, naming)) for name, fit in fits.items()}
    values = np.column_stack(list(parts.values()))
    names = [
        f"{name} {output}".strip() if naming.outputs else name or "Estimate"
        for name, part in parts.items()
        for output in part.columns
    ]
    (rows,) = np.nonzero(values.any(1) | (len(values) <= _MOST_COEFFICIENTS // 2))
    notes = [f"Not listed: {k:,} that are 0."] if (k := len(values) - len(rows)) else []
    if (k := len(rows) - _MOST_COEFFICIENTS) > 0:
        notes.append(f"Not listed: {k:,} later ones that are not 0.")
    rows, labels = rows[:_MOST_COEFFICIENTS], naming.params
    columns = {
        name: [cell if x else "." for x, cell in zip(column, aligned(column), strict=True)]
        for name, column in zip(names, values[rows].T, strict=True)
    }
    return [Table(columns, [labels[k] for k in rows], "Coefficients"), notes]


def failures(table: pd.DataFrame, header: str = "") -> dict[str, list[str]]:
    """A column that names each status other than OK, if there is any."""
    names = table["status"].replace("OK", "")
    return {header: names.tolist()} if names.any() else {}


def _by_lambda(table: pd.DataFrame) -> dict[str, list[str]]:
    columns = {"Gamma": [f"{x:g}" for x in table["gamma"]]} if "gamma" in table else {}
    columns["Lambda"] = [number(x) for x in table["lambda"]]
    if "mean" in table:
        columns |= {"Measure": aligned(table["mean"]), "SE": aligned(table["se"])}
    columns["Nonzero"] = [str(x) for x in table["df"]]
    if "effective_df" in table:
        columns["Df"] = [f"{x:.2f}" for x in table["effective_df"]]
    columns["%Dev"] = [f"{100 * x:.2f}" for x in table["dev_ratio"]]
    return columns | failures(table)


def _grid_note(result: Any) -> str:
    return "The score is still improving at the least lambda tried." * bool(result.still_improving)


def path_summary(path: Path, naming: Naming) -> Summary:
    table = report.main_table(path, naming)
    spots = np.linspace(0, len(table) - 1, min(len(table), _MOST_LAMBDAS))
    shown = table.iloc[spots.round().astype(int)]
    title = f"{len(shown)} of the {len(table)} lambdas" if len(shown) < len(table) else ""
    return _of_variant(
        naming,
        _heading(path, naming, " path" * path.has_lambda_axis),
        path_alert(path.status),
        Table(_by_lambda(shown), shown.index if path.has_lambda_axis else None, title),
        *([] if path.has_lambda_axis else side_by_side({"": path}, naming)),
    )


def cv_summary(result: Any, naming: Naming) -> Summary:
    """Of a `CrossValidation` or a `RelaxedCV`."""
    path, blocks = result.path, list[Any]([path_alert(result.status)])
    if is_relaxed := isinstance(result, RelaxedCV):
        top = naming.sized_heading("Relaxed lasso, cross-validated", path.family)
    else:
        top = _heading(path, naming, ", cross-validated")
    top.append(f"Measure: {measure_name(result.measure, path.family)}")
    if result.index_min < result.mean.size:
        rows = [int(result.index_min), int(result.index_1se)]
        table = report.main_table(result, naming).iloc[rows]
        fits = {rule: result.select(rule) for rule in ("min", "1se")}
        blocks += [Table(_by_lambda(table), list(fits)), _grid_note(result)]
        blocks += [*side_by_side(fits, naming), NO_TESTS * is_relaxed]
    return _of_variant(naming, top, *blocks)


def best_by_each(result: PathCriteria, names: Any) -> dict[str, int]:
    """The position of the best lambda by each of the criteria that are defined."""
    defined = [name for name in names if not np.isnan(getattr(result.criteria, name)).all()]
    return {name: int(result.index(name)) for name in defined}


def criteria_summary(result: PathCriteria, naming: Naming) -> Summary:
    best = best_by_each(result, [result.criterion, "aic", "aicc", "bic", "ebic", "cp", "gcv"])
    table = report.main_table(result, naming).iloc[list(best.values())]
    top = _heading(result.path, naming, f", by {CRITERIA[result.criterion]}")
    top += [f"Dispersion: {number(result.dispersion)}"] * bool(result.dispersion != 1)
    fits = {CRITERIA[x]: result.select(x) for x in (result.criterion, "aic") if x in best}
    values = [table[name].iloc[k] for k, name in enumerate(best)]
    columns = {"Value": [number(x, 6) for x in values]} | _by_lambda(table)
    return Summary(
        top,
        path_alert(result.status),
        Table(columns, [CRITERIA[name] for name in best], "The best lambda by each criterion"),
        _grid_note(result),
        *(side_by_side(fits, naming) if fits else []),
        NO_TESTS,
    )
