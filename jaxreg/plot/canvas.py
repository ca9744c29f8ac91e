"""What all plots share: axes, warnings, and names that do not overprint."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

INK, ACCENT, FAINT = "#1f5f9f", "#c0392b", "0.6"
_MOST_VECTOR_POINTS = 5000
_MOST_LINES = 3  # of a tick label
_LEAST_SIZE, _SPACING = 6.0, 1.25  # of a font, in points; of lines, in font sizes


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
        text = literal(textwrap.fill(f"Warning: {trouble}", 42))
        ax.text(0.5, 0.97, text, color=ACCENT, size="small", bbox=box, **place)


def _size(ax: Axes) -> np.ndarray:
    """The width and height in points."""
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi


def _width(text: str, font: FontProperties) -> float:
    measure = text_to_path.get_text_width_height_descent
    return max((measure(line, font, False)[0] for line in text.splitlines()), default=0)


class _Arranger(Artist):
    """Places the names of points as they are drawn, when the limits and the layout are known."""

    def __init__(self, names: Sequence[Annotation]) -> None:
        super().__init__()
        self._names = names
        self.set(zorder=-1, in_layout=False)

    def draw(self, renderer: Any) -> None:
        ax: Any = self.axes
        spots = ax.transData.transform([name.xy for name in self._names])
        point = renderer.points_to_pixels(1)
        taken = [Bbox([spot, spot]).padded(2 * point) for spot in spots]
        for name, spot in zip(self._names, spots, strict=True):
            side = -1 if spot[0] > ax.bbox.intervalx.mean() else 1  # towards the middle
            tried = []
            for lines in (0, 1, -1, 2, -2, 3, -3):
                for each in (side, -side):
                    box = _moved(name, each, lines, renderer).padded(0.5 * point)
                    is_outside = not all(ax.bbox.contains(*corner) for corner in box.corners())
                    tried.append((box.count_overlaps(taken), is_outside, each, lines, box))
            *_, side, lines, box = min(tried, key=lambda attempt: attempt[:2])
            _moved(name, side, lines, renderer)
            taken.append(box)
            if lines:
                end = box.x0 if side > 0 else box.x1, box.intervaly.mean()
                style: dict[str, Any] = {"color": FAINT, "lw": 0.5, "figure": ax.figure}
                Line2D(*np.transpose([spot, end]), **style).draw(renderer)


def _moved(name: Annotation, side: int, lines: int, renderer: Any) -> Bbox:
    name.xyann = 4 * side, lines * (_SPACING * float(name.get_fontsize()) + 1)
    name.set_horizontalalignment("left" if side > 0 else "right")
    return name.get_window_extent(renderer)


def name_points(ax: Axes, x: Any, y: Any, names: Sequence[Any]) -> None:
    style: dict[str, Any] = {"textcoords": "offset points", "size": "x-small", "va": "center"}
    notes = [
        ax.annotate(literal(name), (a, b), (4, 0), in_layout=False, **style)
        for a, b, name in zip(x, y, names, strict=True)
        if np.isfinite(a + b)
    ]
    if notes:
        ax.add_artist(_Arranger(notes))


def name_columns(ax: Axes, names: Sequence[Any]) -> None:
    """Ticks at 0, 1, ... along x: level if they fit on a few lines, or else aslant."""
    room, font = _size(ax)[0] / len(names), FontProperties(size=rcParams["xtick.labelsize"])
    labels = list(map(str, names))
    ax.set_xlim(-0.5, len(names) - 0.5)
    longest = max(map(len, labels))
    for length in range(min(longest, 80), 0, -1):
        wrapped = [textwrap.fill(x, length, break_long_words=False) for x in labels]
        if any(x.count("\n") >= _MOST_LINES for x in wrapped):
            break
        if all(_width(x, font) <= room - font.get_size() for x in wrapped):
            ax.set_xticks(range(len(names)), map(literal, wrapped))
            return
    angle = 40 if room > 2.2 * font.get_size() else 90
    step, size = _thinned(room * math.sin(math.radians(angle)), font)
    style: dict[str, Any] = {"ha": "right", "va": "center" if angle == 90 else "top", "size": size}
    style |= {"rotation": angle, "rotation_mode": "anchor"}
    ax.set_xticks(range(0, len(names), step), map(literal, labels[::step]), **style)


def name_rows(ax: Axes, names: Sequence[Any]) -> None:
    """Ticks at 0, 1, ... down the y axis."""
    room = _size(ax)[1] / (len(names) + 0.2)
    step, size = _thinned(room, FontProperties(size=rcParams["ytick.labelsize"]))
    ax.set_yticks(range(0, len(names), step), map(literal, names[::step]), size=size)


def _thinned(room: float, font: FontProperties) -> tuple[int, float]:
    """Which of the ticks to name, every first or second or so, and in what size."""
    step = math.ceil(_LEAST_SIZE * _SPACING / room)
    return step, min(font.get_size(), step * room / _SPACING)


def name_ends(
    ax: Axes, x: float, heights: Any, names: Sequence[Any], colours: Sequence[Any]
) -> None:
    """Name curves at the right edge, where they end at `heights`, moving the names apart."""
    low, high = ax.get_ylim()
    order, gap = np.argsort(heights), (high - low) * min(9.5 / _size(ax)[1], 1 / max(len(names), 1))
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
