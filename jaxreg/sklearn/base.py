"""What scikit-learn asks of every regressor and classifier."""

import abc
import dataclasses
import re
from typing import TYPE_CHECKING, Any, Self, TypeVar, dataclass_transform

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from jaxreg._adapter import padding
from jaxreg._adapter.lazy import load
from jaxreg._adapter.scope import by_rows, compute
from jaxreg._core import inputs
from jaxreg._core.status import raise_if_broken
from jaxreg.cv.measures import concordance
from jaxreg.families import Binomial, Family, Multinomial, as_family

if TYPE_CHECKING:
    from jaxreg.summary.naming import Naming

T = TypeVar("T")

_concordance = jax.jit(concordance)


@jax.jit
def _mean(family: Family, eta: Any) -> Any:
    return family.mean(eta.T).T


class LinearEstimator(BaseEstimator, abc.ABC):
    """After `fit`: `coef_` and `intercept_` in float64, and the functional result's `status_`."""

    _takes_sparse = False
    _takes_responses = False  # a matrix y, whose columns get a least-squares fit each
    _pads_columns = False
    _family: Family

    @abc.abstractmethod
    def _target(self, y: np.ndarray, weights: Any) -> tuple[np.ndarray, Any, Family]:
        """y and the weights as a fit takes them, and its family."""

    @abc.abstractmethod
    def _solve(self, sample: padding.Sample) -> tuple[np.ndarray, np.ndarray]:
        """The (p[, outputs]) coefficients and their intercepts."""

    def _publish(self, coef: np.ndarray, intercept: np.ndarray) -> None:
        self.coef_, self.intercept_ = np.array(coef.T), np.array(intercept)[()]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _checks(self) -> dict[str, Any]:
        formats = ["csr", "csc"] if self._takes_sparse else False
        return {"accept_sparse": formats, "dtype": [np.float64, np.float32]}

    def _fit(self, X: Any, y: Any, sample_weight: Any, **by_row: Any) -> Self:
        if hasattr(self, "coef_"):
            del self.coef_  # if this fit fails, the last must not answer for it
        several = self.__sklearn_tags__().target_tags.multi_output
        # The fit finds a NaN or an infinity without a pass over X, and says where it is.
        X, y = validate_data(
            self, X, y, multi_output=several, ensure_all_finite=False, **self._checks()
        )
        if sample_weight is not None:
            sample_weight = _check_sample_weight(sample_weight, X, dtype=np.float64)
            if not sample_weight.any():
                raise ValueError("sample_weight must not be zero in every row.")
        y, weights, self._family = self._target(y, sample_weight)
        sample = padding.Sample.of(
            X, y, weights, None, self._family, pad_columns=self._pads_columns
        )
        self._n_rows = sample.n
        self._family = self._family.take_rows(None)
        try:
            self._publish(*self._solve(sample, **by_row))
        except ValueError as error:
            message = str(error).replace(" is nan", " is NaN")  # scikit-learn's spelling
            # The padding repeats the first row, and would be counted with it.
            error.args = (re.sub(r"(\[0[\],].*) \(the first of .*?\)", r"\1", message),)
            raise
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    def _linear_predictor(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return (
            validate_data(self, X, reset=False, **self._checks()) @ self.coef_.T + self.intercept_
        )

    def _mean(self, eta: np.ndarray) -> np.ndarray:
        if self._family.quadratic:
            return eta
        return by_rows(jax.tree_util.Partial(_mean, self._family), eta)

    def _naming(self) -> "Naming":
        check_is_fitted(self)
        default = [f"x{k}" for k in range(self.n_features_in_)]
        classes = tuple(self.classes_.tolist()) if hasattr(self, "classes_") else None
        several = self.coef_.ndim == 2 and (classes is None or len(classes) > 2)
        return load("summary.naming", "Naming")(
            columns=list(getattr(self, "feature_names_in_", default)),
            intercept=bool(self.fit_intercept) and self._family.has_intercept,
            n=self._n_rows,
            classes=classes,
            outputs=classes or tuple(f"y{k}" for k in range(len(self.coef_))) if several else None,
        )


class Regressor(RegressorMixin, LinearEstimator):
    family: Any = "gaussian"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            family = as_family(self.family)
        except (TypeError, ValueError):  # `fit` will say so
            return tags
        tags.target_tags.single_output = family.target not in ("survival", "multi")
        tags.target_tags.multi_output = (
            self._fits_each(family) or not tags.target_tags.single_output
        )
        if tags.target_tags.single_output:
            tags.target_tags.positive_only = not np.any(family.in_support(np.array([-1.0])))
        return tags

    def _target(self, y: np.ndarray, weights: Any) -> tuple[np.ndarray, Any, Family]:
        family = as_family(self.family)
        if family.target == "classes":
            raise ValueError("family cannot be multinomial in a regressor. Use a classifier.")
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        if y.ndim == 2 and self._fits_each(family):
            return (y if y.shape[1] > 1 else y[:, 0]), weights, family
        family.check(y, len(y))
        return y, weights, family

    def _fits_each(self, family: Family) -> bool:
        return self._takes_responses and family.is_gaussian

    def predict(self, X: Any) -> np.ndarray:
        """The mean of y; for a Cox model, the relative risk."""
        return self._mean(self._linear_predictor(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared; for a Cox model, Harrell's concordance, which is 0.5 for a blind guess."""
        check_is_fitted(self)
        if not self._family.couples_rows:
            return super().score(X, y, sample_weight)
        eta = self._linear_predictor(X)
        family, y = self._family.check(check_array(y, ensure_2d=False, input_name="y"), len(eta))
        raise_if_broken(family.rules(), vars(family) | {"y": y})
        weights = _check_sample_weight(sample_weight, eta, ensure_non_negative=True)
        size = padding.n_rows(len(y), 1)
        padded = [padding.extended(np.asarray(x, float), size) for x in (eta, y)]
        return float(compute(_concordance, *padded, padding.extended(weights, size, 0), None))


class Classifier(ClassifierMixin, LinearEstimator):
    """Logistic regression for two classes, and multinomial for more."""

    class_weight: Any
    grouped = False

    def _target(self, y: np.ndarray, weights: Any) -> tuple[np.ndarray, Any, Family]:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        totals = np.bincount(codes, weights)
        if np.count_nonzero(totals) < 2:
            raise ValueError("y must have two or more classes of positive weight, not one class.")
        if self.class_weight is not None:
            with np.errstate(divide="ignore"):
                factors = compute_class_weight(
                    self.class_weight, classes=self.classes_, y=y, sample_weight=weights
                )
            weights = np.where(totals > 0, factors, 0)[codes] * (1 if weights is None else weights)
        several = Multinomial(len(self.classes_), inputs.flag("grouped", self.grouped))
        return codes.astype(float), weights, Binomial() if len(self.classes_) == 2 else several

    def _publish(self, coef: np.ndarray, intercept: np.ndarray) -> None:
        super()._publish(coef.reshape(len(coef), -1), np.atleast_1d(intercept))

    def decision_function(self, X: Any) -> np.ndarray:
        """(n,) the log odds of the second class, or (n, classes) linear predictors."""
        eta = self._linear_predictor(X)
        return eta[:, 0] if eta.shape[1] == 1 else eta

    def predict(self, X: Any) -> np.ndarray:
        eta = self.decision_function(X)
        return self.classes_[(eta > 0).astype(int) if eta.ndim == 1 else eta.argmax(1)]

    def predict_proba(self, X: Any) -> np.ndarray:
        eta = self.decision_function(X)
        return self._mean(np.column_stack([-eta, eta]) if eta.ndim == 1 else eta)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


@dataclass_transform(kw_only_default=True, eq_default=False)
def estimator(cls: type[T]) -> type[T]:
    """Give a class the constructor that scikit-learn expects, from its annotated fields."""
    return dataclasses.dataclass(repr=False, eq=False, kw_only=True)(cls)
