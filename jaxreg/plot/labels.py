"""Names for points, curves and ticks, placed so that they do not overprint."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

from jaxreg.plot.canvas import FAINT, Axes, literal

_MOST_LINES = 3  # of a tick label
_LEAST_SIZE, _SPACING = 6.0, 1.25  # of a font, in points; of lines, in font sizes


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
