"""R's diagnostic plots of a linear model or a GLM, without rows of weight 0; and the ROC curve."""

from typing import Any

import jax
import numpy as np
from jax.scipy.special import ndtri
from matplotlib.figure import Figure

from jaxreg._adapter import padding
from jaxreg._adapter.padding import by_rows, compute
from jaxreg.inference import LinearFit
from jaxreg.inference.diagnostics import roc as curve_of
from jaxreg.plot import canvas
from jaxreg.plot.canvas import Axes, name_points
from jaxreg.summary.report import trouble

_NAMED = 3  # the most extreme rows get their labels
_normal_quantile = jax.jit(ndtri)


class _Rows:
    def __init__(self, model: Any) -> None:
        present = model.result.weights[: model.naming.n] > 0
        self.influence = model.influence()[present]
        self.standardized = self.influence["standardized"].to_numpy()
        self.residuals = model.pearson_residuals.to_numpy()[present]
        self.predicted = model.predict()[present]
        self.trouble, self.rank = trouble(model.status), model.rank
        is_linear = isinstance(model.result, LinearFit)
        is_raw = is_linear and model.design.weights is None
        self.residuals_name = "Residual" if is_raw else "Pearson residual"
        self.predicted_name = "Fitted value" if is_linear else "Linear predictor"
        self.standardized_name = "Standardised " + "deviance " * (not is_linear) + "residual"

    def draw(self, ax: Axes | None, x: Any, y: Any, size: Any, *names: str) -> Axes:
        """Points, of which those with the greatest `size` are named."""
        ax = canvas.axes(ax)
        canvas.scatter(ax, x, y)
        extreme = np.argsort(-np.nan_to_num(np.abs(size), nan=-1))[:_NAMED]
        name_points(ax, x[extreme], y[extreme], self.influence.index[extreme])
        canvas.flag(ax, self.trouble)
        return canvas.name_axes(ax, *names)


def _trend(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """A guide for the eye: weighted means over a window that slides along the rows."""
    known = np.isfinite(x + y)
    order = np.argsort(x[known], kind="stable")
    if len(order) >= 12:
        points, rank = np.stack([x, y])[:, known][:, order], np.linspace(0, 1, len(order))
        windows = (np.maximum(0.25 - np.abs(rank - at), 0) for at in np.linspace(-0.15, 1.15, 27))
        means = np.array([points @ window / window.sum() for window in windows])
        ax.plot(*means.T, color=canvas.ACCENT, lw=1.2)


def _residuals(rows: _Rows, ax: Axes | None) -> Axes:
    x, y = rows.predicted, rows.residuals
    ax = rows.draw(
        ax, x, y, y, rows.predicted_name, rows.residuals_name, "Residuals against fitted"
    )
    ax.axhline(0, color=canvas.FAINT, ls=":", lw=1)
    _trend(ax, x, y)
    return ax


def _quantiles(rows: _Rows, ax: Axes | None) -> Axes:
    y = rows.standardized
    n, rank = np.isfinite(y).sum(), np.argsort(np.argsort(y)) + 1
    shift = 3 / 8 if n <= 10 else 1 / 2  # R's plotting positions
    x = by_rows(_normal_quantile, (rank - shift) / (n + 1 - 2 * shift))
    ax = rows.draw(ax, x, y, y, "Normal quantile", rows.standardized_name, "Normal Q-Q")
    if n:
        quartiles = by_rows(_normal_quantile, [0.25, 0.75]), np.nanquantile(y, [0.25, 0.75])
        ax.axline(*zip(*quartiles, strict=True), color=canvas.FAINT, ls=":", lw=1)
    return ax


def _scale_location(rows: _Rows, ax: Axes | None) -> Axes:
    x, y = rows.predicted, np.sqrt(np.abs(rows.standardized))
    name = f"\N{SQUARE ROOT}|{rows.standardized_name}|"
    ax = rows.draw(ax, x, y, y, rows.predicted_name, name, "Scale and location")
    _trend(ax, x, y)
    ax.set_ylim(bottom=0)
    return ax


def _leverage(rows: _Rows, ax: Axes | None) -> Axes:
    x, cook = (rows.influence[name].to_numpy() for name in ("leverage", "cooks_distance"))
    # The contours hold for Pearson residuals, which are not the deviance residuals in a GLM.
    with np.errstate(invalid="ignore", divide="ignore"):
        y = np.sign(rows.residuals) * np.sqrt(cook * rows.rank * (1 - x) / x)
    name = "Standardised " + rows.residuals_name.replace("Residual", "residual")
    ax = rows.draw(ax, x, y, cook, "Leverage", name, "Residuals against leverage")
    ax.axhline(0, color=canvas.FAINT, ls=":", lw=1)
    ax.set(xlim=(0, right := min(ax.get_xlim()[1], 1.0)), ylim=(limits := ax.get_ylim()))
    grid = np.linspace(0, right, 200)[1:]
    for distance, style in [(0.5, "--"), (1, "-")]:
        contour = np.sqrt(distance * rows.rank * (1 - grid) / grid)
        ax.plot(
            np.r_[grid, np.nan, grid],
            np.r_[contour, np.nan, -contour],
            style,
            color=canvas.FAINT,
            lw=1,
        )
        for end in (contour[-1], -contour[-1]):
            place: dict[str, Any] = {"ha": "right", "va": "top" if end > 0 else "bottom"}
            if limits[0] < end < limits[1]:
                ax.text(right, end, f"Cook's {distance} ", color="0.4", size="x-small", **place)
    return ax


_PANELS = (_residuals, _quantiles, _scale_location, _leverage)


def panel(model: Any, number: int, ax: Axes | None) -> Axes:
    """One of `all_four`."""
    return _PANELS[number](_Rows(model), ax)


def all_four(model: Any, figure: Figure | None) -> Figure:
    rows, figure = _Rows(model), figure or canvas.new_figure((9, 6.8))
    for draw, ax in zip(_PANELS, figure.subplots(2, 2).flat, strict=True):
        draw(rows, canvas.open_frame(ax))
    return figure


def roc(
    score: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    label: str,
    problem: str | None,
    ax: Axes | None,
) -> Axes:
    size = padding.n_rows(len(y), 1)
    curve = compute(curve_of, *(padding.extended(x, size, 0) for x in (score, y, weights)))
    if np.isnan(curve.area):
        raise ValueError("A ROC curve needs rows of both classes.")
    ax = canvas.axes(ax, (4.6, 4.4))
    ax.axline((0, 0), (1, 1), color=canvas.FAINT, ls=":", lw=1)
    rates = (np.append(0, x) for x in (curve.false_positive, curve.true_positive))
    ax.plot(*rates, label=f"{label}, AUC {curve.area:.3f}")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    ax.legend(loc="lower right", frameon=False)
    canvas.flag(ax, problem)
    return canvas.name_axes(ax, "False positive rate", "True positive rate")
