"""R's regression functions as pure, jitted JAX functions."""

from typing import TYPE_CHECKING, Any

from jaxreg import (
    cv,
    families,
    inference,
    io,
    neighbours,
    optax,
    paths,
    penalties as penalties,
    selection,
    solvers as solvers,
    streaming,
    studies,
)
from jaxreg._adapter import lazy as _lazy
from jaxreg._core import interchange as _interchange, registry as _registry
from jaxreg._core.cache import enable_compilation_cache
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import ConvergenceWarning, Rule, Status
from jaxreg.cv import *
from jaxreg.families import *
from jaxreg.inference import *
from jaxreg.io import *
from jaxreg.neighbours import *
from jaxreg.optax import *
from jaxreg.paths import *
from jaxreg.selection import *
from jaxreg.streaming import *
from jaxreg.studies import *

__version__ = "0.1.0"

__all__ = ["ConvergenceWarning", "Rule", "Status", "enable_compilation_cache", "pytree", "static"]
__all__ += cv.__all__
__all__ += families.__all__
__all__ += inference.__all__
__all__ += io.__all__
__all__ += neighbours.__all__
__all__ += optax.__all__
__all__ += paths.__all__
__all__ += selection.__all__
__all__ += streaming.__all__
__all__ += studies.__all__

_interchange.register(_registry.classes())
io.catalogue.MODELS.update(
    describe=lambda model: _lazy.load("models.saving.models", "describe")(model),
    restore=lambda kind, fields: _lazy.load("models.saving.models", "restore")(kind, fields),
)

# Here, but not in their own packages, these also take a formula and a data frame.
anova = _lazy.taking_formulas(inference.anova, "models.api")
glm = _lazy.taking_formulas(inference.glm, "models.api")
elastic_net = _lazy.taking_formulas(paths.elastic_net, "models.api")
fit_path = _lazy.taking_formulas(paths.fit_path, "models.api")
fit_path_cv = _lazy.taking_formulas(cv.fit_path_cv, "models.api")
lasso = _lazy.taking_formulas(paths.lasso, "models.api")
ridge = _lazy.taking_formulas(paths.ridge, "models.api")
elastic_net_cv = _lazy.taking_formulas(cv.elastic_net_cv, "models.api")
lasso_cv = _lazy.taking_formulas(cv.lasso_cv, "models.api")
ridge_cv = _lazy.taking_formulas(cv.ridge_cv, "models.api")
for _name in selection.__all__:
    if _name.islower() and _name != "adaptive_weights":
        globals()[_name] = _lazy.taking_formulas(globals()[_name], "models.selection.api")

# The module of each name that needs an optional package. It is imported when the name is read.
_LAZY = {
    "lm": "models.api",
    "model_matrix": "formula.design",
    "Design": "formula.design",
    "LinearModel": "models.linear",
    "GeneralizedLinearModel": "models.generalized",
    "PathModel": "models.penalised",
    "CrossValidatedModel": "models.penalised",
    "Summary": "summary.report",
    **dict.fromkeys(["OLSRegressor", "GLMRegressor", "GLMClassifier"], "sklearn.unpenalised"),
    **{
        f"{penalty}{task}{suffix}": module
        for penalty in ("Lasso", "Ridge", "ElasticNet", "Penalised")
        for task in ("Regressor", "Classifier")
        for suffix, module in [("", "sklearn.penalised"), ("CV", "sklearn.cross_validated")]
    },
    "SubsetModel": "models.selection.subsets",
    **dict.fromkeys(["CriteriaModel", "RelaxedModel"], "models.selection.paths"),
    **dict.fromkeys(
        ["BootstrapTable", "DebiasedTable", "FrequencyTable"], "models.selection.tables"
    ),
    "StabilitySelector": "sklearn.selection",
    **{
        name.format(task): "sklearn.selection"
        for name in ("Stepwise{}", "BestSubsets{}", "AdaptiveLasso{}CV", "RelaxedLasso{}CV")
        for task in ("Regressor", "Classifier")
    },
}

if TYPE_CHECKING:
    from jaxreg.formula.design import Design as Design, model_matrix as model_matrix
    from jaxreg.models.api import lm as lm
    from jaxreg.models.generalized import GeneralizedLinearModel as GeneralizedLinearModel
    from jaxreg.models.linear import LinearModel as LinearModel
    from jaxreg.models.penalised import (
        CrossValidatedModel as CrossValidatedModel,
        PathModel as PathModel,
    )
    from jaxreg.models.selection.paths import (
        CriteriaModel as CriteriaModel,
        RelaxedModel as RelaxedModel,
    )
    from jaxreg.models.selection.subsets import SubsetModel as SubsetModel
    from jaxreg.models.selection.tables import (
        BootstrapTable as BootstrapTable,
        DebiasedTable as DebiasedTable,
        FrequencyTable as FrequencyTable,
    )
    from jaxreg.sklearn.cross_validated import (
        ElasticNetClassifierCV as ElasticNetClassifierCV,
        ElasticNetRegressorCV as ElasticNetRegressorCV,
        LassoClassifierCV as LassoClassifierCV,
        LassoRegressorCV as LassoRegressorCV,
        PenalisedClassifierCV as PenalisedClassifierCV,
        PenalisedRegressorCV as PenalisedRegressorCV,
        RidgeClassifierCV as RidgeClassifierCV,
        RidgeRegressorCV as RidgeRegressorCV,
    )
    from jaxreg.sklearn.penalised import (
        ElasticNetClassifier as ElasticNetClassifier,
        ElasticNetRegressor as ElasticNetRegressor,
        LassoClassifier as LassoClassifier,
        LassoRegressor as LassoRegressor,
        PenalisedClassifier as PenalisedClassifier,
        PenalisedRegressor as PenalisedRegressor,
        RidgeClassifier as RidgeClassifier,
        RidgeRegressor as RidgeRegressor,
    )
    from jaxreg.sklearn.selection import (
        AdaptiveLassoClassifierCV as AdaptiveLassoClassifierCV,
        AdaptiveLassoRegressorCV as AdaptiveLassoRegressorCV,
        BestSubsetsClassifier as BestSubsetsClassifier,
        BestSubsetsRegressor as BestSubsetsRegressor,
        RelaxedLassoClassifierCV as RelaxedLassoClassifierCV,
        RelaxedLassoRegressorCV as RelaxedLassoRegressorCV,
        StabilitySelector as StabilitySelector,
        StepwiseClassifier as StepwiseClassifier,
        StepwiseRegressor as StepwiseRegressor,
    )
    from jaxreg.sklearn.unpenalised import (
        GLMClassifier as GLMClassifier,
        GLMRegressor as GLMRegressor,
        OLSRegressor as OLSRegressor,
    )
    from jaxreg.summary.report import Summary as Summary
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, _lazy.load(_LAZY[name], name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
