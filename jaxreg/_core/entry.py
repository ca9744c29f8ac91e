"""What stands between the caller and every public function and method."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from jaxreg._core import devices
from jaxreg._core.meshes import call_untyped
from jaxreg._core.modes import under_default_modes
from jaxreg._core.precision import in_float64, needs_float64
from jaxreg._core.program import is_plain_call, is_transformed

F = TypeVar("F", bound=Callable[..., Any])

_WITH_ENTRY_POINTS: set[type] = set()


def follows_data() -> bool:
    """Whether a call made here must open the float64 scope itself, if its data need it."""
    return not jax.enable_x64.value and not is_transformed()


def entry_point(function: F) -> F:
    """`function` in its data's precision and on their device, whatever the caller's modes and mesh.

    The data are the arguments X and y if it takes both, and otherwise those without a default.
    """
    parameters = inspect.signature(function).parameters
    data_of = _data_picker(list(parameters.values()))

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if "alpha" in options and "lambdas" in parameters and "alpha" not in parameters:
            raise TypeError(
                "There is no option called 'alpha'. glmnet's alpha is l1_ratio; scikit-learn's is "
                "lambdas."
            )
        # What a `jit` closes over goes wherever that program runs.
        if devices.lie_elsewhere((args, options)) and is_plain_call():
            with devices.default_among(devices.holding((args, options))):
                return in_precision(args, options)
        return in_precision(args, options)

    def in_precision(args: Any, options: Any) -> Any:
        if follows_data() and needs_float64(*data_of(args, options)):
            return in_float64(call_untyped, function, args, options)
        return call_untyped(function, args, options)

    return under_default_modes(cast(F, call))


def _data_picker(parameters: list[inspect.Parameter]) -> Callable[[Any, Any], list[Any]]:
    data = [(k, p) for k, p in enumerate(parameters) if p.default is p.empty]
    rows = [(k, p) for k, p in data if p.name in ("X", "y")]
    data = rows if len(rows) == 2 else data

    def pick(args: Any, options: Any) -> list[Any]:
        found = []
        for position, parameter in data:
            if parameter.kind == parameter.VAR_POSITIONAL:
                found += args[position:]
            elif parameter.kind != parameter.VAR_KEYWORD:
                found.append(
                    args[position] if position < len(args) else options.get(parameter.name)
                )
        return found

    return pick


def add_entry_points(result: type) -> None:
    """Make an entry point of each public method and property of `result` and of its bases."""
    for cls in set(result.__mro__[:-1]) - _WITH_ENTRY_POINTS:
        _WITH_ENTRY_POINTS.add(cls)
        for name, member in list(vars(cls).items()):
            if name.startswith("_") and name != "__add__":
                continue
            if isinstance(member, property) and member.fget:
                setattr(cls, name, property(entry_point(member.fget), doc=member.__doc__))
            elif inspect.isfunction(member):
                setattr(cls, name, entry_point(member))
