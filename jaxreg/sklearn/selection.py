"""Subsets, the adaptive and the relaxed lasso, and stability selection, for scikit-learn."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxreg import selection
from jaxreg._adapter import padding
from jaxreg._adapter.calling import call, pilot_may_be_padded
from jaxreg._adapter.lazy import load
from jaxreg._core import inputs
from jaxreg._core.status import Status
from jaxreg.families import as_family
from jaxreg.sklearn.base import Classifier, LinearEstimator, Regressor, estimator
from jaxreg.sklearn.splitters import as_scheme

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxreg.summary.report import Summary


def _key(random_state: Any) -> Any:
    if random_state is None:
        return None
    return jax.random.key(check_random_state(random_state).randint(2**31))


def _summaries(name: str) -> Any:
    return load("summary.selection", name)


@estimator
class _Regressor(Regressor):
    family: Any = "gaussian"


@estimator
class _Classifier(Classifier):
    class_weight: Any = None


@estimator
class _Selecting(LinearEstimator):
    fit_intercept: bool = True
    cv: Any = 10
    measure: Any = None
    rule: str = "min"
    random_state: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` is for a splitter of scikit-learn's that takes them."""
        return self._fit(X, y, sample_weight, groups=groups)

    def _call(self, function: Any, sample: padding.Sample, *names: str, **options: Any) -> Any:
        if sample.n == 1:
            raise ValueError("Selection needs more than 1 sample.")
        options |= {name: getattr(self, name) for name in names}
        return call(function, sample, intercept=self.fit_intercept, **options)

    def _splitting(self, sample: padding.Sample, groups: Any) -> dict[str, Any]:
        folds = as_scheme(self.cv, sample, groups)
        return {"folds": folds, "measure": self.measure, "key": _key(self.random_state)}

    def _index(self, name: str) -> int:
        """The field `name`_min or `name`_1se of the result."""
        return getattr(self._result, f"{name}_{inputs.choice('rule', self.rule, ['min', '1se'])}")

    def _adopt(self, fits: Any, index: Any, status: Any) -> tuple[np.ndarray, np.ndarray]:
        if index >= len(fits.coef):
            raise ValueError("No model has a held-out score, so none can be chosen.")
        coef = fits.coef[index]
        self.support_ = (coef != 0).reshape(len(coef), -1).any(1)
        self.status_ = Status(int(status[index % len(status)]))
        return coef, fits.intercept[index]


