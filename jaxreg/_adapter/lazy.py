"""Load the wrapper when it is first used, and name the extra that a missing package is in."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, Protocol, TypeVar, overload

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_ALSO = "A formula and a data frame may stand for X and y, and models from those for fits."
_EXTRAS = {
    "formulaic": "formulas",
    "pandas": "formulas",
    "scipy": "formulas",
    "matplotlib": "plots",
    "sklearn": "sklearn",
}


@contextlib.contextmanager
def optional(what: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _EXTRAS:
            raise
        advice = f'pip install "jaxreg[{_EXTRAS[package]}]"'
        raise ImportError(f"{what} needs {package}, which is not installed: {advice}") from error


def load(module: str, name: str) -> Any:
    """`module` is relative to `jaxreg`."""
    with optional("Plotting" if "plot" in module else "This part of jaxreg"):
        return getattr(importlib.import_module(f"jaxreg.{module}"), name)


class TakesFormulas(Protocol[P, R]):
    """A function of arrays that also takes a formula and a data frame, and then gives a model."""

    @overload
    def __call__(self, formula: str, data: Any, *args: Any, **options: Any) -> Any: ...
    @overload
    def __call__(self, *args: P.args, **options: P.kwargs) -> R: ...


def taking_formulas(function: Callable[P, R], module: str) -> TakesFormulas[P, R]:
    """`function`, which hands a formula or a fitted model to its namesake in `module`."""

    @functools.wraps(function)
    def either(*args: Any, **options: Any) -> Any:
        first = args[0] if args else options.get("formula")
        if isinstance(first, str) or getattr(type(first), "is_model", False):
            return load(module, function.__name__)(*args, **options)
        return function(*args, **options)

    either.__doc__ = f"{inspect.getdoc(function)}\n\n{_ALSO}"
    either.__module__ = "jaxreg"  # where pickle will look for it
    return either
