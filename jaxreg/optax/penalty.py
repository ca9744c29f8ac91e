"""The elastic-net penalty on one array of parameters."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.modes import under_default_modes
from jaxreg._core.numeric import nan_if, ratio
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import RULES, first_broken, raise_if_broken
from jaxreg.penalties import scaled as solvers
from jaxreg.penalties.grouped import ScaledGroupPenalty

_RULES = tuple(
    rule._replace(argument="strength") if rule.argument == "lambdas" else rule for rule in RULES
)


@pytree
class Penalty:
    """strength * sum_j v_j (l1_ratio |w_j| + (1 - l1_ratio) w_j^2 / 2), on lower <= w <= upper.

    Args:
        strength: The lambda of `elastic_net` with `standardize=False`, or an optax schedule of it.
        l1_ratio: 1 is the lasso and 0 is ridge.
        penalty_factor: v above. 0 leaves an entry unpenalised, and infinity holds it at 0.
        lower, upper: Bounds, which must enclose 0. They and v broadcast to the array.
        group_axis: Penalise the Euclidean norms along this axis, whose entries then vanish
            together: 1 drops whole inputs of an (inputs, outputs) matrix.
    """

    strength: Any
    l1_ratio: Any = 1.0
    penalty_factor: Any = 1.0
    lower: Any = None
    upper: Any = None
    group_axis: int | None = static(default=None)

    @under_default_modes
    def checked(self, name: str, leaf: Array) -> Self:
        """With arrays that suit `leaf`. Raises if a shape is wrong, or a concrete value."""
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            raise TypeError(f"params{name} is penalised, so it must be real floats: {leaf.dtype}.")
        axis, dtype = self.group_axis, inputs.float_dtype(leaf)
        if axis is not None and not -leaf.ndim <= axis < leaf.ndim:
            raise ValueError(f"params{name} has shape {leaf.shape}, and so no group_axis {axis}.")
        arrays: dict[str, Any] = {}
        for field, value in vars(self).items():
            if value is not None and field != "group_axis":
                read = inputs.scalar if field in ("strength", "l1_ratio") else inputs.numbers
                arrays[field] = inputs.as_dtype(read(field, value), dtype)
                allowed = list(leaf.shape)
                if field == "penalty_factor" and axis is not None:
                    allowed[axis] = 1  # one for the whole group
                if not _broadcasts(arrays[field].shape, tuple(allowed)):
                    raise ValueError(
                        f"{field} for params{name} must broadcast to {tuple(allowed)}, but has "
                        f"shape {arrays[field].shape}."
                    )
        raise_if_broken(_RULES, {k: x for k, x in arrays.items() if not inputs.is_traced(x)})
        return dataclasses.replace(self, **jax.device_put(arrays))

    @under_default_modes
    def step(self, start: Array, move: Array, size: Array) -> Array:
        """The proximal point after `move`, which is minus `size` times a gradient.

        A bad value in the penalty gives NaN.
        """
        axis = self.group_axis
        if axis is not None:
            # A norm has a proximal operator in closed form only if its entries share one step.
            common = size.min(axis, keepdims=True)
            move, size = move * ratio(common, size), common

        def flat(values: ArrayLike) -> Array:
            full = jnp.broadcast_to(jnp.asarray(values, move.dtype), start.shape)
            return (full if axis is None else jnp.moveaxis(full, axis, 0)).ravel()

        excluded = jnp.isinf(self.penalty_factor)
        weight = flat(size * jnp.where(excluded, 0, self.penalty_factor))
        bounded = self.lower is not None or self.upper is not None
        kind: Any = solvers.ScaledPenalty
        if axis is not None:
            kind = functools.partial(ScaledGroupPenalty, bounded=bounded, outputs=start.shape[axis])
        penalty = kind(
            l1=self.l1_ratio * weight,
            l2=(1 - self.l1_ratio) * weight,
            lower=flat(-jnp.inf if self.lower is None else self.lower),
            upper=flat(jnp.inf if self.upper is None else self.upper),
            **dict.fromkeys(["lambda_unit", "score_scale", "tol"]),  # these judge convergence
        ).exclude(flat(excluded) > 0)
        point = penalty.minimise(flat(start + move), 1, jnp.asarray(self.strength))
        point = nan_if(first_broken(_RULES, vars(self)) != 0, point)
        if axis is None:
            return point.reshape(start.shape)
        return jnp.moveaxis(point.reshape(jnp.moveaxis(start, axis, 0).shape), 0, axis)


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    try:
        return np.broadcast_shapes(shape, target) == target
    except ValueError:
        return False
