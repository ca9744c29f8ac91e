"""Lasso, ridge and elastic net that choose their own lambda, for scikit-learn."""

from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np
from sklearn.utils import check_random_state

from jaxreg._adapter import fitting, padding
from jaxreg._adapter.lazy import load
from jaxreg._core import inputs
from jaxreg.sklearn.base import estimator
from jaxreg.sklearn.penalised import Penalised, _Classifier, _Regressor
from jaxreg.sklearn.splitters import as_scheme

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxreg.summary.report import Summary

_ENTRIES_FOR_SPREADS = 2**18


@estimator
class _CrossValidated(Penalised):
    lambdas: Any = None
    n_lambdas: int = 100
    lambda_min_ratio: float | None = None
    cv: Any = 10
    measure: Any = None
    rule: str = "min"
    random_state: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` is for a splitter of scikit-learn's that takes them."""
        return self._fit(X, y, sample_weight, groups=groups)

    def _solve(self, sample: padding.Sample, groups: Any = None) -> tuple[np.ndarray, np.ndarray]:
        rule = inputs.choice("rule", self.rule, ["min", "1se"])
        if sample.n == 1:
            raise ValueError("Cross-validation needs more than 1 sample.")
        options = self._options() | {"n_lambdas": self.n_lambdas, "measure": self.measure}
        options["lambda_min_ratio"] = self.lambda_min_ratio
        if self.random_state is not None:
            options["key"] = jax.random.key(check_random_state(self.random_state).randint(2**31))
        lambdas = None if self.lambdas is None else np.atleast_1d(self.lambdas)
        scheme = as_scheme(self.cv, sample, groups)
        self._result = result = fitting.cross_validation(sample, lambdas, scheme, options)
        chosen = fitting.best(result, rule)
        self.lambdas_, self.cv_mean_, self.cv_se_ = result.lambdas, result.mean, result.se
        choices = result.lambda_min, result.lambda_1se, chosen.lambdas, result.l1_ratio
        self.lambda_min_, self.lambda_1se_, self.lam_, self.l1_ratio_ = map(
            np.array if chosen.per_response else float, choices
        )
        self.coef_path_, self.intercept_path_ = result.path.coef, result.path.intercept
        # Only `plot_path` needs these, to rank its labels, so a pass over all of X is too dear.
        self._spreads = sample.spreads(max(_ENTRIES_FOR_SPREADS // sample.p, 100))
        return self._adopt(chosen)

    def summary(self) -> "Summary":
        """Both chosen lambdas, with their scores and coefficients."""
        self._require_one_response()
        naming = self._naming()
        if isinstance(penalty := self._options().get("penalty"), list | tuple):
            penalty = penalty[int(self._result.index_penalty or 0)]
        return load("summary.penalised", "cv_summary")(self._result, naming, penalty)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The held-out score against log lambda, with error bars and both chosen lambdas."""
        self._require_one_response()
        return load("plot.paths", "held_out_scores")(self._result, ax)

    def plot_path(
        self,
        against: str = "lambda",
        *,
        labels: bool | int = True,
        output: Any = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """As `PathModel.plot_path`."""
        self._require_one_response()
        naming, result = self._naming(), self._result
        marks = {"min": int(result.index_min), "1se": int(result.index_1se)}
        draw = load("plot.paths", "coefficient_paths")
        return draw(result.path, naming, self._spreads, against, labels, output, marks, ax)


@estimator
class ElasticNetRegressorCV(_Regressor, _CrossValidated):
    """`jaxreg.elastic_net_cv`, which predicts at the lambda that `rule` chooses: `lam_`.

    `cv` is a number of shuffled folds, one of jaxreg's schemes, or one of scikit-learn's splitters.
    Without `random_state`, the shuffle is the same every time. `l1_ratio` may be several to try.
    """

    l1_ratio: Any = 0.5


@estimator
class LassoRegressorCV(_Regressor, _CrossValidated):
    """`ElasticNetRegressorCV` with `l1_ratio=1`."""

    l1_ratio: ClassVar[float] = 1.0


@estimator
class RidgeRegressorCV(_Regressor, _CrossValidated):
    """`ElasticNetRegressorCV` for `jaxreg.ridge_cv`. `cv=jaxreg.LeaveOneOut()` takes one fit."""

    l1_ratio: ClassVar[float] = 0.0
    _is_ridge = True


@estimator
class ElasticNetClassifierCV(_Classifier, _CrossValidated):
    """`ElasticNetClassifier` with the parameters of `ElasticNetRegressorCV`."""

    l1_ratio: Any = 0.5


@estimator
class LassoClassifierCV(_Classifier, _CrossValidated):
    """`ElasticNetClassifierCV` with `l1_ratio=1`."""

    l1_ratio: ClassVar[float] = 1.0


@estimator
class RidgeClassifierCV(_Classifier, _CrossValidated):
    """`ElasticNetClassifierCV` with `l1_ratio=0`."""

    l1_ratio: ClassVar[float] = 0.0


@estimator
class PenalisedRegressorCV(_Regressor, _CrossValidated):
    """`jaxreg.fit_path_cv` with any `penalty`; by default the lasso."""

    penalty: Any = None


@estimator
class PenalisedClassifierCV(_Classifier, _CrossValidated):
    """`jaxreg.fit_path_cv` with any `penalty`; by default the lasso."""

    penalty: Any = None
