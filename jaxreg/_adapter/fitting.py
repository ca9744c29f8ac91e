"""The functional layer's fits, for a padded `Sample`. Results hold NumPy arrays in float64."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxreg._adapter.folds import Padded, can_be_padded
from jaxreg._adapter.padding import Sample
from jaxreg._adapter.scope import compute, lent
from jaxreg._core import inputs
from jaxreg.cv.api import elastic_nets, fit_path_cv
from jaxreg.cv.result import CrossValidation
from jaxreg.cv.schemes import as_scheme
from jaxreg.inference import GLMFit, LinearFit
from jaxreg.inference.glm import glm
from jaxreg.inference.ols import ols
from jaxreg.paths.api import fit_path
from jaxreg.paths.result import Path
from jaxreg.penalties import L2, BasePenalty

PER_COLUMN = {"penalty_factor": 1.0, "lower": -np.inf, "upper": np.inf}  # and their defaults
RIDGE: dict[str, Any] = {"l1_ratio": 0.0, "_ridge": True}
QUASI = {"quasibinomial": "binomial", "quasipoisson": "poisson"}


def least_squares(sample: Sample, intercept: bool) -> LinearFit:
    """Its fields with one entry per row include the padding, as do those of the next."""
    y = sample.y if sample.offset is None else sample.y - sample.offset
    return compute(ols, lent(sample.X), lent(y), weights=lent(sample.weights), intercept=intercept)


def maximum_likelihood(sample: Sample, intercept: bool, dispersion: Any = None) -> GLMFit:
    options = {"intercept": intercept, "dispersion": dispersion}
    return compute(glm, lent(sample.X), sample.y, **_by_row(sample), **options)


def may_pad_columns(options: Mapping[str, Any]) -> bool:
    given = options.get("penalty")
    for penalty in given if isinstance(given, list | tuple) else [given]:
        if isinstance(penalty, BasePenalty) and penalty.blocks() is not None:
            return False
    by_column = jax.tree.leaves([given, options.get("start")])
    return (
        not any(map(np.ndim, [*by_column, *(options.get(name, 0) for name in PER_COLUMN)]))
        and options.get("start") is None
    )


def path(sample: Sample, lambdas: Any, options: dict[str, Any]) -> Path:
    options = _by_row(sample) | _checked(options)
    return _trimmed(compute(fit_path, lent(sample.X), sample.y, lambdas, **options), sample.p)


def cross_validation(
    sample: Sample, lambdas: Any, folds: Any, options: dict[str, Any]
) -> CrossValidation:
    """The folds are those that the rows would get without padding."""
    scheme = as_scheme(folds)
    if can_be_padded(scheme):
        scheme = Padded(scheme, sample.n)
    else:
        sample = sample.trimmed()
    options = _by_row(sample) | _checked(options)
    result = compute(fit_path_cv, lent(sample.X), sample.y, lambdas, folds=scheme, **options)
    return _trimmed_cv(result, sample)


def _by_row(sample: Sample) -> dict[str, Any]:
    return {"family": sample.family, "weights": lent(sample.weights), "offset": sample.offset}


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    if "alpha" in options:
        raise TypeError(
            "There is no option called 'alpha'. glmnet's is l1_ratio; scikit-learn's is lambdas."
        )
    options = dict(options)
    nets = elastic_nets(options.pop("l1_ratio", 0.5))
    return {"penalty": L2() if options.pop("_ridge", False) else nets} | options


def _trimmed(path: Path, p: int) -> Path:
    before = (slice(None),) * (path.lambdas.ndim - path.per_response)
    return dataclasses.replace(path, coef=path.coef[*before, :p])


def _trimmed_cv(result: CrossValidation, sample: Sample) -> CrossValidation:
    changes: dict[str, Any] = {"path": _trimmed(result.path, sample.p)}
    if result.candidates is not None:
        changes["candidates"] = _trimmed_cv(result.candidates, sample)
    if result.held_out is not None and len(sample.y) > sample.n:
        rows = (slice(None),) * result.l1_ratio.ndim + (slice(sample.n),)
        changes |= {name: getattr(result, name)[rows] for name in ("held_out", "held_out_rows")}
    return dataclasses.replace(result, **changes)


def pick(path: Path, index: Any) -> Path:
    """`Path.at` for NumPy arrays, which compiles nothing."""
    if not path.has_lambda_axis:
        return path
    fields = {name: x[index] for name, x in vars(path).items() if isinstance(x, np.ndarray)}
    return dataclasses.replace(path, **fields, has_lambda_axis=np.ndim(index) > 0)


def best(result: CrossValidation, rule: Any) -> Path:
    """The fit at `lambda_min` or `lambda_1se`, with the status of its splits too."""
    index = getattr(result, "index_" + inputs.choice("The rule", rule, ["min", "1se"]))
    if np.any(index >= len(np.atleast_1d(result.lambdas))):
        raise ValueError("No lambda has a held-out score, so none can be chosen.")
    path = dataclasses.replace(result.path, status=result.status)
    return compute(path.at, index) if path.per_response else pick(path, index)
