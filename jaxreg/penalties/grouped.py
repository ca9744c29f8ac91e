"""The elastic net on the Euclidean norm of each column's coefficients across the outputs."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import clip, ratio, square_root
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import total
from jaxreg.penalties.scaled import ScaledPenalty


@pytree
class ScaledGroupPenalty(ScaledPenalty):
    """`l1` and `l2` are the same for all outputs of a column."""

    grouped: ClassVar[bool] = True
    bounded: bool = static(default=False)  # beyond the exclusion of whole columns

    def inner(self, a: Array, b: Array) -> Array:
        """The inner product over each group, repeated for each of its entries."""
        products = (a * b).reshape(*jnp.broadcast_shapes(a.shape, b.shape)[:-1], self.outputs, -1)
        return jnp.tile(total(products, axis=-2), self.outputs)

    def magnitude(self, coef: Array) -> Array:
        return square_root(self.inner(coef, coef))

    def direction(self, coef: Array) -> Array:
        return ratio(coef, self.magnitude(coef))

    def _l1_change(self, old: Array, new: Array) -> Array:
        return ratio((new - old) * (new + old), self.magnitude(new) + self.magnitude(old))

    def _feasible(self, pull: Array, coef: Array | float) -> Array:
        """`pull` without the parts that push against a bound."""
        blocked = ((coef >= self.upper) & (pull > 0)) | ((coef <= self.lower) & (pull < 0))
        return jnp.where(blocked, 0, pull)

    def minimise(self, pull: Array, curvature: Array, lam: Array) -> Array:
        threshold, stiffness = lam[..., None] * self.l1, curvature + lam[..., None] * self.l2
        pull = self._feasible(pull, 0.0)
        share = 1 - ratio(threshold, self.magnitude(pull))
        share = jnp.where(share < 0, 0, share)

        def shrunk(share: Array) -> Array:
            return clip(pull * share / stiffness, self.lower, self.upper)

        if not self.bounded:
            return shrunk(share)

        # A clipped group is shorter, so its norm bends more and the rest shrink further. Bisect
        # for the share at which that is consistent.
        def bisect(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            too_small = (
                self.magnitude(shrunk(middle)) * stiffness * (1 - middle) >= threshold * middle
            )
            return jnp.where(too_small, middle, ends[0]), jnp.where(too_small, ends[1], middle)

        turns = jnp.finfo(pull.dtype).nmant + 4
        return shrunk(lax.fori_loop(0, turns, bisect, (jnp.zeros_like(share), share))[1])

    def violation(self, coef: Array, score: Array, lam: Array) -> Array:
        threshold, size = lam[..., None] * self.l1, self.magnitude(coef)
        net = score - lam[..., None] * self.l2 * coef - threshold * ratio(coef, size)
        excess = self.magnitude(self._feasible(net, coef)) - jnp.where(size == 0, threshold, 0)
        return jnp.where(self.upper > self.lower, excess, -jnp.inf)
