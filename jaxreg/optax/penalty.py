"""A penalty and its strength, on one array of parameters."""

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
from jaxreg._core.status import RULES, Rule, first_broken, raise_if_broken
from jaxreg.penalties.base import KINK_RULE, BasePenalty, as_penalty, rule_for_groups
from jaxreg.penalties.elastic_net import ElasticNet
from jaxreg.penalties.scaled import Curve, ScaledGroupPenalty, ScaledPenalty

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
        penalty: Any `BasePenalty`, in place of the elastic net. Its groups label the first axis.
    """

    strength: Any
    l1_ratio: Any = 1.0
    penalty_factor: Any = 1.0
    lower: Any = None
    upper: Any = None
    group_axis: int | None = static(default=None)
    penalty: BasePenalty | None = None

    @property
    def _kind(self) -> BasePenalty:
        return ElasticNet(self.l1_ratio) if self.penalty is None else self.penalty

    def _rules(self, first: Any, ndim: int) -> tuple[tuple[Rule, ...], dict[str, Any]]:
        """With what they apply to. `first` is as from `as_penalty`."""
        kink = self._kind.kink(self.strength.dtype)
        arguments = vars(self) | vars(self._kind) | {"penalty": kink}
        shape = np.shape(self.penalty_factor)
        by_row = first is not None and len(shape) == ndim and shape[:1] == first.shape
        last = (rule_for_groups(first),) if by_row else ()
        return (*self._kind.rules(), KINK_RULE, *_RULES, *last), arguments

    def _first(self, leaf: Array) -> Any:
        """For each index of the first axis, the first in its group."""
        return None if self.penalty is None else as_penalty(self.penalty, (*leaf.shape, 1)[0])[1]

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
            if value is not None and field not in ("group_axis", "penalty"):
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
        first = self._first(leaf)
        if self.penalty is not None:
            if not inputs.is_traced(self.l1_ratio) and np.asarray(self.l1_ratio) != 1:
                raise TypeError("Pass either penalty or l1_ratio, not both.")
            arrays["penalty"] = inputs.parameters("penalty", self.penalty, dtype)
        rules, arguments = dataclasses.replace(self, **arrays)._rules(first, leaf.ndim)
        if not inputs.is_traced(first):
            raise_if_broken(rules, {k: x for k, x in arguments.items() if not inputs.is_traced(x)})
        return dataclasses.replace(self, **jax.device_put(arrays))

    @under_default_modes
    def step(self, start: Array, move: Array, size: Array) -> Array:
        """The proximal point after `move`, which is minus `size` times a gradient.

        A bad value in the penalty gives NaN.
        """
        axis, first, factor = self.group_axis, self._first(start), self.penalty_factor
        # A norm has a proximal operator in closed form only if its entries share one step.
        common = size if axis is None else size.min(axis, keepdims=True)
        if first is not None:
            common = jnp.broadcast_to(common, start.shape)
            common = common.at[first].min(common)[first]
            count = jnp.zeros(len(first), move.dtype).at[first].add(1)[first]
            factor = factor * jnp.sqrt(count).reshape(-1, *[1] * (start.ndim - 1))
        if common is not size:
            move, size = move * ratio(common, size), common

        def flat(values: ArrayLike, dtype: Any = move.dtype) -> Array:
            full = jnp.broadcast_to(jnp.asarray(values, dtype), start.shape)
            return (full if axis is None else jnp.moveaxis(full, axis, 0)).ravel()

        kind: Any = ScaledPenalty
        bounded = self.lower is not None or self.upper is not None
        if first is not None:
            group = jnp.arange(start.size, dtype=jnp.int32).reshape(start.shape)[first]
            group = flat(group if axis is None else group.min(axis, keepdims=True), jnp.int32)
            kind = functools.partial(
                ScaledGroupPenalty, group=group, n_groups=start.size, bounded=bounded
            )
        elif axis is not None:
            kind = functools.partial(ScaledGroupPenalty, outputs=start.shape[axis], bounded=bounded)
        excluded = jnp.isinf(factor)
        factor = jnp.where(excluded, 0, factor)
        unit = kind(
            l1=flat(size * factor),
            l2=flat(size * factor),
            lower=flat(-jnp.inf if self.lower is None else self.lower),
            upper=flat(jnp.inf if self.upper is None else self.upper),
            curve=Curve(self._kind, flat(factor), flat(1), flat(size)),
        )
        penalty = self._kind.scaled(unit).exclude(flat(excluded) > 0)
        point = penalty.prox(
            flat(start + move), jnp.ones((), move.dtype), jnp.asarray(self.strength)
        )
        point = nan_if(first_broken(*self._rules(first, start.ndim)) != 0, point)
        if axis is None:
            return point.reshape(start.shape)
        return jnp.moveaxis(point.reshape(jnp.moveaxis(start, axis, 0).shape), 0, axis)


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    try:
        return np.broadcast_shapes(shape, target) == target
    except ValueError:
        return False
