"""`lasso_cv`, `ridge_cv` and `elastic_net_cv`."""

from typing import Any

from jax import Array

from jaxreg._base import inputs
from jaxreg._base.inputs import ArrayLike
from jaxreg._base.program import Program
from jaxreg._cv.driver import Plan, cross_validate
from jaxreg._cv.result import CrossValidation
from jaxreg._cv.schemes import LeaveOneOut, Scheme, as_scheme
from jaxreg._cv.scoring import MEASURES
from jaxreg._path.api import request_with_defaults
from jaxreg._path.run import run

_PROGRAM = Program(cross_validate)


def elastic_net_cv(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
    measure: str | None = None,
    keep: bool = False,
    **options: Any,
) -> CrossValidation:
    """Cross-validate `elastic_net`. Every split is standardised afresh and solved at every lambda.

    Args:
        X, y, lambdas, **options: As in `elastic_net`. An automatic grid comes from all rows.
        folds: A number of shuffled folds, one fold label per row, or a scheme: `KFold`, `HoldOut`,
            `LeaveOneOut`, `LeaveQOut`, `GroupKFold` or `ForwardInTime`.
        key: A JAX random key for the shuffle. Without one, the shuffle is the same every time.
        measure: "mse" or "mae". The default, "deviance", is the squared error.
        keep: Whether to return the held-out predictions.

    Returns:
        A `CrossValidation`. Its `status` covers the splits as well as the fit to all rows.
    """
    request = request_with_defaults(X, y, lambdas, options)
    scheme, n = as_scheme(folds), len(request.y)
    by_leverage = request.closed_form and isinstance(scheme, LeaveOneOut) and n > 1
    plan = Plan(
        None if by_leverage else scheme.layout(n, key),
        measure=inputs.choice("measure", "deviance" if measure is None else measure, MEASURES),
        keep=inputs.flag("keep", keep),
    )
    return run(_PROGRAM, request, plan)


def lasso_cv(
    X: ArrayLike, y: ArrayLike, lambdas: ArrayLike | None = None, **options: Any
) -> CrossValidation:
    """`elastic_net_cv` with `l1_ratio=1`."""
    return elastic_net_cv(X, y, lambdas, l1_ratio=1.0, **options)


def ridge_cv(
    X: ArrayLike, y: ArrayLike, lambdas: ArrayLike | None = None, **options: Any
) -> CrossValidation:
    """`elastic_net_cv` with `l1_ratio=0`.

    With `folds=LeaveOneOut()`, no bounds and the default solver, one factorisation gives every
    held-out error. Those are exact for refits that keep two things as they are on all rows: the
    scales of the columns, and the penalty's size against the *sum* of squares. The intercept is
    refitted. To standardise each training set afresh instead, pass `folds=len(y)`.
    """
    return elastic_net_cv(X, y, lambdas, l1_ratio=0.0, **options)
