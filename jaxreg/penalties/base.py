"""What a penalty is: the cost of a coefficient's size, from which the rest follows."""

import abc
import dataclasses
from typing import Any, ClassVar, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.numeric import bisect, elementwise_slope
from jaxreg._core.status import Rule, Status
from jaxreg.penalties.scaled import ScaledPenalty

Form: TypeAlias = Literal["l1", "l2"] | None

KINK_RULE = Rule(
    "penalty",
    Status.BAD_PENALTY,
    "have a slope at 0 that is finite and not negative",
    lambda slope: (slope >= 0) & (slope < 1e7),
)


class BasePenalty(abc.ABC):
    """The sum of `value(size, lam)` over the coefficients, or over groups of them.

    A subclass must be a pytree (see `jaxreg.pytree`), and needs only `value`. Its numbers are
    leaves, so that they can be batched and differentiated. Standardisation, penalty factors,
    bounds and the intercept are dealt with for it.

    Attributes:
        convex: If False, a fit is a stationary point, reached from the fit at the lambda before.
    """

    convex: ClassVar[bool] = True
    ridge_over_sd: ClassVar[bool] = False  # see `ElasticNet`

    @abc.abstractmethod
    def value(self, size: Array, lam: Array) -> Array:
        """The cost of each entry of `size`. It must not fall, and must have a continuous slope.

        Args:
            size: The absolute values of the standardised coefficients, or the Euclidean norms of
                their groups.
            lam: Positive, and of the same shape: lambda times each one's penalty factor, and times
                the root of the number of its columns.
        """

    def blocks(self) -> Any:
        """(p,) a number for each column, equal within a group. None if each stands alone."""
        return None

    def rules(self) -> tuple[Rule, ...]:
        """Conditions on this penalty's fields, by their names."""
        return ()

    def check(self, p: int) -> "BasePenalty":
        """Raise if a shape does not suit p columns. Returns the penalty that is to be used."""
        return self

    @property
    def form(self) -> Form:
        """Whether this is known, while tracing, to be the lasso or ridge."""
        return None

    def slope(self, size: Array, lam: Array) -> Array:
        """The derivative of `value` in `size`; at 0, from the right."""
        # At 0 itself, JAX would average the two sides of a `maximum` or a `clip`.
        tiny = jnp.finfo(size.dtype).tiny
        slope = elementwise_slope(
            lambda t: self.value(t, lam), jnp.where(size == 0, tiny**0.5, size)
        )
        return jnp.where((size == 0) & (jnp.abs(slope) < tiny**0.2 * lam), 0, slope)

    def kink(self, dtype: Any) -> Any:
        """The slope at 0 when `lam` is 1, which sets the top of an automatic grid."""
        return self.slope(jnp.zeros((), dtype), jnp.ones((), dtype))

    def prox(self, size: Array, step: Array, lam: Array) -> Array:
        """The t >= 0 that minimises (t - size)^2 / 2 + step * value(t, lam).

        It is found by bisection. Override it with a closed form to speed up optax and the
        proximal gradient solver.
        """

        def excess(t: Array) -> Array:
            return t + step * self.slope(t, lam) - size

        zeros = jnp.zeros_like(size)
        root = lax.stop_gradient(bisect(lambda t: excess(t) <= 0, zeros, size))
        # A Newton step from there gives the derivatives.
        rate = lax.stop_gradient(elementwise_slope(excess, root))
        root -= excess(root) / jnp.where(rate > 0, rate, 1)
        return jnp.where(excess(zeros) >= 0, 0, jnp.maximum(root, 0))

    def scaled(self, unit: ScaledPenalty) -> ScaledPenalty:
        """This penalty in a solver's coordinates, given the weights there of `L1` and `L2`.

        Override it only for a penalty that `value` cannot express.
        """
        l1 = self.kink(unit.l1.dtype) * unit.l1
        return dataclasses.replace(unit, l1=l1, l2=jnp.zeros_like(l1))


def as_penalty(penalty: Any, p: int) -> tuple[BasePenalty, Any]:
    """Checked; and if it has groups, the first column of each column's group."""
    if isinstance(penalty, type):
        raise TypeError(f"penalty must be an instance: pass {penalty.__name__}().")
    if not isinstance(penalty, BasePenalty):
        raise TypeError(
            "penalty must be L1(), L2() or ElasticNet(l1_ratio) of jaxreg.penalties, or another "
            f"BasePenalty, not {penalty!r}."
        )
    if any(leaf is penalty for leaf in jax.tree.leaves(penalty)):
        raise TypeError("penalty must be a pytree: decorate its class with jaxreg.pytree.")
    penalty = penalty.check(p)
    if (labels := penalty.blocks()) is None:
        return penalty, None
    labels = inputs.vector("The penalty's groups", labels, p, "column")
    if inputs.is_traced(labels):
        _, first, group = jnp.unique(labels, return_index=True, return_inverse=True, size=p)
    else:
        group = inputs.labels("The penalty's groups", labels, p)[1]
        first = np.unique(group, return_index=True)[1]
    return penalty, first[group].astype(np.int32)


def rule_for_groups(first: Any) -> Rule:
    """`first` is as from `as_penalty`."""
    same = "be the same for all columns of a group"
    return Rule("penalty_factor", Status.BAD_PENALTY_FACTOR, same, lambda v: v == v[first])
