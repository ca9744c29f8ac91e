"""Coefficients and held-out scores along a path."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection

from jaxreg._core import inputs
from jaxreg.cv.result import CrossValidation
from jaxreg.paths.result import Path, RidgePath
from jaxreg.plot import canvas
from jaxreg.plot.canvas import Axes
from jaxreg.plot.labels import name_ends
from jaxreg.summary.naming import Naming
from jaxreg.summary.penalised import measure_name, path_trouble

_LABELS = 10  # by default
LOG_LAMBDA = r"$\log\,\lambda$"
_STYLES = {"min": "--", "1se": ":"}


def _falling(path: Path, on_log_scale: bool) -> np.ndarray:
    """The positions of the lambdas to draw, from the largest down."""
    lambdas = np.atleast_1d(path.lambdas)
    order = np.argsort(-lambdas)
    order = order[lambdas[order] > 0] if on_log_scale else order
    if len(order) < 2:
        raise ValueError("A plot along the path needs at least two positive lambdas.")
    return order


def log_lambdas_of(path: Path) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(path.lambdas))


def _abscissa(path: Path, against: str) -> tuple[Any, str]:
    if against == "lambda":
        return log_lambdas_of(path), LOG_LAMBDA
    if against == "l1":
        return np.abs(path.coef).reshape(len(path.coef), -1).sum(1), "L1 norm"
    if against == "deviance":
        return path.dev_ratio, "Share of deviance explained"
    return path.effective_df if isinstance(path, RidgePath) else path.df, "Degrees of freedom"


def _curves(path: Path, naming: Naming, output: Any) -> tuple[np.ndarray, str]:
    coef, outputs = np.asarray(path.coef), list(naming.outputs or [])
    if output is None:
        return (
            (np.linalg.norm(coef, axis=2), "Norm of coefficients")
            if outputs
            else (coef, "Coefficient")
        )
    if output not in outputs:
        raise ValueError(f"output must be one of this model's {outputs}, not {output!r}.")
    return coef[..., outputs.index(output)], f"Coefficient for {output}"


def count_above(ax: Axes, path: Path, x: np.ndarray, order: np.ndarray) -> None:
    """The number of nonzero coefficients along the top, as in glmnet."""
    if np.ptp(counts := np.asarray(path.df)[order]) and np.ptp(x := x[order]):
        spots = np.unique(np.abs(x - np.linspace(x.min(), x.max(), 9)[:, None]).argmin(1))
        top = ax.secondary_xaxis("top")
        top.set_xticks(x[spots], [str(count) for count in counts[spots]], size="small")
        top.set_xlabel("Nonzero coefficients", size="small")


def _mark(ax: Axes, x: np.ndarray, marks: dict[str, int], path: Path) -> None:
    for rule, k in marks.items():
        label = rf"$\lambda_\mathrm{{{rule}}}$ = {path.lambdas[k]:.3g}"
        if np.isfinite(x[k]):
            ax.axvline(x[k], color="0.3", ls=_STYLES[rule], lw=1, label=label)


def coefficient_paths(
    path: Path,
    naming: Naming,
    spreads: np.ndarray,
    against: str,
    labels: bool | int,
    output: Any,
    marks: dict[str, int],
    ax: Axes | None,
) -> Axes:
    """`spreads` are the columns' standard deviations, by which units do not decide who is named."""
    against = inputs.choice("against", against, ["lambda", "l1", "deviance", "df"])
    order = _falling(path, against == "lambda")
    (x, x_name), (coef, y_name) = _abscissa(path, against), _curves(path, naming, output)
    coef, ax = coef[order], canvas.axes(ax)
    (active,) = np.nonzero(coef.any(0))
    ranked = active[np.argsort(-np.abs(coef[-1] * spreads)[active], kind="stable")]
    named, rest = np.split(ranked, [_LABELS if isinstance(labels, bool) else labels])
    colours = [colormaps["tab10"](k % 10) for k in range(len(named))]

    ax.axhline(0, color=canvas.FAINT, lw=0.6)
    others = np.stack(np.broadcast_arrays(x[order], coef[:, rest].T), axis=-1)
    ax.add_collection(LineCollection(list(others), colors="0.75", linewidths=0.7))
    for j, colour in zip(named, colours, strict=True):
        ax.plot(x[order], coef[:, j], color=colour, lw=1.3, gid=naming.columns[j])
    _mark(ax, x, marks, path)
    ax.margins(x=0.01)
    # Whatever the axis, the penalty falls to the right, where the names are.
    ax.xaxis.set_inverted(against == "lambda")
    if against != "df":
        count_above(ax, path, x, order)
    if labels:
        names = [naming.columns[j] for j in named]
        name_ends(ax, x[order[-1]], coef[-1, named], names, colours)
    canvas.flag(ax, path_trouble(path.status))
    canvas.name_axes(ax, "", y_name).set_xlabel(x_name)
    return ax


def held_out_scores(result: CrossValidation, ax: Axes | None) -> Axes:
    path, order = result.path, _falling(result.path, True)
    x, ax = log_lambdas_of(path), canvas.axes(ax)
    style: dict[str, Any] = {"color": canvas.ACCENT, "ecolor": "0.75", "elinewidth": 1, "ms": 3}
    ax.errorbar(x[order], result.mean[order], result.se[order], fmt="o", **style)
    if result.index_min < len(x):
        _mark(ax, x, {"min": int(result.index_min), "1se": int(result.index_1se)}, path)
        ax.legend(frameon=False)
    ax.margins(x=0.01)
    ax.xaxis.set_inverted(True)
    count_above(ax, path, x, order)
    canvas.flag(ax, path_trouble(result.status))
    canvas.name_axes(ax, "", measure_name(result)).set_xlabel(LOG_LAMBDA)
    return ax
