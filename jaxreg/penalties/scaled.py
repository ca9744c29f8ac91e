"""The elastic-net penalty with bounds, in the solvers' coordinates, and the test of optimality."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import clip, eps, once
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import max_abs, total


@pytree
class ScaledPenalty:
    """lam * sum(l1 |coef| + l2 coef^2 / 2), on lower <= coef <= upper.

    Methods take `coef` and `score` of shape (..., p), and `lam` of shape (...). `score` is minus
    the gradient of the loss alone. A column is excluded by bounds of 0 on both sides.
    """

    grouped: ClassVar[bool] = False
    l1: Array  # (p,)
    l2: Array  # (p,)
    lower: Array  # (p,)
    upper: Array  # (p,)
    lambda_unit: Array  # (p,) the size of a score that is 1 in the user's objective
    score_scale: Array  # () the largest score at coef = 0
    tol: Array  # ()
    roundoff: float = static(default=4)  # a score's error, in eps per unit of the terms it sums
    outputs: int = static(default=1)  # p counts each column once for each

    def _map_coordinates(self, function: Callable[[Array], Array]) -> Self:
        names = ("l1", "l2", "lower", "upper", "lambda_unit")
        changed: dict[str, Any] = {name: function(getattr(self, name)) for name in names}
        return dataclasses.replace(self, **changed)

    def coordinates(self, columns: Array) -> Array:
        """The coordinates that belong to `columns`."""
        starts = jnp.arange(0, len(self.l1), len(self.l1) // self.outputs, dtype=columns.dtype)
        return (starts[:, None] + columns).ravel()

    def restrict(self, coordinates: Array) -> Self:
        return self._map_coordinates(lambda values: values[coordinates])

    def block(self, j: Array, width: int) -> Self:
        """The penalty on `width` coordinates that are updated together, without a gather."""
        return self._map_coordinates(
            lambda values: lax.dynamic_index_in_dim(
                values.reshape(width, -1), j, 1, False, allow_negative_indices=False
            )
        )

    def loose(self, lam: Array) -> Array:
        """Which coefficients have neither a penalty nor a bound."""
        return (lam * (self.l1 + self.l2) == 0) & jnp.isinf(self.lower) & jnp.isinf(self.upper)

    def stricter(self, factor: float) -> Self:
        """With a tolerance that leaves a margin for a later check."""
        return dataclasses.replace(self, tol=self.tol / factor, roundoff=self.roundoff / 2)

    def exclude(self, excluded: Array) -> Self:
        lower, upper = (jnp.where(excluded, 0, bound) for bound in (self.lower, self.upper))
        return dataclasses.replace(self, lower=lower, upper=upper)

    def inner(self, a: Array, b: Array) -> Array:
        """For each coordinate, the inner product over those that it is penalised with."""
        return a * b

    def magnitude(self, coef: Array) -> Array:
        return jnp.abs(coef)

    def direction(self, coef: Array) -> Array:
        """The gradient of `magnitude`."""
        return jnp.sign(coef)

    def gradient(self, coef: Array, lam: Array) -> Array:
        """Of the penalty, along the `moving` coefficients."""
        return lam[..., None] * (self.l1 * self.direction(coef) + self.l2 * coef)

    def moving(self, coef: Array, lam: Array) -> Array:
        """Which coefficients are neither at a kink of the penalty nor at a bound."""
        smooth = (self.magnitude(coef) > 0) | (lam[..., None] * self.l1 == 0)
        return smooth & (coef > self.lower) & (coef < self.upper)

    def pinned(self, coef: Array) -> Array:
        """The coefficients that are not `moving`, as a function of the bounds."""
        return jnp.where(coef == 0, 0, jnp.where(coef > 0, self.upper, self.lower))

    def _l1_change(self, old: Array, new: Array) -> Array:
        return jnp.abs(new) - jnp.abs(old)

    def change(self, old: Array, new: Array, lam: Array) -> Array:
        """(...) the penalty at `new` less that at `old`, accurate even when they are close."""
        ridge = self.l2 * (new - old) * (new + old) / 2
        return lam * total(self.l1 * self._l1_change(old, new) + ridge)

    def minimise(self, pull: Array, curvature: Array, lam: Array) -> Array:
        """The proximal step: argmin of curvature * coef^2 / 2 - pull * coef + penalty."""
        threshold = lam[..., None] * self.l1
        shrunk = pull - clip(pull, -threshold, threshold)
        return clip(shrunk / (curvature + lam[..., None] * self.l2), self.lower, self.upper)

    def balance(self, coef: Array, l1: Array) -> tuple[Array, Array]:
        """The interval of scores, net of the ridge term, that L1 weights `l1` hold at `coef`."""
        floor = jnp.where(coef <= self.lower, -jnp.inf, jnp.where(coef > 0, l1, -l1))
        ceiling = jnp.where(coef >= self.upper, jnp.inf, jnp.where(coef < 0, -l1, l1))
        return floor, ceiling

    def violation(self, coef: Array, score: Array, lam: Array) -> Array:
        """(..., p) how far each score lies outside its interval; negative inside it."""
        floor, ceiling = self.balance(coef, lam[..., None] * self.l1)
        net = score - lam[..., None] * self.l2 * coef
        return jnp.where(floor - net > net - ceiling, floor - net, net - ceiling)

    def rounding(self, coef: Array) -> Array:
        """(...) the error in a computed score."""
        size = total(jnp.abs(coef))
        if coef.dtype == jnp.float32:
            # Here the floor often decides, and the errors of many terms add as a random walk.
            size = jnp.minimum(size, 2 * jnp.sqrt(total(coef * coef)))
        # Coefficients past this size mark a breakdown, which must not loosen the test for itself.
        size = jnp.minimum(size, eps(coef) ** -0.5)
        return once(self.roundoff * eps(coef) * (1 + size))

    def allowance(self, coef: Array, lam: Array) -> Array:
        """(..., p) the largest violation that counts as converged: tol * lambda, within limits.

        A huge lambda must not excuse unpenalised columns, and a tiny one must not ask for more
        than rounding leaves.
        """
        rounding = self.rounding(coef)[..., None]
        wanted = self.tol * lam[..., None] * self.lambda_unit
        most = self.tol * self.score_scale
        wanted = jnp.where(wanted > most, most, wanted)
        return jnp.where(wanted > rounding, wanted, rounding)

    def relative(self, violation: Array, coef: Array, lam: Array) -> Array:
        """(...) the worst violation over lambda. A fit has converged if this is at most `tol`."""
        excess = jnp.where(violation < 0, 0, violation)
        return self.tol * max_abs(excess / self.allowance(coef, lam))

    def kkt(self, coef: Array, score: Array, lam: Array) -> Array:
        return self.relative(self.violation(coef, score, lam), coef, lam)
