"""R's regression functions as pure, jitted JAX functions."""

import collections.abc as _abc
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
from jaxreg._adapter import calling as _calling, lazy as _lazy
from jaxreg._core import registry as _registry
from jaxreg._core.program import enable_compilation_cache
from jaxreg._core.pytree import pytree, static
from jaxreg._core.result import Result
from jaxreg._core.status import ConvergenceWarning, Rule, Status
from jaxreg.families import *
from jaxreg.io import *
from jaxreg.neighbours import *
from jaxreg.optax import *
from jaxreg.streaming import *
from jaxreg.studies import *

# mypy keeps the first meaning of a name, so it must see the forms that take formulas before these.
MYPY = False
if not MYPY:
    from jaxreg.cv import *
    from jaxreg.inference import *
    from jaxreg.paths import *
    from jaxreg.selection import *

__version__ = "0.1.0"

__all__ = ["ConvergenceWarning", "Result", "Rule", "Status", "enable_compilation_cache"]
__all__ += ["pytree", "static", "with_formula"]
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

_registry.register_serialisers()
io.catalogue.MODELS.update(
    describe=lambda model: _lazy.load("models.saving", "describe")(model),
    restore=lambda kind, fields: _lazy.load("models.saving", "restore")(kind, fields),
)


def with_formula(
    function: _abc.Callable[_lazy.P, _lazy.R],
    *,
    by_row: _abc.Collection[str] = (),
    labels: _abc.Collection[str] = (),
    by_column: _abc.Mapping[str, float] | None = None,
    pad_rows: bool = False,
    pad_columns: bool = False,
) -> _lazy.TakesFormulas[_lazy.P, _lazy.R]:
    """`function`, which then also takes a formula and a data frame, and gives a `Model` for those.

    Args:
        function: Of (X, y, ...), and returns a `Result`. It gets those of `family`, `weights`,
            `offset` and `intercept` that it has parameters for.
        by_row: Its options with a number for each row. They may name a column of the data, and
            lose the rows that the formula leaves out.
        labels: The same for options with a label for each row, which arrive as 0, 1, ...
        by_column: Its options with a value for each column, and that value's default. They may be
            mappings from the names of terms or columns.
        pad_rows: Whether rows of weight 0 leave the fit as it is. Most numbers of rows then share
            a program. The result's fields with an entry for each row keep that padding.
        pad_columns: Whether columns of 0 leave the fit as it is, and only lengthen its `coef`.
    """
    adapter = _calling.Adapter(function, by_row, labels, by_column or {}, pad_rows, pad_columns)
    if pad_rows and not adapter.takes("weights"):
        raise TypeError("pad_rows needs a function that takes weights.")
    return _also(function, "base.Model", adapter)


def _also(
    function: _abc.Callable[_lazy.P, _lazy.R], model: str, adapter: Any = None
) -> _lazy.TakesFormulas[_lazy.P, _lazy.R]:
    adapter, (module, name) = adapter or _calling.ADAPTERS[function.__name__], model.split(".")

    def from_formula(*args: Any, **options: Any) -> Any:
        return _lazy.load(f"models.{module}", name)._from_formula(adapter, *args, **options)

    either = _lazy.taking_formulas(function, from_formula)
    vars(either)["adapter"] = adapter
    return either


# Here, but not in their own packages, these also take a formula and a data frame.
anova = _lazy.taking_formulas(
    inference.anova, lambda *x: _lazy.load("models.unpenalised", "anova")(*x)
)
glm = _also(inference.glm, "unpenalised.GeneralizedLinearModel")
fit_path = _also(paths.fit_path, "penalised.PathModel")
lasso = _also(paths.lasso, "penalised.PathModel")
ridge = _also(paths.ridge, "penalised.PathModel")
elastic_net = _also(paths.elastic_net, "penalised.PathModel")
fit_path_cv = _also(cv.fit_path_cv, "penalised.CrossValidatedModel")
lasso_cv = _also(cv.lasso_cv, "penalised.CrossValidatedModel")
ridge_cv = _also(cv.ridge_cv, "penalised.CrossValidatedModel")
elastic_net_cv = _also(cv.elastic_net_cv, "penalised.CrossValidatedModel")
lasso_ic = _also(selection.lasso_ic, "penalised.CriteriaModel")
ridge_ic = _also(selection.ridge_ic, "penalised.CriteriaModel")
elastic_net_ic = _also(selection.elastic_net_ic, "penalised.CriteriaModel")
lasso_budget = _also(selection.lasso_budget, "penalised.BudgetModel")
adaptive_lasso = _also(selection.adaptive_lasso, "penalised.AdaptiveModel")
adaptive_lasso_cv = _also(selection.adaptive_lasso_cv, "penalised.CrossValidatedAdaptiveModel")
relaxed_lasso = _also(selection.relaxed_lasso, "penalised.RelaxedPathModel")
relaxed_lasso_cv = _also(selection.relaxed_lasso_cv, "penalised.RelaxedModel")
best_subsets = _also(selection.best_subsets, "selection.SubsetModel")
stepwise = _also(selection.stepwise, "selection.SubsetModel")
bootstrap = _also(selection.bootstrap, "selection.BootstrapTable")
selection_frequencies = _also(selection.selection_frequencies, "selection.FrequencyTable")
stability_selection = _also(selection.stability_selection, "selection.FrequencyTable")
debiased_lasso = _also(selection.debiased_lasso, "selection.DebiasedTable")

if MYPY:
    from jaxreg.cv import *  # type: ignore[assignment]
    from jaxreg.inference import *  # type: ignore[assignment]
    from jaxreg.paths import *  # type: ignore[assignment]
    from jaxreg.selection import *  # type: ignore[assignment]
del MYPY

# The names that need an optional package. Each one's module is imported when it is read.
_LAZY = {
    name: module
    for module, names in {
        "formula.design": "Design model_matrix",
        "summary.report": "Summary",
        "models": "Model lm LinearModel GeneralizedLinearModel PathModel CrossValidatedModel "
        "CriteriaModel RelaxedModel SubsetModel BootstrapTable DebiasedTable FrequencyTable",
        "sklearn": "OLSRegressor StabilitySelector {} GLM{} Penalised{} Penalised{}CV Lasso{} "
        "Lasso{}CV Ridge{} Ridge{}CV ElasticNet{} ElasticNet{}CV BestSubsets{} Stepwise{} "
        "AdaptiveLasso{}CV RelaxedLasso{}CV",
    }.items()
    for task in ("Regressor", "Classifier")
    for name in names.replace("{}", task).split()
}

if TYPE_CHECKING:
    from jaxreg.formula.design import Design as Design, model_matrix as model_matrix
    from jaxreg.models import *
    from jaxreg.sklearn import *
    from jaxreg.summary.report import Summary as Summary
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, _lazy.load(_LAZY[name], name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
