"""R's regression functions as pure, jitted JAX functions."""

from jaxreg import (
    _families,
    _inference,
    _neighbours,
    _optimisers,
    _selection,
    _storage,
    _streaming,
    _studies,
)
from jaxreg._base.status import ConvergenceWarning, Status
from jaxreg._cv.api import elastic_net_cv, lasso_cv, ridge_cv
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
from jaxreg._families import *  # noqa: F403
from jaxreg._inference import *  # noqa: F403
from jaxreg._neighbours import *  # noqa: F403
from jaxreg._optimisers import *  # noqa: F403
from jaxreg._path.api import elastic_net, lasso, ridge
from jaxreg._path.result import Path, RidgePath
from jaxreg._path.survival import BaselineHazard, baseline_hazard
from jaxreg._selection import *  # noqa: F403
from jaxreg._storage import *  # noqa: F403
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
