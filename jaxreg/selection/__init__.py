"""Choosing among models, and inference after the choice."""

from jaxreg._core.registry import publish
from jaxreg.selection.adaptive import (
    AdaptivePath,
    adaptive_lasso,
    adaptive_lasso_cv,
    adaptive_weights,
)
from jaxreg.selection.budget import lasso_budget
from jaxreg.selection.criteria import Criteria
from jaxreg.selection.debiased import DebiasedLasso, debiased_lasso
from jaxreg.selection.path_criteria import PathCriteria, elastic_net_ic, lasso_ic, ridge_ic
from jaxreg.selection.relaxed import RelaxedCV, RelaxedPath, relaxed_lasso, relaxed_lasso_cv
from jaxreg.selection.resampling import Bootstrap, bootstrap
from jaxreg.selection.stability import (
    SelectionFrequencies,
    StabilitySelection,
    selection_frequencies,
    stability_selection,
)
from jaxreg.selection.subsets.api import best_subsets, stepwise
from jaxreg.selection.subsets.result import Submodel, Subsets

__all__ = [
    "AdaptivePath",
    "Bootstrap",
    "Criteria",
    "DebiasedLasso",
    "PathCriteria",
    "RelaxedCV",
    "RelaxedPath",
    "SelectionFrequencies",
    "StabilitySelection",
    "Submodel",
    "Subsets",
    "adaptive_lasso",
    "adaptive_lasso_cv",
    "adaptive_weights",
    "best_subsets",
    "bootstrap",
    "debiased_lasso",
    "elastic_net_ic",
    "lasso_budget",
    "lasso_ic",
    "relaxed_lasso",
    "relaxed_lasso_cv",
    "ridge_ic",
    "selection_frequencies",
    "stability_selection",
    "stepwise",
]
publish(globals())
