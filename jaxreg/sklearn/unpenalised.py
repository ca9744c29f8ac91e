"""Least squares and GLMs for scikit-learn."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxreg._adapter import fitting, padding
from jaxreg._adapter.lazy import load
from jaxreg._core.status import Status
from jaxreg.families import Gaussian
from jaxreg.sklearn.base import Classifier, LinearEstimator, Regressor, estimator

if TYPE_CHECKING:
    import pandas as pd

    from jaxreg.summary.report import Summary


@estimator
class _Unpenalised(LinearEstimator):
    fit_intercept: bool = True

    def _solve(self, sample: padding.Sample) -> tuple[np.ndarray, np.ndarray]:
        return self._adopt(fitting.maximum_likelihood(sample, self.fit_intercept))

    def _adopt(self, fit: Any) -> tuple[np.ndarray, np.ndarray]:
        self._result, self.status_, self.rank_ = fit, Status(int(fit.status)), int(fit.rank)
        params = np.where(
            fit.basis.aliased.reshape(len(fit.params), *[-1] * (fit.params.ndim - 1)), 0, fit.params
        )
        if len(getattr(self, "classes_", ())) > 2:
            params = np.pad(params, [(0, 0), (1, 0)])  # the reference class
        return (params[1:], params[0]) if fit.has_intercept else (params, np.zeros_like(params[0]))

    def _describe(self, name: str) -> Any:
        naming = self._naming()
        if naming.outputs and naming.classes is None:
            raise ValueError("Summaries and tables are for one response at a time.")
        return load("summary.unpenalised", name)(self._result, naming)

    def table(self) -> "pd.DataFrame":
        """Each parameter's `estimate`, `se`, `statistic` and `p_value`."""
        return self._describe("coefficient_table")

    def summary(self) -> "Summary":
        """As R prints it."""
        return self._describe("generalized_summary")


@estimator
class OLSRegressor(Regressor, _Unpenalised):
    """Least squares on one response or several. An aliased column gets coefficient 0."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _target(self, y: np.ndarray, weights: Any) -> tuple[np.ndarray, Any, Gaussian]:
        return np.asarray(y, float), weights, Gaussian()

    def _solve(self, sample: padding.Sample) -> tuple[np.ndarray, np.ndarray]:
        coef, intercept = self._adopt(fitting.least_squares(sample, self.fit_intercept))
        return coef.reshape(-1, *sample.y.shape[1:]), intercept.reshape(sample.y.shape[1:])

    def summary(self) -> "Summary":
        """As R prints it."""
        return self._describe("linear_summary")


@estimator
class GLMRegressor(Regressor, _Unpenalised):
    """A GLM by maximum likelihood, for any `family` of `jaxreg.glm` but the multinomial."""

    family: Any = "gaussian"

    @property
    def theta_(self) -> float:
        """A negative binomial's theta: the one that was given, or else its estimate."""
        check_is_fitted(self)
        return float(self._result.family.theta)

    @property
    def theta_se_(self) -> float | None:
        """The standard error of `theta_`, if that was estimated."""
        check_is_fitted(self)
        return None if self._result.theta_se is None else float(self._result.theta_se)


@estimator
class GLMClassifier(Classifier, _Unpenalised):
    """Logistic or multinomial regression with no penalty. The first class is the reference."""

    class_weight: Any = None
