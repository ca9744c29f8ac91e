"""Arguments that the selection functions share."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs, sparse
from jaxreg._core.docstrings import F, with_args_of
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import is_plain_call
from jaxreg._core.status import Rule, Status, first_broken, raise_if_broken
from jaxreg.cv.api import fit_path_cv, make_plan
from jaxreg.cv.schemes import as_scheme
from jaxreg.cv.scoring import Plan
from jaxreg.paths import driver
from jaxreg.paths.objective import Objective
from jaxreg.paths.spec import PathSpec, make_spec, spec_options
from jaxreg.penalties import ElasticNet
from jaxreg.problems.data import Data


def dense(X: Any) -> Any:
    """A small sparse matrix is filled in, and a large one refused."""
    if not sparse.is_sparse(X):
        return X
    filled = sparse.as_dtype("X", sparse.checked("X", X), inputs.float_dtype(X))
    if isinstance(filled, sparse.SparseMatrix):
        raise TypeError(
            f"Model selection needs a dense X, and this one of shape {X.shape} is sparse. Make it "
            "dense if it fits in memory. lasso_cv takes it as it is."
        )
    return filled


def lasso_spec(
    X: ArrayLike, y: ArrayLike, lambdas: Any = None, l1_ratio: ArrayLike = 1.0, **arguments: Any
) -> PathSpec:
    """From those `arguments` that `fit_path` has, with X on the device for all programs.

    Args:
        X: (n, p) predictors, without an intercept column. A sparse one must be small.
        y: (n,) response, or as the family says.
        l1_ratio: The elastic net's mix: 1 is the lasso. glmnet calls it alpha.
    """
    options = spec_options(arguments)
    options.setdefault("penalty", ElasticNet(l1_ratio))
    spec = make_spec(dense(X), y, lambdas, **options)
    return dataclasses.replace(spec, X=jax.device_put(spec.X))


def with_lasso_args(*sources: Any) -> Callable[[F], F]:
    """`with_args_of` the `sources`, and then of the lasso and its cross-validation."""
    return with_args_of(*sources, lasso_spec, fit_path_cv)


def refitting_plan(spec: PathSpec, folds: Any, key: Array | None, measure: Any) -> Plan:
    return make_plan(spec, as_scheme(folds), key, measure, always_refit=True)


def load(spec: PathSpec, rules: Iterable[Rule], values: Mapping[str, Any]) -> tuple[Data, Array]:
    """The data, and the status of the first bad value in the spec or else among the `values`."""
    data, status = driver.load(spec)
    return data, jnp.where(status == Status.OK, first_broken(rules, values), status)


def by_column(objective: Objective, flags: Array) -> Array:
    """(..., p) whether any of a column's coordinates is flagged."""
    scaling = objective.scaling
    return scaling.columns(flags).reshape(*flags.shape[:-1], -1, len(scaling.x.sd)).any(-2)


def scalars(spec: PathSpec, rules: tuple[Rule, ...], **given: Any) -> dict[str, Any]:
    """Single numbers or None, in the fit's dtype. If concrete, they must keep the `rules`."""
    numbers = {
        name: None if x is None else inputs.as_dtype(inputs.scalar(name, x), spec.y.dtype)
        for name, x in given.items()
    }
    if is_plain_call(numbers):
        raise_if_broken(rules, numbers)
    return numbers


def one_or_more(spec: PathSpec, rule: Rule, value: Any) -> Any:
    """As `scalars`, for an argument that may be a vector."""
    array = inputs.as_dtype(inputs.numbers(rule.argument, value), spec.y.dtype)
    if array.ndim > 1 or not array.size:
        raise ValueError(f"{rule.argument} must be a number or a vector, not shape {array.shape}.")
    if is_plain_call(array):
        raise_if_broken([rule], {rule.argument: array})
    return array
