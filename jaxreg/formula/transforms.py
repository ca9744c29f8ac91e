"""R's functions that make and change factors, and its polynomials, splines and scaling.

Each has R's arguments and columns. Those that learn from the training rows keep what they learnt in
`_state`, as formulaic's do.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from formulaic import transforms

from jaxreg.formula.values import (
    Factor,
    Matrix,
    as_factor,
    as_numbers,
    key_of,
    label_of,
    listed,
    text_factor,
)

CONTRASTS = ("treatment", "sum", "helmert", "poly", "SAS")


@dataclasses.dataclass(frozen=True)
class Baseline:
    level: Any


def factor(
    x: Any, levels: Any = None, labels: Any = None, *, ordered: bool = False, _state: dict[str, Any]
) -> Factor:
    found = as_factor(x)
    if levels is not None or labels is not None:
        given = found.used().levels if levels is None else np.atleast_1d(levels).tolist()
        levels = _state.setdefault("levels", given)
        if others := found.others(levels):
            raise ValueError(f"It has {listed(others)}, outside the levels {listed(levels)}.")
        found = found.recoded(levels)
    if labels is not None:
        if np.shape(labels) != (len(levels),):
            raise ValueError(f"labels must name each of the {len(levels)} levels.")
        names = np.asarray(labels).tolist()
        found = Factor(found.codes, tuple(names)).recoded(list(dict.fromkeys(names)))
    return Factor(found.codes, found.levels, contrast="poly" if ordered else found.contrast)


def ordered(x: Any, levels: Any = None, labels: Any = None, *, _state: dict[str, Any]) -> Factor:
    return factor(x, levels, labels, ordered=True, _state=_state)


def relevel(x: Any, ref: Any, *, _state: dict[str, Any]) -> Factor:
    """As in R, a number is a position among the levels. Where it is a label too, it is refused."""
    found = as_factor(x)
    if not _state:
        labels, wanted = list(map(key_of, found.levels)), key_of(ref)
        if not isinstance(ref, str | bool) and ref % 1 == 0 and 1 <= ref <= len(labels):
            by_position = labels[int(ref) - 1]
            if wanted in labels and wanted != by_position:
                raise ValueError(
                    f'ref could be the level "{wanted}", or the one at that position, '
                    f'"{by_position}". Put the level in quotes.'
                )
            wanted = by_position
        if wanted not in labels:
            raise ValueError(f"ref is {wanted!r}, but the levels are {listed(labels)}.")
        _state["first"] = found.levels[labels.index(wanted)]
    first = _state["first"]
    others = [level for level in found.levels if key_of(level) != key_of(first)]
    return dataclasses.replace(found.recoded([first, *others]), origin="declared")


def treatment(reference: Any) -> Baseline:
    return Baseline(label_of(reference))


def contr_treatment(base: Any) -> Baseline:
    if not isinstance(base, str):  # R would read a number as the count of levels
        raise ValueError('Name the baseline in quotes, as in contr.treatment(base = "b").')
    return Baseline(base)


def with_contrast(
    x: Any,
    contr: Any = "treatment",
    *,
    base: Any = None,
    levels: Any = None,
    _state: dict[str, Any],
) -> Factor:
    found = factor(x, levels, _state=_state.setdefault("factor", {}))
    if isinstance(contr, Baseline):
        contr, base = "treatment", contr.level
    name = contr.removeprefix("contr.") if isinstance(contr, str) else None
    if name not in CONTRASTS or (base is not None and name != "treatment"):
        names = ", ".join(f"contr.{each}" for each in CONTRASTS)
        raise ValueError(f"The contrast must be one of {names}. Only the first has a base.")
    if base is not None:
        found = relevel(found, base, _state=_state.setdefault("base", {}))
    return dataclasses.replace(found, contrast=name)


def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    *,
    _state: dict[str, Any],
) -> Factor:
    """Values outside the breaks are missing."""
    x = as_numbers(x, "x")
    if not _state:
        if not np.ndim(breaks):
            low, high = np.nanmin(x), np.nanmax(x)
            breaks = np.linspace(low, high, int(breaks) + 1)
            breaks[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
        _state["breaks"] = np.sort(breaks)
    edges = _state["breaks"]
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError("breaks must be two or more different numbers.")
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    spellings = (
        [f"{edge:.{digits}g}".title().replace("E", "e") for edge in edges]
        for digits in range(3, 18)
    )
    shown = next(each for each in spellings if len(set(each)) == len(edges))
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in itertools.pairwise(shown)]
    if include_lowest:
        end = 0 if right else -1
        codes[x == edges[end]] = end % len(names)
        names[end] = f"[{names[end][1:-1]}]"
    found = Factor(np.where(codes < len(names), codes, -1), tuple(names))
    return found if labels is None else factor(found, names, labels, _state={})


def interaction(*parts: Any, sep: str = ".") -> Factor:
    """A level for each combination that occurs. The first factor varies fastest."""
    factors = [as_factor(part) for part in reversed(parts)]
    codes = np.column_stack([each.codes for each in factors])
    complete, joint = (codes >= 0).all(1), np.full(len(codes), -1)
    seen, joint[complete] = np.unique(codes[complete], axis=0, return_inverse=True)
    labels = [each.labels for each in factors]
    names = [sep.join([x[k] for x, k in zip(labels, row, strict=True)][::-1]) for row in seen]
    if len(set(names)) < len(names):
        raise ValueError(f"Joined by {sep!r}, different combinations of levels have one name.")
    return Factor(joint, tuple(names))


def as_character(x: Any) -> Factor:
    found = as_factor(x)
    return text_factor(found.codes, found.levels)


def respelt(x: Any, change: Callable[[str], str]) -> Factor:
    found = as_factor(x)
    return text_factor(found.codes, map(change, found.labels))


def _whole(name: str, value: Any, least: int) -> int:
    if np.ndim(value) or isinstance(value, bool) or value < least or value % 1:
        raise ValueError(f"{name} must be one whole number, at least {least}.")
    return int(value)


def poly(x: Any, degree: Any = 1, *, raw: bool = False, _state: dict[str, Any]) -> Matrix:
    x, degree = as_numbers(x, "x"), _whole("degree", degree, 1)
    if not raw and not _state and degree >= (count := len(np.unique(x[~np.isnan(x)]))):
        raise ValueError(f"degree must be less than the {count} distinct values of x.")
    return Matrix.numbered(transforms.poly(x, degree, bool(raw), _state=_state))


def scale(x: Any, center: Any = True, scale: Any = True, *, _state: dict[str, Any]) -> np.ndarray:
    x = as_numbers(x, "x")
    if not _state:
        _state["center"] = np.nanmean(x, 0) * center if isinstance(center, bool) else center
        spread = np.sqrt(np.nansum((x - _state["center"]) ** 2, 0) / (np.sum(x == x, 0) - 1))
        _state["scale"] = spread if scale is True else 1 if scale is False else scale
    return (x - _state["center"]) / _state["scale"]


def center(x: Any, *, _state: dict[str, Any]) -> np.ndarray:
    return scale(x, True, False, _state=_state)


def _knots(x: np.ndarray, df: Any, knots: Any, boundary: Any, fewest: int) -> dict[str, Any]:
    """`fewest` is the number of columns without an inner knot."""
    low, high = (np.nanmin(x), np.nanmax(x)) if boundary is None else np.sort(boundary)
    if knots is None:
        count = 0 if df is None else _whole("df", df, fewest) - fewest
        knots = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
    inner = np.sort(np.atleast_1d(knots))
    if not (low < high and (inner > low).all() and (inner < high).all()):
        raise ValueError(
            f"The knots {inner.tolist()} must lie strictly between {low:g} and {high:g}. With "
            "many ties in x, lower df or give the knots."
        )
    return {"inner": inner, "ends": (low, high)}


def bs(
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
    *,
    _state: dict[str, Any],
) -> Matrix:
    """B-splines. Beyond the boundary knots, the outer polynomials continue."""
    x, degree = as_numbers(x, "x"), _whole("degree", degree, 1)
    _state |= _state or _knots(x, df, knots, Boundary_knots, degree + bool(intercept))
    columns = transforms.basis_spline(
        x, None, _state["inner"], degree, bool(intercept), *_state["ends"], "extend", _state={}
    )
    return Matrix.numbered(np.column_stack(list(columns.values())) + 0 * x[:, None])


def ns(
    x: Any,
    df: Any = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = None,
    *,
    _state: dict[str, Any],
) -> Matrix:
    """Natural cubic splines: the B-splines that do not bend at the boundary, nor beyond it."""
    from scipy.interpolate import BSpline  # slow to import, and seldom needed

    x = as_numbers(x, "x")
    _state |= _state or _knots(x, df, knots, Boundary_knots, 1 + bool(intercept))
    low, high = ends = _state["ends"]
    every = np.concatenate([[low] * 4, _state["inner"], [high] * 4])
    splines = np.eye(len(every) - 4)[:, 0 if intercept else 1 :]
    bends = BSpline(every, splines, 3)(ends, nu=2)
    natural = BSpline(every, splines @ np.linalg.qr(bends.T, mode="complete").Q[:, 2:], 3)
    inside = np.clip(x, low, high)
    return Matrix.numbered(natural(inside) + (x - inside)[:, None] * natural(inside, nu=1))
