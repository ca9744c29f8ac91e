"""Model selection from a formula. This file is read by `import jaxreg`, so it imports nothing."""

# Public names, and their modules relative to `jaxreg._estimators`.
LAZY = {
    "SubsetModel": "selection.subsets",
    **dict.fromkeys(["CriteriaModel", "RelaxedModel"], "selection.paths"),
    **dict.fromkeys(["BootstrapTable", "DebiasedTable", "FrequencyTable"], "selection.tables"),
    "StabilitySelector": "selection.scikit",
    **{
        name.format(task): "selection.scikit"
        for name in ("Stepwise{}", "BestSubsets{}", "AdaptiveLasso{}CV", "RelaxedLasso{}CV")
        for task in ("Regressor", "Classifier")
    },
}
# Public functions of arrays that hand a formula to their namesake in such a module.
FORMULA_FORMS = dict.fromkeys(
    [
        *("stepwise", "best_subsets", "lasso_ic", "ridge_ic", "elastic_net_ic", "lasso_budget"),
        *("adaptive_lasso", "adaptive_lasso_cv", "relaxed_lasso", "relaxed_lasso_cv"),
        *("bootstrap", "selection_frequencies", "stability_selection", "debiased_lasso"),
    ],
    "selection.api",
)
