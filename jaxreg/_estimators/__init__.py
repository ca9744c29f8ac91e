"""Stateful wrappers: formulas, data frames, summaries and plots."""

from jaxreg._estimators import lazy, selection
from jaxreg._storage import catalogue

catalogue.MODELS.update(
    describe=lambda model: lazy.load("saving.models", "describe")(model),
    restore=lambda kind, fields: lazy.load("saving.models", "restore")(kind, fields),
)

# The module of each public name, relative to this package. It is imported when the name is read.
LAZY = {
    "lm": "models.api",
    "model_matrix": "formulas.design",
    "Design": "formulas.design",
    "LinearModel": "models.linear",
    "GeneralizedLinearModel": "models.generalized",
    "PathModel": "models.penalised",
    "CrossValidatedModel": "models.penalised",
    "Summary": "summaries.report",
    **dict.fromkeys(["OLSRegressor", "GLMRegressor", "GLMClassifier"], "scikit.unpenalised"),
    **{
        f"{penalty}{task}{suffix}": module
        for penalty in ("Lasso", "Ridge", "ElasticNet")
        for task in ("Regressor", "Classifier")
        for suffix, module in [("", "scikit.penalised"), ("CV", "scikit.cross_validated")]
    },
    **selection.LAZY,
}
