"""Criteria, selected terms, selection frequencies and intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from jaxreg._core import inputs
from jaxreg.plot import canvas
from jaxreg.plot.canvas import Axes
from jaxreg.plot.labels import name_ends, name_rows
from jaxreg.plot.paths import LOG_LAMBDA, _falling, count_above, log_lambdas_of
from jaxreg.selection import PathCriteria, RelaxedCV, StabilitySelection, Subsets
from jaxreg.summary import selection
from jaxreg.summary.penalised import path_trouble
from jaxreg.summary.report import trouble
from jaxreg.summary.selection import LABELS

_MOST_TERMS = 50
_ON_ONE_SCALE = ("aic", "aicc", "bic", "ebic")


def _ring(ax: Axes, x: Any, y: Any, label: str | None, colour: Any = canvas.ACCENT) -> None:
    ax.plot(x, y, "o", ms=10, mfc="none", mew=1.5, color=colour, label=label, zorder=5)


def _along_lambda(ax: Axes, y_name: str, status: Any) -> Axes:
    ax.margins(x=0.01)
    ax.xaxis.set_inverted(True)
    canvas.flag(ax, path_trouble(status))
    canvas.name_axes(ax, "", y_name).set_xlabel(LOG_LAMBDA)
    return ax


def by_size(result: Subsets, criterion: str | None, measure: Any, ax: Axes | None) -> Axes:
    names = [*LABELS, *["cv"] * (result.held_out is not None)]
    name = inputs.choice("criterion", criterion or result.criterion, names)
    ax, sizes = canvas.axes(ax), np.arange(len(result.models.status))
    if result.held_out is not None and name == "cv":
        values, errors = result.held_out.T
        y_name = selection.score_name(measure, result.models.family)
        ax.errorbar(sizes, values, errors, fmt="none", ecolor="0.75", elinewidth=1)
        ax.axvline(int(selection.size_at(result, "1se")), color="0.3", ls=":", lw=1, label="1se")
    else:
        values, y_name = getattr(result.models.criteria, name), LABELS[name]
    ax.plot(sizes, values, "o-", color=canvas.INK, ms=4, lw=1)
    is_own = name == result.criterion
    best = selection.size_at(result, None if is_own else name)
    _ring(ax, best, values[best], f"{'Selected' if is_own else 'Best'}: {best}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    canvas.flag(ax, trouble(result.models.status[best]))
    return canvas.name_axes(ax, "Number of terms", y_name)


def terms_by_size(result: Subsets, terms: Sequence[str], ax: Axes | None) -> Axes:
    first = {label: j for j, label in reversed(list(enumerate(terms)))}
    held = np.asarray(result.models.support)[:, list(first.values())]
    held = held[: max(_MOST_TERMS, int(result.size) + 1)]
    order = np.lexsort((list(first.values()), -held.sum(0)))[:_MOST_TERMS]
    names = [list(first)[j] for j in order]
    ax = canvas.axes_for_rows(ax, names)
    shades = held[:, order].T * (1 + (np.arange(len(held)) == result.size))
    colours = ListedColormap(["0.95", canvas.INK, canvas.ACCENT])
    edges = np.arange(len(held) + 1) - 0.5, np.arange(len(order) + 1) - 0.5
    ax.pcolormesh(*edges, shades, cmap=colours, vmin=0, vmax=2, edgecolors="white", lw=1)
    name_rows(ax, names)
    ax.yaxis.set_inverted(True)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    canvas.flag(ax, trouble(result.models.status[int(result.size)]))
    return canvas.name_axes(ax, f"Number of terms ({result.size} selected)", "")


def along_path(result: PathCriteria, criteria: Any, ax: Axes | None) -> Axes:
    if criteria is None:
        criteria = [result.criterion, *["aic", "bic"] * (result.criterion in _ON_ONE_SCALE)]
    names = [criteria] if isinstance(criteria, str) else criteria
    names = [inputs.choice("criteria", name, LABELS) for name in names]
    order, x, ax = _falling(result.path, True), log_lambdas_of(result.path), canvas.axes(ax)
    best = selection.criteria_positions(result, names)
    for k, (name, position) in enumerate(best.items()):
        values, colour = getattr(result.criteria, name), colormaps["tab10"](k)
        label = rf"{LABELS[name]}: $\lambda$ = {result.lambdas[position]:.3g}"
        ax.plot(x[order], values[order], color=colour, lw=1.3, label=label)
        _ring(ax, x[position], values[position], None, colour)
    ax.legend(frameon=False)
    count_above(ax, result.path, x, order)
    return _along_lambda(ax, LABELS[names[0]] if len(best) == 1 else "Criterion", result.status)


def by_gamma(result: RelaxedCV, ax: Axes | None) -> Axes:
    grid: Any = result  # only its lambdas are read
    order, x, ax = _falling(grid, True), log_lambdas_of(grid), canvas.axes(ax)
    row, position = divmod(int(result.index_min), len(x))
    for k, (gamma, mean, se) in enumerate(zip(result.gammas, result.mean, result.se, strict=True)):
        colour = colormaps["viridis"](0.85 * float(gamma))
        ax.plot(x[order], mean[order], color=colour, lw=1.3, label=rf"$\gamma$ = {gamma:g}")
        if k == row:
            ax.fill_between(x[order], *(np.array([mean - se, mean + se])[:, order]), color="0.9")
            _ring(ax, x[position], mean[position], "min")
            other, place = divmod(int(result.index_1se), len(x))
            _ring(ax, x[place], result.mean[other, place], "1se", "0.3")
    handles, labels = ax.get_legend_handles_labels()
    curves_first = np.argsort([label in ("min", "1se") for label in labels], kind="stable")
    ax.legend([handles[k] for k in curves_first], [labels[k] for k in curves_first], frameon=False)
    y_name = selection.score_name(result.measure, result.fits.family)
    return _along_lambda(ax, y_name, result.status)


def frequencies(result: Any, names: Sequence[str], labels: int, ax: Axes | None) -> Axes:
    order, ax = _falling(result, True), canvas.axes(ax)
    x, curves = log_lambdas_of(result)[order], np.asarray(result.frequency)[order]
    (active,) = np.nonzero(curves.any(0))
    is_stable = isinstance(result, StabilitySelection)
    ranked = active[np.lexsort((-curves.sum(0)[active], -curves[-1, active] * is_stable))]
    named, rest = np.split(ranked, [int(labels)])
    colours = [colormaps["tab10"](k % 10) for k in range(len(named))]
    others = np.stack(np.broadcast_arrays(x, curves[:, rest].T), axis=-1)
    ax.add_collection(LineCollection(list(others), colors="0.75", linewidths=0.7))
    for j, colour in zip(named, colours, strict=True):
        ax.plot(x, curves[:, j], color=colour, lw=1.3, gid=names[j])
    if is_stable:
        ax.axhline(float(result.threshold), color="0.3", ls="--", lw=1)
    ax.set_ylim(-0.02, 1.02)
    _along_lambda(ax, "Share of resamples", result.status)
    name_ends(ax, x[-1], curves[-1, named], [names[j] for j in named], colours)
    return ax


def intervals(
    table: pd.DataFrame, names: Sequence[str], title: str, problem: str | None, ax: Axes | None
) -> Axes:
    ax, places = canvas.axes_for_rows(ax, names), np.arange(len(table))
    ax.axvline(0, color=canvas.FAINT, lw=1)
    ax.hlines(places, table["lower"], table["upper"], color=canvas.INK)
    ax.plot(table["estimate"], places, "o", color=canvas.INK, ms=5)
    if "lasso" in table:
        ax.plot(table["lasso"], places, "x", color=canvas.ACCENT, ms=5, label="Lasso")
        ax.legend(frameon=False)
    name_rows(ax, names)
    ax.set_ylim(len(table) - 0.4, -0.6)
    canvas.flag(ax, problem)
    return canvas.name_axes(ax, title, "")
