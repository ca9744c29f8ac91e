"""An estimator for any fit function, and those for least squares and GLMs."""

import dataclasses
import inspect
import re
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, dataclass_transform

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from jaxreg._adapter import padding
from jaxreg._adapter.calling import ADAPTERS, Adapter, Options
from jaxreg._adapter.lazy import load
from jaxreg._adapter.padding import Sample, by_rows, compute
from jaxreg._core import inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.status import Status, raise_if_broken
from jaxreg.cv.measures import concordance
from jaxreg.families import Binomial, Family, Gaussian, Multinomial, as_family

if TYPE_CHECKING:
    import pandas as pd

    from jaxreg.summary.report import Naming, Summary

T = TypeVar("T")

_OF_THE_SAMPLE = ("family", "weights", "offset")
_concordance = jax.jit(concordance)


@jax.jit
def _mean(family: Family, eta: Any) -> Any:
    return family.mean(eta.T).T


@dataclass_transform(kw_only_default=True, eq_default=False)
def estimator(cls: type[T]) -> type[T]:
    """Give a class scikit-learn's constructor, from its annotated fields; and explain each, as the
    class, its bases or its function does.
    """
    dataclasses.dataclass(repr=False, eq=False, kw_only=True)(cls)
    if cls.__name__.startswith("_") or not hasattr(cls, "_adapter"):
        return cls
    return with_args_of(*cls.__mro__[1:], cls._adapter.function)(cls)  # type: ignore[attr-defined]


class Estimator(BaseEstimator):
    """After `fit`: `coef_` and `intercept_` in float64, `status_`, and the function's `result_`.

    Args:
        fit_intercept: Whether to fit an intercept. It is never penalised.
        family: A name, a `Family` or a loss, as in `jaxreg.fit_path`; but not the multinomial.
    """

    _adapter: ClassVar[Adapter]
    _takes_sparse = False
    _takes_responses = False  # a matrix y, whose columns get a least-squares fit each

    def __init_subclass__(cls, function: Any = None, **options: Any) -> None:
        """The options of `function` become the parameters."""
        super().__init_subclass__(**options)
        if function is None:
            return
        cls._adapter = adapter = getattr(function, "adapter", None) or Adapter(function)
        fields = dict(inspect.get_annotations(cls))
        for name, parameter in list(adapter.signature.parameters.items())[2:]:
            if name in _OF_THE_SAMPLE and not (name == "family" and hasattr(cls, name)):
                continue
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                fields[field := "fit_intercept" if name == "intercept" else name] = Any
                if field not in vars(cls) and name in adapter.defaults:
                    setattr(cls, field, parameter.default)
        cls.__annotations__ = fields
        cls.__doc__ = cls.__doc__ or f"`{function.__name__}` as an estimator."
        estimator(cls)

    def _target(self, y: np.ndarray, weights: Any) -> tuple[np.ndarray, Any, Family]:
        """y and the weights as a fit takes them, and its family."""
        raise NotImplementedError

    def _options(self, sample: Sample, groups: Any) -> Options:
        """The parameters that the function has too."""
        names = [x for x in list(self._adapter.signature.parameters)[2:] if x not in _OF_THE_SAMPLE]
        own = {"intercept": self.fit_intercept} if hasattr(self, "fit_intercept") else {}
        return {name: getattr(self, name) for name in names if name in vars(self)} | own

    def _adopt(self, fit: Any, sample: Sample) -> None:
        """Set the attributes that end in _, from the fit that was chosen. `coef_` comes last."""
        if getattr(fit, "has_lambda_axis", False):
            raise ValueError("An estimator predicts from one fit, so it needs a single lambda.")
        coef, intercept = fit.coefficients()
        if hasattr(self, "classes_"):
            coef, intercept = coef.reshape(len(coef), -1), np.atleast_1d(intercept)
        self.status_, self.intercept_ = Status(int(np.max(fit.status))), np.array(intercept)[()]
        self.coef_ = np.array(coef.T)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _checks(self) -> dict[str, Any]:
        formats = ["csr", "csc"] if self._takes_sparse else False
        return {"accept_sparse": formats, "dtype": [np.float64, np.float32]}

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Self:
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
        y, weights, family = self._target(y, sample_weight)
        sample, self._family = Sample.of(X, y, weights, None, family), family.take_rows(None)
        options, self._n_rows = self._options(sample, groups), sample.n
        try:
            self.result_ = self._adapter(sample, options, many_widths=True)
        except ValueError as error:
            message = str(error).replace(" is nan", " is NaN")  # scikit-learn's spelling
            # The padding repeats the first row, and would be counted with it.
            error.args = (re.sub(r"(\[0[\],].*) \(the first of .*?\)", r"\1", message),)
            raise
        self._details = self._adapter.details(options, self.result_)
        self._adopt(self.result_.select(getattr(self, "rule", None)), sample)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, y, sample_weight)

    def summary(self) -> "Summary":
        """As for a model from a formula."""
        naming = self._naming()
        return load("summary", "summarise")(self.result_, naming)

    def table(self) -> "pd.DataFrame":
        """As for a model from a formula."""
        naming = self._naming()
        return load("summary", "tabulate")(self.result_, naming)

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
        if several and self._family.is_gaussian:
            raise ValueError("Summaries, tables and plots are for one response at a time.")
        return load("summary.report", "Naming")(
            columns=list(getattr(self, "feature_names_in_", default)),
            intercept=bool(getattr(self, "fit_intercept", True)) and self._family.has_intercept,
            n=self._n_rows,
            classes=classes,
            outputs=classes or tuple(f"y{k}" for k in range(len(self.coef_))) if several else None,
            family=self._family,
            details=self._details,
        )


