"""Checks that the selection functions share."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from jaxreg._core import inputs, sparse
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import is_plain_call
from jaxreg._core.status import Rule, raise_if_broken
from jaxreg.paths.spec import PathSpec, make_spec
from jaxreg.penalties import L2, ElasticNet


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


def lasso_spec(X: ArrayLike, y: ArrayLike, lambdas: Any, options: Mapping[str, Any]) -> PathSpec:
    """With `l1_ratio` 1 by default, and X on the device, where several programs can read it."""
    options = dict(options)
    if options.pop("_ridge", False):
        options["penalty"] = L2()
    options.setdefault("penalty", ElasticNet(options.pop("l1_ratio", 1.0)))
    spec = make_spec(dense(X), y, lambdas, **options)
    return dataclasses.replace(spec, X=jax.device_put(spec.X))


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
