"""R's regression functions as pure, jitted JAX functions."""

from typing import TYPE_CHECKING, Any

from jaxreg import (
    _estimators,
    _families,
    _inference,
    _neighbours,
    _optimisers,
    _selection,
    _storage,
    _streaming,
    _studies,
)
from jaxreg._base import interchange as _interchange
from jaxreg._base.status import ConvergenceWarning, Status
from jaxreg._cv.result import CrossValidation
from jaxreg._cv.schemes import (
    ForwardInTime,
    GroupKFold,
    HoldOut,
    KFold,
    Labels,
    LeaveOneOut,
    LeaveQOut,
)
from jaxreg._estimators import dispatch as _dispatch, lazy as _lazy
from jaxreg._estimators.cache import enable_compilation_cache
from jaxreg._estimators.dispatch import (
    anova,
    elastic_net,
    elastic_net_cv,
    glm,
    lasso,
    lasso_cv,
    ridge,
    ridge_cv,
)
from jaxreg._families import *  # noqa: F403
from jaxreg._inference import *  # type: ignore[assignment]  # noqa: F403
from jaxreg._neighbours import *  # noqa: F403
from jaxreg._optimisers import *  # noqa: F403
from jaxreg._path.result import Path, RidgePath
from jaxreg._path.survival import BaselineHazard, baseline_hazard
from jaxreg._selection import *  # noqa: F403
from jaxreg._storage import *  # noqa: F403
from jaxreg._storage import catalogue as _catalogue
from jaxreg._streaming import *  # noqa: F403
from jaxreg._studies import *  # noqa: F403

__all__ = [
    "BaselineHazard",
    "ConvergenceWarning",
    "CrossValidation",
    "ForwardInTime",
    "GroupKFold",
    "HoldOut",
    "KFold",
    "Labels",
    "LeaveOneOut",
    "LeaveQOut",
    "Path",
    "RidgePath",
    "Status",
    "baseline_hazard",
    "elastic_net",
    "elastic_net_cv",
    "enable_compilation_cache",
    "lasso",
    "lasso_cv",
    "ridge",
    "ridge_cv",
]
__all__ += _families.__all__
__all__ += _inference.__all__
__all__ += _neighbours.__all__
__all__ += _optimisers.__all__
__all__ += _selection.__all__
__all__ += _storage.__all__
__all__ += _streaming.__all__
__all__ += _studies.__all__

# The imports of * above bring the forms for arrays alone.
anova, glm = _dispatch.anova, _dispatch.glm  # noqa: F811
globals().update(_dispatch.exported(globals(), __all__))
_interchange.register(_catalogue.classes())

# These need optional packages. They load when first used, and so are no part of `__all__`.
if TYPE_CHECKING:
    from jaxreg._estimators.formulas.design import Design as Design, model_matrix as model_matrix
    from jaxreg._estimators.models.api import lm as lm
    from jaxreg._estimators.models.generalized import (
        GeneralizedLinearModel as GeneralizedLinearModel,
    )
    from jaxreg._estimators.models.linear import LinearModel as LinearModel
    from jaxreg._estimators.models.penalised import (
        CrossValidatedModel as CrossValidatedModel,
        PathModel as PathModel,
    )
    from jaxreg._estimators.scikit.cross_validated import (
        ElasticNetClassifierCV as ElasticNetClassifierCV,
        ElasticNetRegressorCV as ElasticNetRegressorCV,
        LassoClassifierCV as LassoClassifierCV,
        LassoRegressorCV as LassoRegressorCV,
        RidgeClassifierCV as RidgeClassifierCV,
        RidgeRegressorCV as RidgeRegressorCV,
    )
    from jaxreg._estimators.scikit.penalised import (
        ElasticNetClassifier as ElasticNetClassifier,
        ElasticNetRegressor as ElasticNetRegressor,
        LassoClassifier as LassoClassifier,
        LassoRegressor as LassoRegressor,
        RidgeClassifier as RidgeClassifier,
        RidgeRegressor as RidgeRegressor,
    )
    from jaxreg._estimators.scikit.unpenalised import (
        GLMClassifier as GLMClassifier,
        GLMRegressor as GLMRegressor,
        OLSRegressor as OLSRegressor,
    )
    from jaxreg._estimators.selection.paths import (
        CriteriaModel as CriteriaModel,
        RelaxedModel as RelaxedModel,
    )
    from jaxreg._estimators.selection.scikit import (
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
    from jaxreg._estimators.selection.subsets import SubsetModel as SubsetModel
    from jaxreg._estimators.selection.tables import (
        BootstrapTable as BootstrapTable,
        DebiasedTable as DebiasedTable,
        FrequencyTable as FrequencyTable,
    )
    from jaxreg._estimators.summaries.report import Summary as Summary
else:

    def __getattr__(name: str) -> Any:
        if name not in _estimators.LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, _lazy.load(_estimators.LAZY[name], name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_estimators.LAZY})
