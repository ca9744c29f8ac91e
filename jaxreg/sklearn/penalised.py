"""Estimators for `fit_path` at one lambda and for `fit_path_cv`, and for their shorthands."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from jaxreg._adapter.calling import ADAPTERS, Options
from jaxreg._adapter.lazy import load
from jaxreg._adapter.padding import Sample
from jaxreg._core import inputs
from jaxreg.cv.api import elastic_nets
from jaxreg.penalties import L1, L2
from jaxreg.sklearn.base import Classifier, Estimator, FamilyRegressor, estimator
from jaxreg.sklearn.splitters import AlongAPath

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ENTRIES_FOR_SPREADS = 2**18


@estimator
class _Penalised(Estimator):
    """The options of a path.

    Args:
        penalty: `L1()`, `L2()` or `ElasticNet(l1_ratio)` of `jaxreg.penalties`, or a `BasePenalty`
            of your own. None is the lasso. With cross-validation, a list tries each.
        max_steps: The most steps that the solver may take at one lambda.
        lam: The strength of the penalty, lambda.
        grouped: With more than two classes, whether a column is in for all of them or for none.
    """

    penalty: Any = None
    fit_intercept: bool = True
    standardize: bool = True
    penalty_factor: Any = None
    lower: Any = None
    upper: Any = None
    glmnet_scaling: bool = False
    solver: Any = "auto"
    tol: float | None = None
    max_steps: int | None = None  # as `max_iter`, it would have to count the steps taken

    _takes_sparse = _takes_responses = True

    def _options(self, sample: Sample, groups: Any) -> Options:
        penalty = L1() if self.penalty is None else self.penalty
        return super()._options(sample, groups) | {"penalty": penalty, "max_iter": self.max_steps}

    def _adopt(self, fit: Any, sample: Sample) -> None:
        self.kkt_ = float(fit.kkt.max())
        super()._adopt(fit, sample)


@estimator
class _AtOneLambda(_Penalised):
    lam: float = 0.01

    _adapter = ADAPTERS["fit_path"]

    def _options(self, sample: Sample, groups: Any) -> Options:
        return super()._options(sample, groups) | {"lambdas": inputs.scalar("lam", self.lam)}


@estimator
class _CrossValidated(AlongAPath, _Penalised):
    lambda_min_ratio: float | None = None

    _adapter = ADAPTERS["fit_path_cv"]

    def _adopt(self, fit: Any, sample: Sample) -> None:
        result, penalty = self.result_, self._details["options"]["penalty"]
        self.lambda_min_, self.lambda_1se_, self.l1_ratio_ = map(
            np.array if fit.per_response else float,
            (result.lambda_min, result.lambda_1se, result.l1_ratio),
        )
        if fit.per_response and isinstance(self.penalty, list | tuple):
            penalty = [self.penalty[k] for k in result.index_penalty]
        self.penalty_ = penalty
        self.coef_path_, self.intercept_path_ = result.path.coef, result.path.intercept
        # Only `plot_path` needs these, to rank its labels, so a pass over all of X is too dear.
        self._spreads = sample.spreads(max(_ENTRIES_FOR_SPREADS // sample.p, 100))
        super()._adopt(fit, sample)

    def plot_path(
        self,
        against: str = "lambda",
        *,
        labels: bool | int = True,
        output: Any = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """As `PathModel.plot_path`."""
        naming, draw = self._naming(), load("plot.paths", "coefficient_paths")
        return draw(self.result_, naming, self._spreads, against, labels, output, ax)


@estimator
class PenalisedRegressor(FamilyRegressor, _AtOneLambda):
    """`jaxreg.fit_path` at one lambda, with any penalty and any family but the multinomial."""


@estimator
class PenalisedClassifier(Classifier, _AtOneLambda):
    """Logistic or multinomial regression with any penalty. `lam` is scikit-learn's 1 / (n C)."""

    grouped: bool = False


@estimator
class PenalisedRegressorCV(FamilyRegressor, _CrossValidated):
    """`jaxreg.fit_path_cv`, which predicts at the lambda that `rule` chooses: `lam_`."""


@estimator
class PenalisedClassifierCV(Classifier, _CrossValidated):
    """`PenalisedClassifier` at the lambda that `rule` chooses: `lam_`."""

    grouped: bool = False


# A class variable takes a parameter of that name out of the constructor.


@estimator
class _Lasso:
    penalty: ClassVar[Any] = L1()
    l1_ratio = 1.0


@estimator
class _Ridge:
    penalty: ClassVar[Any] = L2()
    l1_ratio = 0.0


@estimator
class _ElasticNet:
    """The penalty by its one number.

    Args:
        l1_ratio: 1 is the lasso, and 0 ridge. With cross-validation, a list tries each.
    """

    penalty: ClassVar[Any] = property(lambda self: elastic_nets(self.l1_ratio))
    l1_ratio: Any = 0.5


@estimator
class LassoRegressor(_Lasso, PenalisedRegressor):
    """`PenalisedRegressor` for the lasso. Unstandardised, `lam` is scikit-learn's alpha."""


@estimator
class RidgeRegressor(_Ridge, PenalisedRegressor):
    """`PenalisedRegressor` for ridge. scikit-learn's `Ridge` has alpha = n `lam`."""


@estimator
class ElasticNetRegressor(_ElasticNet, PenalisedRegressor):
    """`PenalisedRegressor` for the elastic net. Unstandardised, `lam` is scikit-learn's alpha."""


@estimator
class LassoClassifier(_Lasso, PenalisedClassifier):
    """`PenalisedClassifier` for the lasso."""


@estimator
class RidgeClassifier(_Ridge, PenalisedClassifier):
    """`PenalisedClassifier` for ridge. Unlike scikit-learn's, its loss is logistic."""


@estimator
class ElasticNetClassifier(_ElasticNet, PenalisedClassifier):
    """`PenalisedClassifier` for the elastic net."""


@estimator
class LassoRegressorCV(_Lasso, PenalisedRegressorCV):
    """`PenalisedRegressorCV` for the lasso."""


@estimator
class RidgeRegressorCV(_Ridge, PenalisedRegressorCV):
    """`PenalisedRegressorCV` for ridge. `cv=jaxreg.LeaveOneOut()` takes one fit."""


@estimator
class ElasticNetRegressorCV(_ElasticNet, PenalisedRegressorCV):
    """`PenalisedRegressorCV` for the elastic net."""


@estimator
class LassoClassifierCV(_Lasso, PenalisedClassifierCV):
    """`PenalisedClassifierCV` for the lasso."""


@estimator
class RidgeClassifierCV(_Ridge, PenalisedClassifierCV):
    """`PenalisedClassifierCV` for ridge."""


@estimator
class ElasticNetClassifierCV(_ElasticNet, PenalisedClassifierCV):
    """`PenalisedClassifierCV` for the elastic net."""
