"""Models that are fitted from a formula, and keep their rows and names."""

from jaxreg.models.base import Model
from jaxreg.models.penalised import CriteriaModel, CrossValidatedModel, PathModel, RelaxedModel
from jaxreg.models.selection import BootstrapTable, DebiasedTable, FrequencyTable, SubsetModel
from jaxreg.models.unpenalised import GeneralizedLinearModel, LinearModel, lm

__all__ = [
    "BootstrapTable",
    "CriteriaModel",
    "CrossValidatedModel",
    "DebiasedTable",
    "FrequencyTable",
    "GeneralizedLinearModel",
    "LinearModel",
    "Model",
    "PathModel",
    "RelaxedModel",
    "SubsetModel",
    "lm",
]
