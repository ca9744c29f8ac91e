"""The forms of the selection functions that take a formula and a data frame."""

import functools
from typing import Any

from jaxreg import selection
from jaxreg._adapter.fitting import RIDGE
from jaxreg.formula.design import Design
from jaxreg.formula.values import as_factor
from jaxreg.models.api import take_design, take_design_and_folds
from jaxreg.models.selection import paths
from jaxreg.models.selection.subsets import SubsetModel
from jaxreg.models.selection.tables import BootstrapTable, DebiasedTable, FrequencyTable

_METHODS = {"forward": "Forward selection", "backward": "Backward elimination"}


def _design(formula: str, data: Any, options: dict[str, Any], folds: Any = None) -> Design:
    """Options with a label for each row of `data` are cut to the rows that are kept."""
    named = {name: options[name] for name in ("groups", "strata") if options.get(name) is not None}
    folds = options.pop("folds", folds)
    if named:
        design = take_design(formula, data, options, **{f"by_{k}": x for k, x in named.items()})
        options |= {name: as_factor(design.extras[f"by_{name}"]).used().codes for name in named}
    elif folds is None:
        design = take_design(formula, data, options)
    else:
        design, folds = take_design_and_folds(formula, data, folds, options)
    options |= {} if folds is None else {"folds": folds}
    return design


def _subsets(formula: str, data: Any, search: Any, method: str, options: Any) -> SubsetModel:
    design = _design(formula, data, options, 10 if options.get("criterion") == "cv" else None)
    return SubsetModel(design, search, method, **options)


def stepwise(formula: str, data: Any, direction: str = "forward", **options: Any) -> SubsetModel:
    method = _METHODS.get(direction, "Stepwise selection")
    search = functools.partial(selection.stepwise, direction=direction)
    return _subsets(formula, data, search, method, options)


def best_subsets(formula: str, data: Any, **options: Any) -> SubsetModel:
    return _subsets(formula, data, selection.best_subsets, "Best subsets", options)


def elastic_net_ic(
    formula: str, data: Any, lambdas: Any = None, **options: Any
) -> paths.CriteriaModel:
    design = _design(formula, data, options)
    return paths.CriteriaModel(design, lambdas, **{"l1_ratio": 0.5} | options)


def lasso_ic(formula: str, data: Any, lambdas: Any = None, **options: Any) -> paths.CriteriaModel:
    return elastic_net_ic(formula, data, lambdas, l1_ratio=1.0, **options)


def ridge_ic(formula: str, data: Any, lambdas: Any = None, **options: Any) -> paths.CriteriaModel:
    return elastic_net_ic(formula, data, lambdas, **RIDGE, **options)


def lasso_budget(formula: str, data: Any, budget: Any, **options: Any) -> paths.BudgetModel:
    return paths.BudgetModel(_design(formula, data, options), budget, **options)


def _along_a_path(make: Any, folds: int | None = None) -> Any:
    def fit(formula: str, data: Any, lambdas: Any = None, **options: Any) -> Any:
        return make(_design(formula, data, options, folds), lambdas=lambdas, **options)

    return fit


adaptive_lasso = _along_a_path(paths.AdaptiveModel)
adaptive_lasso_cv = _along_a_path(paths.CrossValidatedAdaptiveModel, folds=10)
relaxed_lasso = _along_a_path(paths.RelaxedPathModel)
relaxed_lasso_cv = _along_a_path(paths.RelaxedModel, folds=10)
debiased_lasso = _along_a_path(DebiasedTable, folds=10)
selection_frequencies, stability_selection = (
    _along_a_path(functools.partial(FrequencyTable, function=function))
    for function in (selection.selection_frequencies, selection.stability_selection)
)


def bootstrap(formula: str, data: Any, fit: Any = None, **options: Any) -> BootstrapTable:
    """`fit` is one of jaxreg's functions; by default `lm`, or `glm` for another family."""
    if not isinstance(formula, str):
        raise TypeError("bootstrap refits, so it takes a formula and the data, not a fitted model.")
    return BootstrapTable(_design(formula, data, options), fit, **options)
