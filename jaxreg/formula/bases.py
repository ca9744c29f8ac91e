"""Transforms that learn from the training rows: polynomials, splines and scaling.

Each keeps what it learnt in `_state`, as formulaic's do, and has R's arguments and columns.
"""

from typing import Any

import numpy as np
from formulaic import transforms

from jaxreg.formula.values import Matrix, as_numbers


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
