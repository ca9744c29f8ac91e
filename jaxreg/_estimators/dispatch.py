"""Functions and results as `jaxreg` exports them: as entry points, and taking formulas too."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from jaxreg import _inference
from jaxreg._base.entry import add_entry_points, entry_point
from jaxreg._base.modes import under_default_modes
from jaxreg._cv import api as _cv
from jaxreg._cv.schemes import Scheme
from jaxreg._estimators import selection
from jaxreg._estimators.lazy import taking_formulas
from jaxreg._families import Family
from jaxreg._optimisers import Penalty
from jaxreg._path import api as _path

_MODULE = "models.api"

anova = taking_formulas(entry_point(_inference.anova), _MODULE)
glm = taking_formulas(entry_point(_inference.glm), _MODULE)
lasso = taking_formulas(entry_point(_path.lasso), _MODULE)
ridge = taking_formulas(entry_point(_path.ridge), _MODULE)
elastic_net = taking_formulas(entry_point(_path.elastic_net), _MODULE)
lasso_cv = taking_formulas(entry_point(_cv.lasso_cv), _MODULE)
ridge_cv = taking_formulas(entry_point(_cv.ridge_cv), _MODULE)
elastic_net_cv = taking_formulas(entry_point(_cv.elastic_net_cv), _MODULE)


# These fit no data that they are given at once, or must return arrays that stay on their devices.
_OWN_PRECISION = {
    *("enable_compilation_cache", "load", "moments_of_chunks", "proximal"),
    *("save", "shard_batch", "shard_rows", "simulate"),
}


def exported(namespace: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The public form of each function in `names`. Result classes get theirs in place."""
    public = {name: namespace[name] for name in names}
    add_entry_points(
        cls
        for cls in public.values()
        if isinstance(cls, type)
        and dataclasses.is_dataclass(cls)
        and not issubclass(cls, (Family, Scheme, Penalty))
    )
    forms = {}
    for name, function in public.items():
        if inspect.isfunction(function) and function.__module__ != "jaxreg":
            form = (under_default_modes if name in _OWN_PRECISION else entry_point)(function)
            form.__module__ = "jaxreg"  # where pickle will look for it
            module = selection.FORMULA_FORMS.get(name)
            forms[name] = taking_formulas(form, module) if module else form
    return forms
