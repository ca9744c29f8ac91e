"""`lm`, and the forms of the other fits that take a formula and a data frame."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from jaxreg._adapter.fitting import QUASI, RIDGE
from jaxreg.cv.schemes import GroupKFold, Labels, Scheme
from jaxreg.formula.design import Design, model_matrix
from jaxreg.formula.values import as_factor
from jaxreg.models.generalized import GeneralizedLinearModel
from jaxreg.models.linear import LinearModel
from jaxreg.models.penalised import CrossValidatedModel, PathModel, PenalisedModel
from jaxreg.models.unpenalised import UnpenalisedModel
from jaxreg.penalties import L1

_OF_THE_DESIGN = ("family", "weights", "offset", "subset")


def lm(
    formula: str, data: Any, *, weights: Any = None, offset: Any = None, subset: Any = None
) -> LinearModel:
    """Fit a linear model as R's `lm` does, in float64. Rows with missing values are left out.

    A formula is code: it can call any function that its caller can.

    Args:
        formula: As in R, such as "sales ~ TV * radio".
        data: A pandas or polars DataFrame, a pyarrow table, or a dict of columns.
        weights, offset, subset: Each an array with one value per row of `data`, the name of a
            column, or an expression such as "1 / x^2". A column named here is no part of `.`.
    """
    return LinearModel(model_matrix(formula, data, weights=weights, offset=offset, subset=subset))


def glm(
    formula: str,
    data: Any,
    family: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    dispersion: Any = None,
) -> GeneralizedLinearModel:
    """As `lm`, for any family of `glm`, and for "quasibinomial" and "quasipoisson"."""
    if isinstance(family, str) and family in QUASI:
        family, dispersion = QUASI[family], "pearson" if dispersion is None else dispersion
    design = model_matrix(
        formula, data, family=family, weights=weights, offset=offset, subset=subset
    )
    return GeneralizedLinearModel(design, dispersion)


def anova(model: UnpenalisedModel, *others: UnpenalisedModel) -> pd.DataFrame:
    if not isinstance(model, UnpenalisedModel):
        raise TypeError("anova compares results of lm, or of glm with a formula.")
    return model.anova(*others)


def take_design(formula: str, data: Any, options: dict[str, Any], **extras: Any) -> Design:
    """The design, by those `options` that concern it. They are removed."""
    own = {name: options.pop(name) for name in _OF_THE_DESIGN if name in options}
    return model_matrix(formula, data, **own, extras=extras)


def take_design_and_folds(
    formula: str, data: Any, folds: Any, options: dict[str, Any]
) -> tuple[Design, Any]:
    """Fold labels and groups are given for the rows of `data`, and must follow those kept."""
    labels = getattr(folds, "groups" if isinstance(folds, GroupKFold) else "labels", folds)
    if isinstance(labels, Scheme) or (not isinstance(labels, str) and not np.ndim(labels)):
        return take_design(formula, data, options), folds
    design = take_design(formula, data, options, folds=labels)
    codes = as_factor(design.extras["folds"]).used().codes
    return design, dataclasses.replace(folds, groups=codes) if isinstance(
        folds, GroupKFold
    ) else Labels(codes)


def elastic_net(formula: str, data: Any, lambdas: Any = None, **options: Any) -> PathModel:
    return PathModel(take_design(formula, data, options), lambdas, **options)


def lasso(formula: str, data: Any, lambdas: Any = None, **options: Any) -> PathModel:
    return elastic_net(formula, data, lambdas, l1_ratio=1.0, **options)


def ridge(formula: str, data: Any, lambdas: Any = None, **options: Any) -> PathModel:
    return elastic_net(formula, data, lambdas, **RIDGE, **options)


def elastic_net_cv(
    formula: str, data: Any, lambdas: Any = None, *, folds: Any = 10, **options: Any
) -> CrossValidatedModel:
    design, folds = take_design_and_folds(formula, data, folds, options)
    return CrossValidatedModel(design, lambdas, folds, **options)


def lasso_cv(formula: str, data: Any, lambdas: Any = None, **options: Any) -> CrossValidatedModel:
    return elastic_net_cv(formula, data, lambdas, l1_ratio=1.0, **options)


def ridge_cv(formula: str, data: Any, lambdas: Any = None, **options: Any) -> CrossValidatedModel:
    return elastic_net_cv(formula, data, lambdas, **RIDGE, **options)


def _with_penalty(options: dict[str, Any]) -> dict[str, Any]:
    if isinstance(start := options.get("start"), PenalisedModel):
        options["start"] = start._solved(None)
    return {"penalty": L1()} | options


def fit_path(formula: str, data: Any, lambdas: Any = None, **options: Any) -> PathModel:
    return elastic_net(formula, data, lambdas, **_with_penalty(options))


def fit_path_cv(
    formula: str, data: Any, lambdas: Any = None, **options: Any
) -> CrossValidatedModel:
    return elastic_net_cv(formula, data, lambdas, **_with_penalty(options))
