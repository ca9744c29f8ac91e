"""The ROC curve."""

import numpy as np

from jaxreg._adapter import padding
from jaxreg._adapter.scope import compute
from jaxreg.inference.diagnostics import roc as curve_of
from jaxreg.plot import canvas
from jaxreg.plot.canvas import Axes


def roc(
    score: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    label: str,
    trouble: str | None,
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
    canvas.flag(ax, trouble)
    return canvas.name_axes(ax, "False positive rate", "True positive rate")
