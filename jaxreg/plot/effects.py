"""What a model says: its fit along one column, and its coefficients."""

from typing import Any

import numpy as np
import pandas as pd

from jaxreg.formula.design import Design
from jaxreg.formula.syntax import names_in
from jaxreg.formula.values import Factor, Matrix, Value, as_factor, listed
from jaxreg.inference import LinearFit
from jaxreg.plot import canvas
from jaxreg.plot.canvas import Axes, name_columns, name_rows
from jaxreg.summary import tabulate
from jaxreg.summary.report import INTERCEPT, MOST_ROWS, Naming, coefficients, flat_labels, trouble

_GRID, _MOST_GROUPS = 200, 10


def _column(design: Design, name: str, as_levels: bool = False) -> Any:
    """Numbers that the formula makes a factor of count as levels, for want of values between."""
    if name not in design.sources:
        raise ValueError(f"The model has no column {name!r}. It has {listed(design.sources)}.")
    value, encoder = design.source(name), design.encoder
    if isinstance(value, Matrix):
        raise ValueError(f"{name} is a matrix, and cannot be drawn.")
    for label in encoder.levels.keys() & encoder.variables.keys():
        if name in names_in(encoder.variables[label]):
            as_levels |= len(as_factor(value).levels) <= len(encoder.levels[label])
    if not as_levels and not isinstance(value, Factor):
        return value
    factor = as_factor(value)
    return factor if factor.origin == "logical" else factor.used()


def _typical(value: Value, n: int) -> Value:
    """The median or the commonest level, n times."""
    if isinstance(value, Factor):
        return value[np.full(n, np.bincount(value.codes[value.codes >= 0]).argmax())]
    values = value.values if isinstance(value, Matrix) else value
    repeated = np.repeat(np.nanquantile(values, [0.5], 0, method="lower"), n, 0)
    return Matrix(repeated, value.suffixes) if isinstance(value, Matrix) else repeated


def _bands(model: Any, grid: dict[str, Any], level: float, noise: bool) -> list[pd.DataFrame]:
    """The confidence band, then the prediction band if there is `noise` to show."""
    design = model.design
    options: dict[str, Any] = {} if isinstance(model.result, LinearFit) else {"scale": "response"}
    options |= {"offset": np.median(design.offset)} if design.encoder.needs_offset else {}
    kinds = ["confidence", "prediction"] if noise else ["confidence"]
    return [model.predict(grid, interval=kind, level=level, **options) for kind in kinds]


def fit_with_bands(
    model: Any, x: str | None, by: str | None, level: float, ax: Axes | None
) -> Axes:
    design = model.design
    model.result._require_plain_rows("plot_fit")
    if x is None:
        if len(free := [name for name in design.sources if name != by]) != 1:
            raise ValueError(f"Say which column to draw the fit along: {listed(free)}.")
        (x,) = free
    along, groups = _column(design, x), None if by is None else _column(design, by, True)
    if groups is not None and len(groups.levels) > _MOST_GROUPS:
        raise ValueError(f"{by} has {len(groups.levels):,} values, and at most {_MOST_GROUPS} fit.")
    is_discrete, labels = isinstance(along, Factor), [None] if groups is None else groups.labels
    size = len(along.levels) if is_discrete else _GRID
    held = {name: _typical(design.source(name), size) for name in design.sources.keys() - {x, by}}
    # With other columns held fixed, the points need not lie within a prediction band.
    noise = isinstance(model.result, LinearFit) and design.weights is None and not (held or by)

    ax, named = canvas.axes(ax), list[Any]()
    for k, label in enumerate(labels):
        rows = (model.result.weights[: len(along)] > 0) & (groups is None or groups.codes == k)
        if not rows.any():
            continue
        own, colour = along[rows], canvas.INK if groups is None else f"C{k}"
        if is_discrete:
            nudge = 0.5 * (k - (len(labels) - 1) / 2) / len(labels)
            steps, grid = np.arange(size) + nudge, _at(design, x, along, np.arange(size))
            points = own.codes + nudge + np.linspace(-0.1, 0.1, len(own)) / len(labels)
        else:
            steps = grid = np.linspace(np.nanmin(own), np.nanmax(own), size)
            points = own
        fixed = {} if by is None else {by: _at(design, by, groups, np.full(size, k))}
        band, *wider = _bands(model, held | fixed | {x: grid}, level, noise and not is_discrete)
        canvas.scatter(ax, points, design.y[rows], "0.4" if groups is None else colour)
        name = "Fit" if label is None else canvas.literal(label)
        if is_discrete:
            errors = band["fit"] - band["lower"], band["upper"] - band["fit"]
            style: dict[str, Any] = {"fmt": "D", "color": colour, "capsize": 4, "label": name}
            named.append(ax.errorbar(steps, band["fit"], errors, **style))
            continue
        named += ax.plot(steps, band["fit"], color=colour, label=name)
        ax.fill_between(steps, band["lower"], band["upper"], color=colour, alpha=0.25, lw=0)
        for outer in wider:
            lines = ax.plot(steps, outer[["lower", "upper"]].to_numpy(), "--", color=colour, lw=1)
            lines[0].set_label(f"{100 * level:g}% prediction")
    if is_discrete:
        name_columns(ax, along.labels)
    if by is not None or (noise and not is_discrete):
        canvas.legend(ax, named, by, beside=is_discrete)  # inside, its markers would pass for data
    canvas.flag(ax, trouble(model.status))
    title = f"Fit with {100 * level:g}% confidence" + ", other columns held fixed" * bool(held)
    return canvas.name_axes(ax, x, _response_name(design), title)


