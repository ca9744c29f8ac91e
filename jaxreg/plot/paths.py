"""Coefficients, scores, criteria and selections along a path of lambdas or of sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

from jaxreg._core import inputs
from jaxreg.paths import Path
from jaxreg.plot import canvas
from jaxreg.plot.canvas import Axes
from jaxreg.selection import PathCriteria, RelaxedCV, StabilitySelection, Subsets
from jaxreg.summary.penalised import CRITERIA, best_by_each, measure_name, path_trouble
from jaxreg.summary.report import Naming, trouble

_LABELS, _MOST_TERMS = 10, 50
_LOG_LAMBDA = r"$\log\,\lambda$"
_STYLES = {"min": "--", "1se": ":"}
_ON_ONE_SCALE = ("aic", "aicc", "bic", "ebic")


def _falling(result: Any, on_log_scale: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the lambdas to draw, from the largest down; and the logs of all."""
    lambdas = np.atleast_1d(result.lambdas)
    order = np.argsort(-lambdas)
    order = order[lambdas[order] > 0] if on_log_scale else order
    if len(order) < 2:
        raise ValueError("A plot along the path needs at least two positive lambdas.")
    with np.errstate(divide="ignore"):
        return order, np.log(lambdas)


def _finish(ax: Axes, y_name: str, status: Any, x_name: str = _LOG_LAMBDA) -> Axes:
    """Whatever the axis, the penalty falls to the right."""
    ax.margins(x=0.01)
    ax.xaxis.set_inverted(x_name == _LOG_LAMBDA)
    canvas.flag(ax, path_trouble(status))
    canvas.name_axes(ax, "", y_name).set_xlabel(x_name)
    return ax


def _count_above(ax: Axes, path: Path, x: np.ndarray, order: np.ndarray) -> None:
    """The number of nonzero coefficients along the top, as in glmnet."""
    if np.ptp(counts := np.asarray(path.df)[order]) and np.ptp(x := x[order]):
        spots = np.unique(np.abs(x - np.linspace(x.min(), x.max(), 9)[:, None]).argmin(1))
        top = ax.secondary_xaxis("top")
        top.set_xticks(x[spots], [str(count) for count in counts[spots]], size="small")
        top.set_xlabel("Nonzero coefficients", size="small")


def _mark(ax: Axes, x: np.ndarray, result: Any) -> None:
    """A line at each lambda that `result` chose."""
    if isinstance(result, PathCriteria):
        marks = dict(zip(["min"], best_by_each(result, [result.criterion]).values(), strict=False))
    elif isinstance(result, RelaxedCV):  # whose "1se" may be at another gamma
        marks = {"min": int(result.index_min) % len(x)}
    else:
        marks = {rule: int(getattr(result, f"index_{rule}", len(x))) for rule in _STYLES}
    for rule, k in marks.items():
        if k < len(x) and np.isfinite(x[k]):
            label = rf"$\lambda_\mathrm{{{rule}}}$ = {result.lambdas[k]:.3g}"
            ax.axvline(x[k], color="0.3", ls=_STYLES[rule], lw=1, label=label)


def _ring(ax: Axes, x: Any, y: Any, label: str | None, colour: Any = canvas.ACCENT) -> None:
    ax.plot(x, y, "o", ms=10, mfc="none", mew=1.5, color=colour, label=label, zorder=5)


def _curves(
    ax: Axes, x: Any, curves: Any, ranked: Any, count: int, names: Sequence[str]
) -> tuple[Any, ...]:
    """The `ranked` columns of `curves`, the first `count` in colour. Returns what names those."""
    named, rest = np.split(ranked, [count])
    colours = [colormaps["tab10"](k % 10) for k in range(len(named))]
    others = np.stack(np.broadcast_arrays(x, curves[:, rest].T), axis=-1)
    ax.add_collection(LineCollection(list(others), colors="0.75", linewidths=0.7))
    for j, colour in zip(named, colours, strict=True):
        ax.plot(x, curves[:, j], color=colour, lw=1.3, gid=names[j])
    return x[-1], curves[-1, named], [names[j] for j in named], colours


def _of_output(path: Path, naming: Naming, output: Any) -> tuple[np.ndarray, str]:
    coef, outputs = np.asarray(path.coef), list(naming.outputs or [])
    if output is None and outputs:
        return np.linalg.norm(coef, axis=2), "Norm of coefficients"
    if output is None:
        return coef, "Coefficient"
    if output not in outputs:
        raise ValueError(f"output must be one of this model's {outputs}, not {output!r}.")
    return coef[..., outputs.index(output)], f"Coefficient for {output}"


def coefficient_paths(
    result: Any, naming: Naming, spreads: Any, against: str, labels: int, output: Any, ax: Any
) -> Axes:
    """`spreads` are the columns' standard deviations, by which units do not decide who is named."""
    against = inputs.choice("against", against, ["lambda", "l1", "deviance", "df"])
    path = getattr(result, "path", result)
    order, logs = _falling(path, against == "lambda")
    x, x_name = {
        "lambda": (logs, _LOG_LAMBDA),
        "l1": (np.abs(path.coef).reshape(len(logs), -1).sum(1), "L1 norm"),
        "deviance": (path.dev_ratio, "Share of deviance explained"),
        "df": (getattr(path, "effective_df", path.df), "Degrees of freedom"),
    }[against]
    coef, y_name = _of_output(path, naming, output)
    coef, ax = coef[order], canvas.axes(ax)
    (active,) = np.nonzero(coef.any(0))
    ranked = active[np.argsort(-np.abs(coef[-1] * spreads)[active], kind="stable")]
    ax.axhline(0, color=canvas.FAINT, lw=0.6)
    count = _LABELS if isinstance(labels, bool) else labels
    ends = _curves(ax, x[order], coef, ranked, count, naming.columns)
    _mark(ax, x, result)
    if against != "df":
        _count_above(ax, path, x, order)
    if labels:
        canvas.name_ends(ax, *ends)
    return _finish(ax, y_name, path.status, x_name)


