"""Estimators that cross-validate, and scikit-learn's ways to split rows as schemes."""

import dataclasses
import numbers
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jax import Array
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from jaxreg._adapter.calling import Options
from jaxreg._adapter.lazy import load
from jaxreg._adapter.padding import Sample
from jaxreg._core import inputs
from jaxreg.cv.schemes import KFold, Labels, Scheme, splits_of
from jaxreg.cv.splits import Splits
from jaxreg.sklearn.base import Estimator, estimator

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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


def random_key(random_state: Any) -> Array | None:
    if random_state is None:
        return None
    return jax.random.key(check_random_state(random_state).randint(2**31))


@estimator
class Splitting(Estimator):
    """An estimator whose function takes `folds`.

    Args:
        cv: A number of shuffled folds, one of jaxreg's schemes, a splitter of scikit-learn's, or
            pairs of training and test rows. None is 5 folds in row order.
        rule: "min" predicts from the fit with the best held-out score, and "1se" from the simplest
            within one standard error of it.
        random_state: Seeds the shuffle. Without it, that is the same every time.
    """

    cv: Any = 10
    measure: Any = None
    rule: str = "min"
    random_state: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` is for a splitter of scikit-learn's that takes them."""
        return self._fit(X, y, sample_weight, groups)

    def _options(self, sample: Sample, groups: Any) -> Options:
        if sample.n == 1:
            raise ValueError("Choosing among fits needs more than 1 sample.")
        inputs.choice("rule", self.rule, ["min", "1se"])
        return super()._options(sample, groups) | self._splitting(sample, groups)

    def _splitting(self, sample: Sample, groups: Any) -> Options:
        return {"folds": as_scheme(self.cv, sample, groups), "key": random_key(self.random_state)}


@estimator
class AlongAPath(Splitting):
    lambdas: Any = None
    n_lambdas: int = 100

    def _options(self, sample: Sample, groups: Any) -> Options:
        lambdas = None if self.lambdas is None else np.atleast_1d(self.lambdas)
        return super()._options(sample, groups) | {"lambdas": lambdas}

    def _adopt(self, fit: Any, sample: Sample) -> None:
        result = self.result_
        self.lambdas_, self.cv_mean_, self.cv_se_ = result.lambdas, result.mean, result.se
        self.lam_ = np.array(fit.lambdas) if fit.per_response else float(fit.lambdas)
        super()._adopt(fit, sample)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The held-out score against log lambda, with its standard error and both choices."""
        self._naming()  # which refuses unless there is a fit, to one response
        return load("plot.paths", "held_out_scores")(self.result_, ax)
