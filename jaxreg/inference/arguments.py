"""The arguments of an unpenalised fit, and of its methods for batches of fits and responses."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import RULES
from jaxreg.families import Gaussian

LEAST_SQUARES_RULES = Gaussian().rules() + RULES


@pytree
class Observations:
    X: Array
    y: Array
    weights: Array | None
    offset: Array | None
    intercept: bool = static()

    @staticmethod
    def of(X: Any, y: Any, weights: Any, offset: Any, intercept: bool) -> "Observations":
        """From an X, a y and an offset whose shapes have been checked."""
        dtype = inputs.float_dtype(X, y)
        if weights is not None:
            weights = inputs.as_dtype(inputs.vector("weights", weights, X.shape[0], "row"), dtype)
        return Observations(
            y=inputs.as_dtype(y, dtype),
            weights=weights,
            offset=None if offset is None else inputs.as_dtype(offset, dtype),
            intercept=inputs.flag("intercept", intercept),
            X=inputs.as_dtype(X, dtype),
        )


def responses(y: ArrayLike, n: int) -> Any:
    """(n,) for one response, or (n, m) for several."""
    array = inputs.numbers("y", y)
    if array.ndim == 2 and array.shape[0] == n and array.shape[1] > 1:
        return array
    return inputs.vector("y", array, n, "row")


R = TypeVar("R")


class Argument(NamedTuple):
    """An array that a batch may share, or hold one of for each member."""

    name: str
    value: Any
    ndim: int  # for one fit


def per_fit(function: Callable[..., R], fit: Any, *arguments: Argument, **options: Any) -> R:
    """Jitted `function(fit, *values, **options)`. Batch axes come first, and responses last."""
    batch, own = fit.status.shape, []
    for name, value, ndim in arguments:
        leading = () if value is None else value.shape[: value.ndim - ndim]
        if leading not in [(), batch]:
            raise ValueError(f"{name} has batch axes {leading}, but the fit has {batch}.")
        own.append(bool(leading))
    values = [argument.value for argument in arguments]
    family_type = type(getattr(fit, "family", None))  # as in `PathSpec`
    return _mapped(function, tuple(own), tuple(options.items()), family_type, fit, *values)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _mapped(
    function: Callable[..., R], own: tuple[bool, ...], options: Any, _: type, fit: Any, *values: Any
) -> R:
    def for_member(fit: Any, *values: Any) -> R:
        fields = {name: getattr(fit, name) for name in fit.per_response}
        if not fields:
            return function(fit, *values, **dict(options))

        def for_response(fields: dict[str, Any]) -> R:
            return function(dataclasses.replace(fit, **fields), *values, **dict(options))

        last_first = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), fields)
        return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), jax.vmap(for_response)(last_first))

    mapped = for_member
    for _ in fit.status.shape:
        mapped = jax.vmap(mapped, in_axes=(0, *(0 if each else None for each in own)))
    return mapped(fit, *values)


def derived(function: Callable[[Any], R]) -> R:
    """A property written for one fit to one response, and computed when it is read."""
    getter = property(lambda fit: per_fit(function, fit), doc=function.__doc__)
    return getter  # type: ignore[return-value]