def held_out_scores(result: Any, ax: Axes | None) -> Axes:
    """Of a `CrossValidation`, or of a `RelaxedCV` with a curve for each gamma."""
    (order, x), ax, path = _falling(result), canvas.axes(ax), result.path
    if isinstance(result, RelaxedCV):
        _by_gamma(ax, result, x, order)
    else:
        style: dict[str, Any] = {"color": canvas.ACCENT, "ecolor": "0.75", "elinewidth": 1, "ms": 3}
        ax.errorbar(x[order], result.mean[order], result.se[order], fmt="o", **style)
        if result.index_min < len(x):
            _mark(ax, x, result)
            ax.legend(frameon=False)
        _count_above(ax, path, x, order)
    return _finish(ax, measure_name(result.measure, path.family), result.status)


def _by_gamma(ax: Axes, result: RelaxedCV, x: np.ndarray, order: np.ndarray) -> None:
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


def criteria_along(result: PathCriteria, criteria: Any, ax: Axes | None) -> Axes:
    if criteria is None:
        criteria = [result.criterion, *["aic", "bic"] * (result.criterion in _ON_ONE_SCALE)]
    names = [criteria] if isinstance(criteria, str) else criteria
    names = [inputs.choice("criteria", name, CRITERIA) for name in names]
    (order, x), ax, best = _falling(result), canvas.axes(ax), best_by_each(result, names)
    for k, (name, position) in enumerate(best.items()):
        values, colour = getattr(result.criteria, name), colormaps["tab10"](k)
        label = rf"{CRITERIA[name]}: $\lambda$ = {result.lambdas[position]:.3g}"
        ax.plot(x[order], values[order], color=colour, lw=1.3, label=label)
        _ring(ax, x[position], values[position], None, colour)
    ax.legend(frameon=False)
    _count_above(ax, result.path, x, order)
    return _finish(ax, CRITERIA[names[0]] if len(best) == 1 else "Criterion", result.status)


def frequencies(result: Any, names: Sequence[str], labels: int, ax: Axes | None) -> Axes:
    (order, x), ax = _falling(result), canvas.axes(ax)
    curves, is_stable = np.asarray(result.frequency)[order], isinstance(result, StabilitySelection)
    (active,) = np.nonzero(curves.any(0))
    ranked = active[np.lexsort((-curves.sum(0)[active], -curves[-1, active] * is_stable))]
    ends = _curves(ax, x[order], curves, ranked, int(labels), names)
    if is_stable:
        ax.axhline(float(result.threshold), color="0.3", ls="--", lw=1)
    ax.set_ylim(-0.02, 1.02)
    canvas.name_ends(_finish(ax, "Share of resamples", result.status), *ends)
    return ax


def by_size(result: Subsets, naming: Naming, criterion: str | None, ax: Axes | None) -> Axes:
    names = [*CRITERIA, *["cv"] * (result.held_out is not None)]
    name = inputs.choice("criterion", criterion or result.criterion, names)
    ax, sizes = canvas.axes(ax), np.arange(len(result.models.status))
    if result.held_out is not None and name == "cv":
        values, errors = result.held_out.T
        y_name = measure_name(naming.details["measure"], result.models.family)
        ax.errorbar(sizes, values, errors, fmt="none", ecolor="0.75", elinewidth=1)
        ax.axvline(int(result.size_at("1se")), color="0.3", ls=":", lw=1, label="1se")
    else:
        values, y_name = getattr(result.models.criteria, name), CRITERIA[name]
    ax.plot(sizes, values, "o-", color=canvas.INK, ms=4, lw=1)
    is_own = name == result.criterion
    best = int(result.size_at(None if is_own else name))
    _ring(ax, best, values[best], f"{'Selected' if is_own else 'Best'}: {best}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    canvas.flag(ax, trouble(result.models.status[best]))
    return canvas.name_axes(ax, "Number of terms", y_name)


def terms_by_size(result: Subsets, naming: Naming, ax: Axes | None) -> Axes:
    first = {label: j for j, label in reversed(list(enumerate(naming.terms)))}
    held = np.asarray(result.models.support)[:, list(first.values())]
    held = held[: max(_MOST_TERMS, int(result.size) + 1)]
    order = np.lexsort((list(first.values()), -held.sum(0)))[:_MOST_TERMS]
    names = [list(first)[j] for j in order]
    ax = canvas.axes_for_rows(ax, names)
    shades = held[:, order].T * (1 + (np.arange(len(held)) == result.size))
    colours = ListedColormap(["0.95", canvas.INK, canvas.ACCENT])
    edges = np.arange(len(held) + 1) - 0.5, np.arange(len(order) + 1) - 0.5
    ax.pcolormesh(*edges, shades, cmap=colours, vmin=0, vmax=2, edgecolors="white", lw=1)
    canvas.name_rows(ax, names)
    ax.yaxis.set_inverted(True)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    canvas.flag(ax, trouble(result.models.status[int(result.size)]))
    return canvas.name_axes(ax, f"Number of terms ({result.size} selected)", "")
