"""Load the wrapper when it is first used, and name the extra that a missing package is in."""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, overload

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_ALSO = "A formula and a data frame may stand for X and y, and models from those for fits."
_EXTRAS = dict.fromkeys(["formulaic", "pandas", "scipy"], "formulas")
_EXTRAS |= {"matplotlib": "plots", "sklearn": "sklearn"}


def load(module: str, name: str) -> Any:
    """`module` is relative to `jaxreg`. Only `jaxreg` itself may load one of a later layer."""
    try:
        return getattr(importlib.import_module(f"jaxreg.{module}"), name)
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _EXTRAS:
            raise
        what = "Plotting" if "plot" in module else "This part of jaxreg"
        advice = f'pip install "jaxreg[{_EXTRAS[package]}]"'
        raise ImportError(f"{what} needs {package}, which is not installed: {advice}") from error


class TakesFormulas(Protocol[P, R]):
    """A function of arrays that also takes a formula and a data frame, and then gives a model."""

    @overload
    def __call__(self, formula: str, data: Any, *args: Any, **options: Any) -> Any: ...
    @overload
    def __call__(self, *args: P.args, **options: P.kwargs) -> R: ...


def taking_formulas(function: Callable[P, R], other: Callable[..., Any]) -> TakesFormulas[P, R]:
    """`function`, which hands a call with a formula or a fitted model to `other`."""

    @functools.wraps(function)
    def either(*args: Any, **options: Any) -> Any:
        first = args[0] if args else options.get("formula")
        is_other = isinstance(first, str) or getattr(type(first), "is_model", False)
        return other(*args, **options) if is_other else function(*args, **options)

    either.__doc__ = f"{inspect.getdoc(function) or ''}\n\n{_ALSO}"
    if str(either.__module__).startswith("jaxreg."):
        either.__module__ = "jaxreg"  # where pickle will look for it
    return either
