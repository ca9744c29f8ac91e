"""Call a selection function on a padded `Sample`."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jaxreg._cv.schemes import as_scheme
from jaxreg._estimators.folds import Padded, can_be_padded
from jaxreg._estimators.padding import Sample, extended
from jaxreg._estimators.scope import compute, lent
from jaxreg._families import Gaussian

R = TypeVar("R")


def call(
    function: Callable[..., R], sample: Sample, *args: Any, pad: bool = True, **options: Any
) -> R:
    """The result is that for the rows without padding, in NumPy arrays of float64.

    Defaults go by the shape of X, so the padding stays only where rows far outnumber columns. Pass
    `pad=False` if `function` makes splits of its own.
    """
    scheme = None if options.get("folds") is None else as_scheme(options["folds"])
    pad &= sample.n > 2 * sample.p + 22 and (scheme is None or can_be_padded(scheme))
    if not pad:
        sample = sample.trimmed()
    elif scheme is not None:
        options["folds"] = Padded(scheme, sample.n)
    for name in ("groups", "strata"):
        if options.get(name) is not None:
            options[name] = extended(np.asarray(options[name]), len(sample.y))
    by_row = {"family": sample.family, "weights": sample.weights, "offset": sample.offset}
    return compute(function, lent(sample.X), sample.y, *args, **by_row, **options)


def makes_no_splits(pilot: Any, family: Any) -> bool:
    """Whether the pilot of a padded sample is sure to be least squares."""
    return isinstance(family, Gaussian) and isinstance(pilot, str) and pilot in ("auto", "ols")
