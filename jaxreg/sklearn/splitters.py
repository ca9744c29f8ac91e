"""scikit-learn's ways to split rows, as schemes."""

import dataclasses
import numbers
from typing import Any

import numpy as np
from jax import Array
from sklearn.model_selection import check_cv

from jaxreg._adapter.padding import Sample
from jaxreg.cv.schemes import KFold, Labels, Scheme, splits_of
from jaxreg.cv.splits import Splits


@dataclasses.dataclass(frozen=True, eq=False)
class _Given(Scheme):
    splits: Splits

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        return self.splits


def _run(rows: np.ndarray) -> tuple[int, int] | None:
    """The start and stop of rows that follow one another."""
    return (rows[0], rows[-1] + 1) if len(rows) and (np.diff(rows) == 1).all() else None


def as_scheme(cv: Any, sample: Sample, groups: Any) -> Scheme:
    """From a count, a scheme, a splitter, pairs of training and test rows, or None for 5 folds."""
    if groups is not None and isinstance(cv, Scheme | numbers.Integral | None):
        raise ValueError("groups needs a splitter that uses them as cv, such as GroupKFold().")
    if isinstance(cv, Scheme | numbers.Integral):
        return cv if isinstance(cv, Scheme) else KFold(int(cv))
    n, every = sample.n, np.arange(sample.n)
    classes = sample.family.strata_for_folds(sample.y[:n])
    y = sample.y[:n] if classes is None else np.asarray(classes)
    splits = check_cv(cv, y, classifier=classes is not None).split(sample.X[:n], y, groups)
    pairs = [[np.sort(every[rows]) for rows in pair] for pair in splits]
    if not pairs:
        raise ValueError("cv gives no splits. A generator is spent after one fit: make it a list.")
    tests = [test for _, test in pairs]
    order, sizes = np.concatenate(tests), list(map(len, tests))
    if all(np.array_equal(np.sort(np.concatenate(pair)), every) for pair in pairs):
        if np.array_equal(np.sort(order), every):
            return Labels(np.repeat(np.arange(len(tests)), sizes)[np.argsort(order)])
        stops = np.cumsum(sizes)
        return _Given(splits_of(order, np.column_stack([stops - sizes, stops]), typical=max(sizes)))
    runs = [(_run(train), _run(test)) for train, test in pairs]
    if not all(train and test and train[1] <= test[0] for train, test in runs):
        raise ValueError(
            "Each split of cv must train on all the rows that it does not hold out, or on a run "
            "of rows before them."
        )
    train, test = np.array(runs).transpose(1, 0, 2)
    held_out = (int(test.min()), int(test.max()))
    return _Given(splits_of(np.arange(n), test, train=train, typical=max(sizes), held_out=held_out))
