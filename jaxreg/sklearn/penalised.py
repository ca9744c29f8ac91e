"""Lasso, ridge and elastic net at one lambda, for scikit-learn."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxreg._adapter import fitting, padding
from jaxreg._adapter.fitting import RIDGE
from jaxreg._adapter.lazy import load
from jaxreg._core import inputs
from jaxreg._core.status import Status
from jaxreg.paths.result import Path
from jaxreg.penalties import L1
from jaxreg.sklearn.base import Classifier, LinearEstimator, Regressor, estimator

if TYPE_CHECKING:
    from jaxreg.summary.report import Summary

_SHARED = ("l1_ratio", "standardize", *fitting.PER_COLUMN, "glmnet_scaling", "solver", "tol")


@estimator
class Penalised(LinearEstimator):
    """The parameters are the options of `jaxreg.elastic_net`."""

    fit_intercept: bool = True
    standardize: bool = True
    penalty_factor: Any = None
    lower: Any = None
    upper: Any = None
    glmnet_scaling: bool = False
    solver: str = "auto"
    tol: float | None = None
    max_steps: int | None = None  # as `max_iter`, it would have to count the steps taken

    _takes_sparse = _takes_responses = True
    _is_ridge = False

    @property
    def _pads_columns(self) -> bool:  # type: ignore[override]
        return fitting.may_pad_columns(vars(self))

    def _options(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in _SHARED if hasattr(self, name)}
        options |= {"penalty": self.penalty or L1()} if hasattr(self, "penalty") else {}
        options |= {"intercept": self.fit_intercept, "max_iter": self.max_steps}
        return options | RIDGE if self._is_ridge else options

    def _adopt(self, fit: Path) -> tuple[Any, Any]:
        self.status_, self.kkt_ = Status(int(fit.status.max())), float(fit.kkt.max())
        self._per_response = fit.per_response
        return fit.coef, fit.intercept

    def _require_one_response(self) -> None:
        check_is_fitted(self)
        if self._per_response:
            raise ValueError("Summaries and plots are for one response at a time.")


@estimator
class _AtOneLambda(Penalised):
    lam: float = 0.01

    def _solve(self, sample: padding.Sample) -> tuple[np.ndarray, np.ndarray]:
        self._path = fitting.path(sample, inputs.scalar("lam", self.lam), self._options())
        return self._adopt(self._path)

    def summary(self) -> "Summary":
        """The deviance explained, and the coefficients by name."""
        self._require_one_response()
        naming = self._naming()
        return load("summary.penalised", "path_summary")(
            self._path, naming, self._options().get("penalty") or self.l1_ratio
        )


@estimator
class _Regressor(Regressor):
    family: Any = "gaussian"


@estimator
class _Classifier(Classifier):
    class_weight: Any = None
    grouped: bool = False


@estimator
class ElasticNetRegressor(_Regressor, _AtOneLambda):
    """`jaxreg.elastic_net` at the penalty `lam`, which unstandardised is scikit-learn's alpha."""

    l1_ratio: float = 0.5


@estimator
class LassoRegressor(_Regressor, _AtOneLambda):
    """`ElasticNetRegressor` with `l1_ratio=1`."""

    l1_ratio: ClassVar[float] = 1.0


@estimator
class RidgeRegressor(_Regressor, _AtOneLambda):
    """`jaxreg.ridge` at the penalty `lam`. scikit-learn's `Ridge` has alpha = n `lam`."""

    l1_ratio: ClassVar[float] = 0.0
    _is_ridge = True


@estimator
class ElasticNetClassifier(_Classifier, _AtOneLambda):
    """Logistic or multinomial elastic net at the penalty `lam`, which is 1 / (n C).

    With `grouped`, a column is in the model for all classes or for none.
    """

    l1_ratio: float = 0.5


@estimator
class LassoClassifier(_Classifier, _AtOneLambda):
    """`ElasticNetClassifier` with `l1_ratio=1`."""

    l1_ratio: ClassVar[float] = 1.0


@estimator
class RidgeClassifier(_Classifier, _AtOneLambda):
    """`ElasticNetClassifier` with `l1_ratio=0`. Unlike scikit-learn's, its loss is logistic."""

    l1_ratio: ClassVar[float] = 0.0


@estimator
class PenalisedRegressor(_Regressor, _AtOneLambda):
    """`jaxreg.fit_path` with any `penalty`; by default the lasso."""

    penalty: Any = None


@estimator
class PenalisedClassifier(_Classifier, _AtOneLambda):
    """`jaxreg.fit_path` with any `penalty`; by default the lasso."""

    penalty: Any = None
