"""Picking one of several fits, in results that may have batch axes."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg.paths.run import still_improving

T = TypeVar("T")


def wants_minimum(rule: str) -> bool:
    """Whether `rule` asks for the best score, and not the simplest fit near it."""
    return inputs.choice("rule", rule, ["min", "1se"]) == "min"


def least(name: str, losses: Array) -> Array:
    """The first position of the least along the last axis, or its length if all are NaN."""
    defined = ~jnp.isnan(losses)
    if losses.ndim == 1 and not inputs.is_traced(losses) and not defined.any():
        cause = ", or the square of y is out of range" if name == "gcv" else ""
        raise ValueError(f"{name} is undefined for every model: there are too few rows{cause}.")
    position = jnp.where(defined, losses, jnp.inf).argmin(-1)
    return jnp.where(defined.any(-1), position, losses.shape[-1]).astype(jnp.int32)


def improves_at_end(lambdas: Any, loss: Any) -> np.ndarray:
    """`still_improving` for a saved result that lacks the field. Its lambdas have any order."""
    lambdas, loss = np.broadcast_arrays(lambdas, loss)
    falling = np.argsort(-lambdas)
    lambdas, loss = (np.take_along_axis(x, falling, -1) for x in (lambdas, loss))
    return np.asarray(still_improving(lambdas, loss))


def pick(stacks: T, index: ArrayLike, batch: tuple[int, ...]) -> T:
    """Entry `index` of the axis after the `batch` axes, in every leaf."""
    position = jnp.broadcast_to(jnp.asarray(index), batch)

    def one(values: Array) -> Array:
        where = position.reshape(*batch, *[1] * (values.ndim - len(batch)))
        fill = False if values.dtype == bool else None
        return jnp.take_along_axis(values, where, len(batch), fill_value=fill).squeeze(len(batch))

    return jax.tree.map(one, stacks)
