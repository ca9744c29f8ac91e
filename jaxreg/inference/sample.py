"""The arguments of an unpenalised fit."""

from typing import Any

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
