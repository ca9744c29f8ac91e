"""Cross-validation: schemes, held-out scores and the choice of lambda."""

from jaxreg._core.registry import publish
from jaxreg.cv.api import elastic_net_cv, fit_path_cv, lasso_cv, ridge_cv
from jaxreg.cv.result import CrossValidation
from jaxreg.cv.schemes import (
    ForwardInTime,
    GroupKFold,
    HoldOut,
    KFold,
    Labels,
    LeaveOneOut,
    LeaveQOut,
    Scheme,
)

__all__ = [
    "CrossValidation",
    "ForwardInTime",
    "GroupKFold",
    "HoldOut",
    "KFold",
    "Labels",
    "LeaveOneOut",
    "LeaveQOut",
    "elastic_net_cv",
    "fit_path_cv",
    "lasso_cv",
    "ridge_cv",
]
publish(globals(), as_they_are={scheme.__name__ for scheme in Scheme.__subclasses__()})
