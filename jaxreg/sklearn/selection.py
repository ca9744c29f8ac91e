"""Subsets, the adaptive and the relaxed lasso, and stability selection, for scikit-learn."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxreg._adapter.calling import ADAPTERS, Options
from jaxreg._adapter.lazy import load
from jaxreg._adapter.padding import Sample
from jaxreg._core import inputs
from jaxreg.families import as_family
from jaxreg.sklearn.base import Classifier, Estimator, FamilyRegressor, estimator
from jaxreg.sklearn.splitters import AlongAPath, Splitting, random_key

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@estimator
class _Selecting(Estimator):
    fit_intercept: bool = True

    def _adopt(self, fit: Any, sample: Sample) -> None:
        self.support_ = (fit.coef != 0).reshape(len(fit.coef), -1).any(1)
        super()._adopt(fit, sample)


@estimator
class _Subsets(Splitting, _Selecting):
    criterion: str | None = None
    max_size: int | None = None
    terms: Any = None
    force: Any = None
    requires: Any = None

    _adapter = ADAPTERS["best_subsets"]

    def _splitting(self, sample: Sample, groups: Any) -> Options:
        if self.criterion == "cv":
            return super()._splitting(sample, groups)
        inputs.choice("rule", self.rule, ["min"])
        return {"measure": None}

    def _adopt(self, fit: Any, sample: Sample) -> None:
        self.size_ = int(self.result_.size_at(self.rule))
        self.supports_, self.deviances_ = self.result_.support, self.result_.rss
        if hasattr(self, "direction"):
            self._details["method"] = "Stepwise selection"
        super()._adopt(fit, sample)

    def plot(self, criterion: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """A criterion against the number of terms."""
        naming = self._naming()
        return load("plot.paths", "by_size")(self.result_, naming, criterion, ax)


@estimator
class _Stepwise(_Subsets):
    direction: str = "forward"
    start: str | None = None

    _adapter = ADAPTERS["stepwise"]


@estimator
class _Adaptive(AlongAPath, _Selecting):
    penalty_factor: Any = None
    pilot: Any = "auto"
    exponent: float = 1.0

    _adapter = ADAPTERS["adaptive_lasso_cv"]

    def _adopt(self, fit: Any, sample: Sample) -> None:
        self.penalty_factor_ = fit.penalty_factor
        super()._adopt(fit, sample)


@estimator
class _Relaxed(AlongAPath, _Selecting):
    penalty_factor: Any = None
    gammas: Any = (0.0, 0.25, 0.5, 0.75, 1.0)

    _adapter = ADAPTERS["relaxed_lasso_cv"]

    def _adopt(self, fit: Any, sample: Sample) -> None:
        self.gamma_ = float(fit.gamma)
        super()._adopt(fit, sample)


@estimator
class BestSubsetsRegressor(FamilyRegressor, _Subsets):
    """`jaxreg.best_subsets`, which predicts from the selected model of `size_` terms.

    `cv`, `measure`, `rule` and `random_state` are for `criterion="cv"`.
    """


@estimator
class BestSubsetsClassifier(Classifier, _Subsets):
    """`BestSubsetsRegressor` for logistic and multinomial models."""


@estimator
class StepwiseRegressor(FamilyRegressor, _Stepwise):
    """`BestSubsetsRegressor` for `jaxreg.stepwise`."""


@estimator
class StepwiseClassifier(Classifier, _Stepwise):
    """`StepwiseRegressor` for logistic and multinomial models."""


@estimator
class AdaptiveLassoRegressorCV(FamilyRegressor, _Adaptive):
    """`jaxreg.adaptive_lasso_cv`, which predicts at the lambda that `rule` chooses: `lam_`."""


@estimator
class AdaptiveLassoClassifierCV(Classifier, _Adaptive):
    """`AdaptiveLassoRegressorCV` for logistic and multinomial models."""


@estimator
class RelaxedLassoRegressorCV(FamilyRegressor, _Relaxed):
    """`jaxreg.relaxed_lasso_cv`, which predicts at `lam_` and `gamma_`."""


@estimator
class RelaxedLassoClassifierCV(Classifier, _Relaxed):
    """`RelaxedLassoRegressorCV` for logistic and multinomial models."""


@estimator
class StabilitySelector(SelectorMixin, BaseEstimator):
    """`jaxreg.stability_selection` as a transformer that keeps the selected columns.

    Args:
        family: A name or a `Family`. With "binomial" or "multinomial", y may hold any labels.
        random_state: Seeds the half-samples. Without it, they are the same every time.
    """

    family: Any = "gaussian"
    threshold: float = 0.75
    expected_false: float | None = None
    q: int | None = None
    assumption: str = "none"
    pairs: int = 50
    random_state: Any = None

    _adapter = ADAPTERS["stability_selection"]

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
        options = {x: getattr(self, x) for x in names} | {"key": random_key(self.random_state)}
        result = self._adapter(Sample.of(X, y, None, None, family), options, many_widths=True)
        self.probability_, self.support_ = result.probability, result.support
        self.expected_false_, self.q_ = float(result.expected_false), int(result.q)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(self.support_)
