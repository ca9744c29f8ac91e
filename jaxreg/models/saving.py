"""Models from formulas as the plain fields that docs/saving.md lists, and back.

Files outlive classes. Whatever becomes of a class, its kind and its fields must stay as they are.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg._adapter import padding
from jaxreg._adapter.calling import Options, refit_keywords
from jaxreg.formula.design import Design
from jaxreg.io.catalogue import Mismatch
from jaxreg.models import penalised, selection, unpenalised
from jaxreg.models.base import Model
from jaxreg.models.designs import describe_design, restore_design
from jaxreg.penalties import L1, L2, ElasticNet

# The class of each kind, and its fields beside `design` and `result`: the model's details.
_KINDS: dict[str, tuple[type[Model], list[str]]] = {
    "result": (Model, ["fit"]),
    "lm": (unpenalised.LinearModel, ["covariance"]),
    "glm": (unpenalised.GeneralizedLinearModel, ["covariance", "dispersion"]),
    "elastic_net": (penalised.PathModel, ["options"]),
    "elastic_net_cv": (penalised.CrossValidatedModel, ["options"]),
    "elastic_net_ic": (penalised.CriteriaModel, ["options"]),
    "lasso_budget": (penalised.BudgetModel, ["options", "budget"]),
    "adaptive_lasso": (penalised.AdaptiveModel, ["options", "pilot", "exponent"]),
    "adaptive_lasso_cv": (penalised.CrossValidatedAdaptiveModel, ["options", "pilot", "exponent"]),
    "relaxed_lasso": (penalised.RelaxedPathModel, ["options", "gamma"]),
    "relaxed_lasso_cv": (penalised.RelaxedModel, ["options"]),
    "subsets": (selection.SubsetModel, ["method", "terms", "measure"]),
    "bootstrap": (selection.BootstrapTable, ["fit"]),
    "selection_frequencies": (selection.FrequencyTable, []),
    "debiased_lasso": (selection.DebiasedTable, []),
}
# The fields of an unpenalised fit that have an entry for each row, and the axis of those.
_ROW_AXES = {"weights": 0, "residuals": 0, "y": 0, "trials": 0, "strata": 0}
_ROW_AXES |= {"eta": -1, "offset": -1}


def describe(model: Model | Design) -> tuple[str, dict[str, Any]]:
    if isinstance(model, Design):
        return "design", describe_design(model)
    kind = next((kind for kind, (cls, _) in _KINDS.items() if type(model) is cls), None)
    if kind is None:
        raise TypeError(f"A {type(model).__name__} is no model of jaxreg's, and cannot be saved.")
    fields = {"design": model.design, "result": model.result} | model._details
    if "options" in fields:
        fields["options"] = _with_l1_ratio(fields["options"])
    if kind in ("lm", "glm"):  # how many rows of padding a fit has is no part of the format
        fields["result"] = _by_row(model.result, lambda _, rows: rows[: model.naming.n])
    return kind, fields


def restore(kind: str, fields: dict[str, Any]) -> Model | Design:
    if kind != "design" and kind not in _KINDS:
        raise Mismatch(f"holds a model from {kind}, which this jaxreg lacks. Upgrade jaxreg.")
    model = restore_design(fields.pop) if kind == "design" else _restore_model(kind, fields.pop)
    if fields:
        raise Mismatch(f"holds a model with the further fields {list(fields)}. Upgrade jaxreg.")
    return model


def _restore_model(kind: str, take: Callable[[str], Any]) -> Model:
    (cls, names), design, result = _KINDS[kind], take("design"), take("result")
    details = {name: take(name) for name in names}
    if options := details.get("options"):
        if options.get("ridge"):
            del options["l1_ratio"]
        details["options"] = refit_keywords(options, L2())
    if kind in ("lm", "glm"):
        size = padding.n_rows(len(design.y), max(len(design.names), 1))
        result = _by_row(
            result, lambda name, x: padding.extended(x, size, 0 if name == "weights" else None)
        )
    return cls(design, result, details)


def _with_l1_ratio(options: Options) -> Options:
    """Files know the three penalties of the elastic net by that number."""
    if not isinstance(penalty := options["penalty"], L1 | L2 | ElasticNet):
        return options
    net = {"l1_ratio": float(penalty.l1_ratio)} | ({"ridge": True} if type(penalty) is L2 else {})
    return net | {name: x for name, x in options.items() if name != "penalty"}


def _by_row(fit: Any, change: Callable[[str, np.ndarray], np.ndarray]) -> Any:
    """`change` gets the name of a field, and its values with the rows first."""
    changes = {
        name: np.moveaxis(change(name, np.moveaxis(values, axis, 0)), 0, axis)
        for name, axis in _ROW_AXES.items()
        if isinstance(values := vars(fit).get(name), np.ndarray) and values.ndim
    }
    if getattr(vars(fit).get("family"), "strata", None) is not None:
        changes["family"] = _by_row(fit.family, change)
    return dataclasses.replace(fit, **changes)
