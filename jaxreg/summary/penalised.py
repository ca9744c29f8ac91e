"""The summaries of penalised paths and of their cross-validation."""

from typing import Any

import numpy as np
import pandas as pd

from jaxreg._adapter import fitting
from jaxreg._core.status import Status
from jaxreg.cv.result import CrossValidation
from jaxreg.paths.result import Path, RidgePath
from jaxreg.penalties import L1, L2, BasePenalty, ElasticNet
from jaxreg.summary.naming import Naming, family_name, marked
from jaxreg.summary.numbers import aligned, number
from jaxreg.summary.report import Alert, Summary, Table, trouble

_MOST_LAMBDAS, _MOST_COEFFICIENTS = 20, 60  # that a summary lists
_MEASURES = {
    "deviance": "Deviance",
    "mse": "Mean squared error",
    "mae": "Mean absolute error",
    "class": "Misclassification rate",
    "auc": "AUC",
    "concordance": "Concordance",
}


def measure_name(result: CrossValidation) -> str:
    measure, family = result.measure, result.path.family
    if callable(measure):
        return getattr(measure, "__name__", "Loss")
    if measure == "deviance" and getattr(family, "quadratic", False):
        return _MEASURES["mse"]
    if measure == "deviance" and getattr(family, "target", None) == "survival":
        return "Partial likelihood deviance"
    return _MEASURES[measure]


def path_trouble(status: Any) -> str | None:
    """What went wrong along a path, and how often."""
    codes = np.atleast_1d(status)
    causes = [(trouble(code), (codes == code).sum()) for code in np.unique(codes[codes > 0])]
    where = "{} at {} of " + f"{codes.size} lambdas" if codes.size > 1 else "{}"
    return "; ".join(where.format(*cause) for cause in causes) or None


def _alert(status: Any) -> Alert | None:
    what = path_trouble(status)
    return Alert(f"{what[0].upper()}{what[1:]}.") if what else None


def path_table(path: Path, result: CrossValidation | None = None) -> pd.DataFrame:
    """A row for each lambda."""
    columns = {"lambda": path.lambdas, "df": path.df}
    columns |= {"mean": result.mean, "se": result.se} if result else {}
    columns["dev_ratio"] = path.dev_ratio
    if isinstance(path, RidgePath):
        columns |= {"effective_df": path.effective_df, "gcv": path.gcv}
    table = pd.DataFrame({name: np.atleast_1d(x) for name, x in columns.items()})
    status = np.atleast_1d((result or path).status)
    return table.assign(kkt=np.asarray(path.kkt), status=[Status(x).name for x in status])


def coefficients(path: Path, naming: Naming) -> pd.Series | pd.DataFrame:
    """A row for each parameter, and a column for each lambda and output, if there are several."""
    axis = int(path.has_lambda_axis)
    values = np.moveaxis(np.asarray(path.coef), axis, 0)
    values = np.concatenate(
        [np.asarray(path.intercept)[None], values] if naming.intercept else [values]
    )
    levels: dict[str, Any] = {"lambda": path.lambdas} if path.has_lambda_axis else {}
    levels |= {"output": naming.outputs} if naming.outputs else {}
    if not levels:
        return marked(pd.Series(values, naming.params, name="estimate"), path.status)
    columns = pd.MultiIndex.from_product(levels.values(), names=list(levels))
    header = columns if len(levels) > 1 else columns.get_level_values(0)
    return marked(pd.DataFrame(values.reshape(len(values), -1), naming.params, header), path.status)


def _heading(path: Path, naming: Naming, l1_ratio: Any, suffix: str = "") -> list[str]:
    if isinstance(l1_ratio, BasePenalty) and not isinstance(l1_ratio, L1 | L2 | ElasticNet):
        name, fields = type(l1_ratio).__name__, vars(l1_ratio)
    else:
        ratio = float(getattr(l1_ratio, "l1_ratio", l1_ratio))
        name = {0.0: "Ridge", 1.0: "Lasso"}.get(ratio, "Elastic net")
        fields = {"l1_ratio": ratio} if 0 < ratio < 1 else {}
    details = family_name(path.family) + "".join(
        f", {k} = {x:g}" for k, x in fields.items() if not np.ndim(x)
    )
    size = f"{naming.n:,} observations, {len(naming.columns):,} columns"
    return [*naming.heading(f"{name}{suffix} ({details})"), size, *naming.dropped]


def _nonzero(fits: dict[str, Path], naming: Naming) -> list[Any]:
    """Fits at one lambda each, side by side. As in glmnet, a dot is exactly 0."""
    parts = {name: pd.DataFrame(coefficients(fit, naming)) for name, fit in fits.items()}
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


def _by_lambda(table: pd.DataFrame) -> dict[str, list[str]]:
    columns = {"Lambda": [number(x) for x in table["lambda"]]}
    if "mean" in table:
        columns |= {"Measure": aligned(table["mean"]), "SE": aligned(table["se"])}
    columns["Nonzero"] = [str(x) for x in table["df"]]
    if "effective_df" in table:
        columns["Df"] = [f"{x:.2f}" for x in table["effective_df"]]
    columns["%Dev"] = [f"{100 * x:.2f}" for x in table["dev_ratio"]]
    failures = table["status"].replace("OK", "")
    return columns | ({"": failures.tolist()} if failures.any() else {})


def path_summary(path: Path, naming: Naming, l1_ratio: Any) -> Summary:
    table = path_table(path)
    shown = table.iloc[
        np.linspace(0, len(table) - 1, min(len(table), _MOST_LAMBDAS)).round().astype(int)
    ]
    title = f"{len(shown)} of the {len(table)} lambdas" if len(shown) < len(table) else ""
    return Summary(
        _heading(path, naming, l1_ratio, " path" * path.has_lambda_axis),
        _alert(path.status),
        Table(_by_lambda(shown), shown.index if path.has_lambda_axis else None, title),
        *([] if path.has_lambda_axis else _nonzero({"": path}, naming)),
    )


def grid_note(result: Any) -> str:
    return "The score is still improving at the least lambda tried." * bool(result.still_improving)


def cv_summary(result: CrossValidation, naming: Naming, penalty: Any = None) -> Summary:
    heading = _heading(result.path, naming, penalty or result.l1_ratio, ", cross-validated")
    heading.append(f"Measure: {measure_name(result)}")
    if result.index_min >= result.lambdas.size:
        return Summary(heading, _alert(result.status))
    table = path_table(result.path, result).iloc[[int(result.index_min), int(result.index_1se)]]
    fits = {rule: fitting.best(result, rule) for rule in ("min", "1se")}
    return Summary(
        heading,
        _alert(result.status),
        Table(_by_lambda(table), list(fits)),
        grid_note(result),
        *_nonzero(fits, naming),
    )