class Regressor(RegressorMixin, Estimator):
    """The base of a regressor for a function that returns a `Result` with a linear predictor.

    `class Mine(Regressor, function=mine): ...` has that function's options as its parameters, with
    `fit_intercept` for `intercept`.
    """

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


@estimator
class Classifier(ClassifierMixin, Estimator):
    """As `Regressor`, with the binomial family for two classes and the multinomial for more.

    Args:
        class_weight: None, "balanced", or a dict from classes to factors on their rows' weights.
    """

    class_weight: Any = None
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


@estimator
class FamilyRegressor(Regressor):
    family: Any = "gaussian"


@estimator
class _Unpenalised(Estimator):
    fit_intercept: bool = True

    _adapter = ADAPTERS["glm"]

    def _adopt(self, fit: Any, sample: Sample) -> None:
        self.rank_ = int(fit.rank)
        super()._adopt(fit, sample)


@estimator
class OLSRegressor(Regressor, _Unpenalised):
    """Least squares on one response or several. An aliased column gets coefficient 0."""

    _adapter, _takes_responses = ADAPTERS["lm"], True

    def _target(self, y: np.ndarray, weights: Any) -> tuple[np.ndarray, Any, Gaussian]:
        return np.asarray(y, float), weights, Gaussian()

    def _adopt(self, fit: Any, sample: Sample) -> None:
        super()._adopt(fit, sample)
        last = sample.y.shape[1:]  # even if that is one column
        self.coef_ = self.coef_.reshape(*last, -1)
        self.intercept_ = np.reshape(self.intercept_, last)[()]


@estimator
class GLMRegressor(FamilyRegressor, _Unpenalised):
    """A GLM by maximum likelihood, for any `family` of `jaxreg.glm` but the multinomial."""

    @property
    def theta_(self) -> float:
        """A negative binomial's theta: the one that was given, or else its estimate."""
        check_is_fitted(self)
        return float(self.result_.family.theta)

    @property
    def theta_se_(self) -> float | None:
        """The standard error of `theta_`, if that was estimated."""
        check_is_fitted(self)
        return None if self.result_.theta_se is None else float(self.result_.theta_se)


@estimator
class GLMClassifier(Classifier, _Unpenalised):
    """Logistic or multinomial regression with no penalty. The first class is the reference."""
