"""Each kind of model, and the attributes behind its fields."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg._adapter import padding
from jaxreg.formula.design import Design
from jaxreg.io.catalogue import Mismatch
from jaxreg.models.base import Model
from jaxreg.models.generalized import GeneralizedLinearModel
from jaxreg.models.linear import LinearModel
from jaxreg.models.penalised import CrossValidatedModel, PathModel, PenalisedModel
from jaxreg.models.saving.designs import describe_design, restore_design
from jaxreg.models.selection import paths, tables
from jaxreg.models.selection.subsets import SubsetModel
from jaxreg.models.unpenalised import UnpenalisedModel

_PATH = {"result": "_path", "options": "_options"}
_SEARCH = {"result": "_result", "options": "_options"}
_PILOT = {"pilot": "_pilot", "exponent": "_exponent"}
_SUBSETS = {"result": "_result", "method": "_method", "terms": "_labels", "measure": "_measure"}

# Beside these fields, every model has its design.
_KINDS: dict[str, tuple[type[Model], dict[str, str]]] = {
    "lm": (LinearModel, {"result": "_fit"}),
    "glm": (GeneralizedLinearModel, {"result": "_fit", "dispersion": "_dispersion"}),
    "elastic_net": (PathModel, _PATH),
    "elastic_net_cv": (CrossValidatedModel, _SEARCH),
    "elastic_net_ic": (paths.CriteriaModel, _SEARCH),
    "lasso_budget": (paths.BudgetModel, _PATH | {"budget": "budget"}),
    "adaptive_lasso": (paths.AdaptiveModel, _PATH | _PILOT),
    "adaptive_lasso_cv": (paths.CrossValidatedAdaptiveModel, _SEARCH | _PILOT),
    "relaxed_lasso": (paths.RelaxedPathModel, _PATH | {"gamma": "gamma"}),
    "relaxed_lasso_cv": (paths.RelaxedModel, _SEARCH),
    "subsets": (SubsetModel, _SUBSETS),
    "bootstrap": (tables.BootstrapTable, {"result": "_result", "fit": "_name"}),
    "selection_frequencies": (tables.FrequencyTable, {"result": "_result"}),
    "debiased_lasso": (tables.DebiasedTable, {"result": "_result"}),
}
_PUBLIC_OPTIONS = {"_ridge": "ridge"}
# The fields of an unpenalised fit that have an entry for each row, and the axis of those.
_ROW_AXES = {"weights": 0, "residuals": 0, "y": 0, "trials": 0, "strata": 0}
_ROW_AXES |= {"eta": -1, "offset": -1}


def describe(model: Model | Design) -> tuple[str, dict[str, Any]]:
    if isinstance(model, Design):
        return "design", describe_design(model)
    kind = next((kind for kind, (cls, _) in _KINDS.items() if type(model) is cls), None)
    if kind is None:
        raise TypeError(f"A {type(model).__name__} is no model of jaxreg's, and cannot be saved.")
    fields = {name: getattr(model, attribute) for name, attribute in _KINDS[kind][1].items()}
    if "options" in fields:
        fields["options"] = _renamed(fields["options"], _PUBLIC_OPTIONS)
    if isinstance(model, UnpenalisedModel):
        # How many rows of padding a fit has is no part of the format.
        fields["result"] = _by_row(model._fit, lambda _, rows: rows[: model.naming.n])
        fields["covariance"] = model.naming.covariance
    return kind, {"design": model.design} | fields


def restore(kind: str, fields: dict[str, Any]) -> Model | Design:
    if kind != "design" and kind not in _KINDS:
        raise Mismatch(f"holds a model from {kind}, which this jaxreg lacks. Upgrade jaxreg.")
    model = restore_design(fields.pop) if kind == "design" else _restore_model(kind, fields.pop)
    if fields:
        raise Mismatch(f"holds a model with the further fields {list(fields)}. Upgrade jaxreg.")
    return model


def _restore_model(kind: str, take: Callable[[str], Any]) -> Model:
    cls, attributes = _KINDS[kind]
    model = cls.__new__(cls)  # a constructor would fit it again
    Model.__init__(model, take("design"))
    vars(model).update({attribute: take(name) for name, attribute in attributes.items()})
    if isinstance(model, PenalisedModel):
        model._options = _renamed(model._options, {b: a for a, b in _PUBLIC_OPTIONS.items()})
    if isinstance(model, UnpenalisedModel):
        size = len(model.design.sample().y)
        model._fit = _by_row(
            model._fit, lambda name, x: padding.extended(x, size, 0 if name == "weights" else None)
        )
        model.naming = dataclasses.replace(model.naming, covariance=take("covariance"))
    return model


def _renamed(options: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in options.items()}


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
