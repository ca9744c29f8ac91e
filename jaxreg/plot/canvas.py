"""What all plots share."""

import textwrap
from collections.abc import Sequence
from typing import Any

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


def axes_for_rows(ax: Axes | None, names: Sequence[Any]) -> Axes:
    """New ones have room for a row for each of `names`, and for the longest beside it."""
    longest = max((len(str(name)) for name in names), default=0)
    return axes(ax, (min(max(4.8 + 0.08 * longest, 6.4), 20), min(1.2 + 0.27 * len(names), 20)))


def literal(text: Any) -> str:
    """A name from the data, which matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def name_axes(ax: Axes, x: Any, y: Any, title: Any = None) -> Axes:
    ax.set(xlabel=literal(x), ylabel=literal(y))
    if title is not None:
        ax.set_title(literal(title), fontsize="medium")
    return ax


def legend(ax: Axes, named: Sequence[Any], title: Any, beside: bool) -> None:
    """With an entry for each of `named`, even if its label starts with "_" as hidden ones do."""
    handles = [*named, *(x for x in ax.get_legend_handles_labels()[0] if x not in named)]
    style: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    style |= {"frameon": False, "title": title and literal(title)}
    box = ax.legend(handles, ["?"] * len(handles), **style)
    for text, handle in zip(box.get_texts(), handles, strict=True):
        text.set_text(handle.get_label())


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
            literal(textwrap.fill(f"Warning: {trouble}", 42)),
            color=ACCENT,
            size="small",
            bbox=box,
            **place,
        )