@estimator
class _Subsets(_Selecting):
    """`cv`, `measure`, `rule` and `random_state` are for `criterion="cv"`."""

    criterion: str | None = None
    max_size: int | None = None
    terms: Any = None
    force: Any = None
    requires: Any = None

    _method: ClassVar[str] = "Best subsets"

    def _search(self) -> Any:
        return selection.best_subsets

    def _solve(self, sample: padding.Sample, groups: Any = None) -> tuple[np.ndarray, np.ndarray]:
        by_cv = self.criterion == "cv"
        options = self._splitting(sample, groups) if by_cv else {}
        options["pad"] = sample.n > sample.p + 1  # with fewer rows, the defaults are others
        names = "criterion", "max_size", "terms", "force", "requires"
        self._result = result = self._call(self._search(), sample, *names, **options)
        simplest = inputs.choice("rule", self.rule, ["min", "1se"][: 1 + by_cv]) == "1se"
        self.size_ = int(result.size_1se if simplest else result.size)
        self.supports_, self.deviances_ = result.support, result.rss
        return self._adopt(result.models, self.size_, result.models.status)

    def _labels(self) -> list[str]:
        return list(self._naming().columns if self.terms is None else map(str, self.terms))

    def summary(self) -> "Summary":
        arguments = self._naming(), self._labels(), self._method, self.measure
        return _summaries("subsets_summary")(self._result, *arguments)

    def plot(self, criterion: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """A criterion against the number of terms."""
        check_is_fitted(self)
        return load("plot.selection", "by_size")(self._result, criterion, self.measure, ax)


@estimator
class _Stepwise(_Subsets):
    direction: str = "forward"
    start: str | None = None

    _method: ClassVar[str] = "Stepwise selection"

    def _search(self) -> Any:
        return functools.partial(selection.stepwise, direction=self.direction, start=self.start)


@estimator
class _AlongAPath(_Selecting):
    lambdas: Any = None
    n_lambdas: int = 100
    penalty_factor: Any = None

    def _along(
        self, function: Any, sample: padding.Sample, groups: Any, *names: str, **own: Any
    ) -> Any:
        own["lambdas"] = None if self.lambdas is None else np.atleast_1d(self.lambdas)
        own |= self._splitting(sample, groups)
        self._result = result = self._call(
            function, sample, "n_lambdas", "penalty_factor", *names, **own
        )
        self.lambdas_, self.cv_mean_, self.cv_se_ = result.lambdas, result.mean, result.se
        self.lam_ = float(self._index("lambda"))
        return result


@estimator
class _Adaptive(_AlongAPath):
    pilot: Any = "auto"
    exponent: float = 1.0

    def _solve(self, sample: padding.Sample, groups: Any = None) -> tuple[np.ndarray, np.ndarray]:
        pad = pilot_may_be_padded(self.pilot, sample.family, sample.n, sample.p)
        fit, widen = selection.adaptive_lasso_cv, isinstance(self.pilot, str | None)
        result = self._along(fit, sample, groups, "pilot", "exponent", pad=pad, widen=widen)
        self.penalty_factor_ = result.path.penalty_factor
        return self._adopt(result.path, self._index("index"), result.status)

    def summary(self) -> "Summary":
        naming, path = self._naming(), _summaries("plain_path")(self._result.path)
        result = dataclasses.replace(self._result, path=path)
        summary = load("summary.penalised", "cv_summary")(result, naming)
        return _summaries("adaptive")(summary, self.pilot, self.exponent, self.penalty_factor_)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The held-out score against log lambda."""
        check_is_fitted(self)
        return load("plot.paths", "held_out_scores")(self._result, ax)


@estimator
class _Relaxed(_AlongAPath):
    gammas: Any = (0.0, 0.25, 0.5, 0.75, 1.0)

    def _solve(self, sample: padding.Sample, groups: Any = None) -> tuple[np.ndarray, np.ndarray]:
        fit = selection.relaxed_lasso_cv
        result = self._along(fit, sample, groups, "gammas", pad=True, widen=True)
        self.gamma_ = float(self._index("gamma"))
        return self._adopt(result.fits, self._index("index"), result.status)

    def summary(self) -> "Summary":
        naming = self._naming()
        return _summaries("relaxed_summary")(self._result, naming)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The held-out score against log lambda, for each gamma."""
        check_is_fitted(self)
        return load("plot.selection", "by_gamma")(self._result, ax)


@estimator
class BestSubsetsRegressor(_Regressor, _Subsets):
    """`jaxreg.best_subsets`, which predicts from the selected model of `size_` terms."""


@estimator
class BestSubsetsClassifier(_Classifier, _Subsets):
    """`BestSubsetsRegressor` for logistic and multinomial models."""


@estimator
class StepwiseRegressor(_Regressor, _Stepwise):
    """`jaxreg.stepwise`, which predicts from the selected model of `size_` terms."""


@estimator
class StepwiseClassifier(_Classifier, _Stepwise):
    """`StepwiseRegressor` for logistic and multinomial models."""


@estimator
class AdaptiveLassoRegressorCV(_Regressor, _Adaptive):
    """`jaxreg.adaptive_lasso_cv`, which predicts at the lambda that `rule` chooses: `lam_`."""


@estimator
class AdaptiveLassoClassifierCV(_Classifier, _Adaptive):
    """`AdaptiveLassoRegressorCV` for logistic and multinomial models."""


@estimator
class RelaxedLassoRegressorCV(_Regressor, _Relaxed):
    """`jaxreg.relaxed_lasso_cv`, which predicts at `lam_` and `gamma_`."""


@estimator
class RelaxedLassoClassifierCV(_Classifier, _Relaxed):
    """`RelaxedLassoRegressorCV` for logistic and multinomial models."""


@estimator
class StabilitySelector(SelectorMixin, BaseEstimator):
    """`jaxreg.stability_selection` as a transformer that keeps the selected columns.

    With `family="binomial"` or "multinomial", y may hold any class labels.
    """

    family: Any = "gaussian"
    threshold: float = 0.75
    expected_false: float | None = None
    q: int | None = None
    assumption: str = "none"
    pairs: int = 50
    random_state: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, multi_output=True, dtype=np.float64, ensure_min_samples=4)
        family = as_family(self.family)
        if family.classifies:
            check_classification_targets(y)
            y = np.unique(y, return_inverse=True)[1]
        family, y = family.check(y.astype(float), len(X))
        names = "threshold", "expected_false", "q", "assumption", "pairs"
        options = {name: getattr(self, name) for name in names} | {"key": _key(self.random_state)}
        sample = padding.Sample.of(X, y, None, None, family)
        result = call(selection.stability_selection, sample, pad=True, widen=True, **options)
        self.probability_, self.support_ = result.probability, result.support
        self.expected_false_, self.q_ = float(result.expected_false), int(result.q)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(self.support_)