def _at(design: Design, name: str, factor: Any, codes: np.ndarray) -> Value:
    """These levels of a column, in the form that the data had it."""
    chosen = Factor(codes, factor.levels, factor.origin)
    is_factor = isinstance(design.source(name), Factor)
    return chosen if is_factor else chosen.by_level(factor.levels, 0, float)


def _response_name(design: Design) -> str:
    name, classes = design.response.name, design.response.classes
    if design.response.trials is not None:
        return "Share of successes"
    return name if classes is None else f"Probability that {name} is {classes[1]}"


def coefficient_intervals(model: Any, level: float, intercept: bool, ax: Axes | None) -> Axes:
    table = model.confint(level).assign(estimate=model.params.to_numpy())
    table = table[intercept | (table.index.get_level_values(-1) != INTERCEPT)]
    if table.empty:
        raise ValueError("The model has only an intercept: pass intercept=True.")
    title = f"Estimate with {100 * level:g}% confidence interval"
    return intervals(table, title, trouble(model.status), ax)


def estimates(result: Any, naming: Naming, ax: Axes | None) -> Axes:
    """Of any result."""
    if "estimate" not in (table := tabulate(result, naming)):
        if (values := coefficients(result.select(), naming)).ndim > 1:
            raise ValueError("plot draws one fit with one output, and this result has several.")
        table = values.to_frame()
    table = table[table.index.get_level_values(0) != INTERCEPT].iloc[:MOST_ROWS]
    return intervals(table, "Estimate", trouble(np.max(result.status)), ax)


def intervals(table: pd.DataFrame, title: str, problem: str | None, ax: Axes | None) -> Axes:
    """Each row's `estimate`, and whichever it has of `lower` and `upper`, and of `lasso`."""
    names = flat_labels(table.index)
    ax, places = canvas.axes_for_rows(ax, names), np.arange(len(table))
    ax.axvline(0, color=canvas.FAINT, lw=1)
    if "lower" in table and "upper" in table:
        ax.hlines(places, table["lower"], table["upper"], color=canvas.INK)
    ax.plot(table["estimate"], places, "o", color=canvas.INK, ms=5)
    if "lasso" in table:
        ax.plot(table["lasso"], places, "x", color=canvas.ACCENT, ms=5, label="Lasso")
        ax.legend(frameon=False)
    name_rows(ax, names)
    ax.set_ylim(len(table) - 0.4, -0.6)
    canvas.flag(ax, problem)
    return canvas.name_axes(ax, title, "")
