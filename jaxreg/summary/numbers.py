"""Columns of numbers as R prints them."""

import math
from typing import Any

import numpy as np

LEAST_P = float(np.finfo(float).eps)
STARS_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def _special(value: float, missing: str) -> str:
    return missing if math.isnan(value) else "Inf" if value > 0 else "-Inf"


def aligned(values: Any, digits: int = 4, missing: str = "NA") -> list[str]:
    """One format that shows every value to `digits` digits: fixed, unless that is the wider."""
    numbers = [float(x) + 0.0 for x in np.ravel(values)]
    finite, decimals, needed = [x for x in numbers if math.isfinite(x)], 0, 1
    for x in finite:
        mantissa, exponent = f"{abs(x):.{digits - 1}e}".split("e")
        significant = max(len(mantissa.replace(".", "").rstrip("0")), 1)
        needed, decimals = max(needed, significant), max(decimals, significant - 1 - int(exponent))
    formats = [f".{decimals}f", f".{needed - 1}e"]
    best = min(formats, key=lambda each: max((len(format(x, each)) for x in finite), default=0))
    return [format(x, best) if math.isfinite(x) else _special(x, missing) for x in numbers]


def number(value: Any, digits: int = 4) -> str:
    return aligned([value], digits)[0]


def rounded(values: Any, digits: int, reference: Any = np.min) -> np.ndarray:
    """To the decimal place at which the least value, or another `reference`, has `digits`."""
    values = np.asarray(values, float)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not sizes.size:
        return values
    places = digits - 1 - math.floor(math.log10(reference(sizes)))
    return np.reshape([round(x, max(places, 1)) for x in values.ravel().tolist()], values.shape)


def p_values(values: Any, digits: int = 3, missing: str = "NA") -> list[str]:
    """Those below the rounding error of a probability are shown as a bound."""
    p = np.ravel(values).astype(float)
    shown = np.full(len(p), missing, object)
    for group in (p >= 1e-4, (p < 1e-4) & (p >= LEAST_P)):
        shown[group] = aligned(p[group], digits)
    width = max(map(len, shown[p >= LEAST_P]), default=0)
    bound_digits = max(digits - 2, 1) if not width or width >= digits + 4 else max(width - 7, 1)
    space = "" if bound_digits == 1 and width <= 6 else " "
    shown[p < LEAST_P] = f"<{space}{LEAST_P:.{bound_digits - 1}e}"
    return shown.tolist()


def stars(values: Any) -> list[str]:
    marks = [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")]
    return [next((mark for limit, mark in marks if p <= limit), "") for p in np.ravel(values)]
