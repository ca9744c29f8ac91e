"""What all plots share."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, ACCENT, FAINT = "#1f5f9f", "#c0392b", "0.6"
_MOST_VECTOR_POINTS = 5000


def new_figure(size: tuple[float, float]) -> Figure:
    from matplotlib import pyplot  # which drawing on given axes can do without

    return pyplot.figure(figsize=size, layout="constrained")


def open_frame(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def axes(ax: Axes | None = None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    return open_frame(new_figure(size).subplots()) if ax is None else ax


def literal(text: Any) -> str:
    """A name from the data, which matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def name_axes(ax: Axes, x: Any, y: Any, title: Any = None) -> Axes:
    ax.set(xlabel=literal(x), ylabel=literal(y))
    if title is not None:
        ax.set_title(literal(title), fontsize="medium")
    return ax


def scatter(ax: Axes, x: Any, y: Any, colour: Any = INK) -> None:
    """Points that get smaller and fainter as they get more."""
    crowd = min(1.0, (200 / max(len(x), 1)) ** 0.3)
    style: dict[str, Any] = {"markersize": 4.5 * crowd**0.7, "alpha": 0.6 * crowd, "color": colour}
    ax.plot(x, y, "o", markeredgewidth=0, rasterized=len(x) > _MOST_VECTOR_POINTS, **style)


def flag(ax: Axes, trouble: str | None) -> None:
    """Say on the picture itself that its fit is not to be trusted."""
    if trouble:
        box = {"facecolor": "white", "edgecolor": ACCENT, "alpha": 0.9}
        place: dict[str, Any] = {"transform": ax.transAxes, "ha": "center", "va": "top"}
        ax.text(
            0.5,
            0.97,
            textwrap.fill(f"Warning: {trouble}", 42),
            color=ACCENT,
            size="small",
            bbox=box,
            **place,
        )


def label_ends(
    ax: Axes, x: float, heights: Any, names: Sequence[Any], colours: Sequence[Any]
) -> None:
    """Name curves at the right edge, where they end at `heights`, moving the names apart."""
    low, high = ax.get_ylim()
    points = ax.get_position().height * ax.get_figure(root=True).get_figheight() * 72  # type: ignore[union-attr]
    order, gap = np.argsort(heights), (high - low) * min(9.5 / points, 1 / max(len(names), 1))
    ends, steps = np.asarray(heights, float)[order], gap * np.arange(len(order))
    pushed_up = np.maximum.accumulate(ends - steps)
    pushed_down = np.minimum.accumulate((ends - steps)[::-1])[::-1]
    places = np.clip((pushed_up + pushed_down) / 2, low, high - gap * (len(order) - 1)) + steps
    for k, end, place in zip(order, ends, places, strict=True):
        ax.annotate(
            literal(names[k]),
            (x, end),
            (1.03, place),
            textcoords=("axes fraction", "data"),
            va="center",
            size="small",
            color=colours[k],
            annotation_clip=False,
            arrowprops={"arrowstyle": "-", "color": colours[k], "lw": 0.5, "relpos": (0, 0.5)},
        )
