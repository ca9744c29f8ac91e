"""Call a selection function on a padded `Sample`."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jaxreg._adapter.folds import Padded, can_be_padded
from jaxreg._adapter.padding import Sample, extended
from jaxreg._adapter.scope import compute, lent
from jaxreg.cv.schemes import as_scheme

R = TypeVar("R")

_COLUMN_AXES = {"coef": 1, "frequency": 1, "penalty_factor": 0, "probability": 0, "support": 0}


def call(
    function: Callable[..., R],
    sample: Sample,
    *args: Any,
    pad: bool | None = None,
    widen: bool = False,
    **options: Any,
) -> R:
    """The result is that for the sample without padding, in NumPy arrays of float64.

    Defaults go by the shape of X, so the padding stays only where rows far outnumber columns,
    unless `pad` says whether it may stay. With `widen`, a small sample
    that keeps its padding gets columns of 0 too, and shares a program with other narrow ones.
    """
    scheme = None if options.get("folds") is None else as_scheme(options["folds"])
    pad = sample.n > 2 * sample.p + 22 if pad is None else pad
    pad &= scheme is None or can_be_padded(scheme)
    if not pad:
        sample = sample.trimmed()
    elif scheme is not None:
        options["folds"] = Padded(scheme, sample.n)
    # Other families refit by Newton's method, which such columns make many times slower.
    widen &= sample.family.is_gaussian
    if widen := widen and pad and options.get("penalty_factor") is None:
        sample = sample.widened()
    for name in ("groups", "strata"):
        if options.get(name) is not None:
            options[name] = extended(np.asarray(options[name]), len(sample.y))
    by_row = {"family": sample.family, "weights": sample.weights, "offset": sample.offset}
    result = compute(function, lent(sample.X), sample.y, *args, **by_row, **options)
    return _first_columns(result, sample.p) if widen else result


def _first_columns(result: Any, p: int) -> Any:
    """For a path, its cross-validation, or selection frequencies."""
    fields = vars(result)
    changes = {name: _first_columns(fields[name], p) for name in fields.keys() & {"path", "fits"}}
    for name in fields.keys() & _COLUMN_AXES.keys():
        changes[name] = fields[name].take(np.arange(p), _COLUMN_AXES[name])
    return dataclasses.replace(result, **changes)


def pilot_may_be_padded(pilot: Any, family: Any, n: int, p: int) -> bool:
    """Whether it is sure to be the same for a padded sample: it makes no splits of its own."""
    if not isinstance(pilot, str):
        return not callable(pilot) and n >= p
    return family.is_gaussian and pilot in ("auto", "ols") and n > 2 * (p + 1)
