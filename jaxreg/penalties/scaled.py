"""A penalty and its bounds in a solver's coordinates."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import bisect, clip, elementwise_slope, eps, ratio, square_root
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import total


@pytree
class Curve:
    """A `BasePenalty`'s cost of each coordinate's size. Methods take (..., p) and lambda (...)."""

    penalty: Any
    factor: Array  # (p,) on lambda
    size_unit: Array  # (p,) the penalty's size for a solver's 1
    slope_unit: Array  # (p,) the solver's slope for a penalty's 1

    def _at(self, method: Callable[..., Array], size: Array, lam: Array, off: Any = 0) -> Array:
        """`off` where there is no penalty, since a user's formula may divide by lambda."""
        size, lam = jnp.broadcast_arrays(size * self.size_unit, lam[..., None] * self.factor)
        result = method(size, jnp.where(lam > 0, lam, 1))
        if jnp.shape(result) != size.shape:
            raise ValueError(f"A penalty must give one value for each size, not {result.shape}.")
        return jnp.where(lam > 0, result, off).astype(size.dtype)

    def value(self, size: Array, lam: Array) -> Array:
        return self._at(self.penalty.value, size, lam) * self.slope_unit / self.size_unit

    def slope(self, size: Array, lam: Array) -> Array:
        return self._at(self.penalty.slope, size, lam) * self.slope_unit

    def curvature(self, size: Array, lam: Array) -> Array:
        return elementwise_slope(lambda size: self.slope(size, lam), jnp.maximum(size, eps(size)))

    def prox(self, size: Array, curvature: Array, lam: Array) -> Array:
        def prox(size: Array, lam: Array) -> Array:
            return self.penalty.prox(size, self.slope_unit * self.size_unit / curvature, lam)

        return self._at(prox, size, lam, off=size * self.size_unit) / self.size_unit

    def rise(self, old: Array, new: Array, growth: Array, lam: Array) -> Array:
        """From size `old` to `new`, which is `growth` more. Close values would cancel."""
        by_slopes = growth * (self.slope(old, lam) + self.slope(new, lam)) / 2
        is_close = jnp.abs(growth) < eps(old) ** (1 / 3) * old
        return jnp.where(is_close, by_slopes, self.value(new, lam) - self.value(old, lam))


@pytree
class ScaledPenalty:
    """A sum over the coordinates, on lower <= coef <= upper.

    Each costs what `curve` says, or without one lam * (l1 |coef| + l2 coef^2 / 2). Methods take
    `coef` and `score` of shape (..., p), and `lam` of shape (...). `score` is minus the gradient
    of the loss alone. A column is excluded by bounds of 0 on both sides.

    A solver that can handle only an elastic net takes `local(coef, lam)` at each step.
    """

    separable: ClassVar[bool] = True
    l1: Array  # (p,) with a `curve`, its slope at 0 when lambda is 1
    l2: Array  # (p,) with a `curve`, 0
    lower: Array  # (p,)
    upper: Array  # (p,)
    curve: Curve | None = None
    outputs: int = static(default=1)  # p counts each column once for each

    def zeros(self) -> Array:
        return jnp.zeros_like(self.lower)

    @property
    def n_coordinates(self) -> int:
        return len(self.lower)

    @property
    def convex(self) -> bool:
        return self.curve is None or self.curve.penalty.convex

    @property
    def included(self) -> Array:
        return self.upper > self.lower

    def _map_coordinates(self, function: Callable[[Array], Array]) -> Self:
        def mapped(node: Any) -> Any:
            arrays = {k: function(x) for k, x in vars(node).items() if hasattr(x, "shape")}
            return dataclasses.replace(node, **arrays)

        return dataclasses.replace(mapped(self), curve=self.curve and mapped(self.curve))

    def coordinates(self, columns: Array) -> Array:
        """The coordinates that belong to `columns`."""
        p = self.n_coordinates
        starts = jnp.arange(0, p, p // self.outputs, dtype=columns.dtype)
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

    def exclude(self, excluded: Array) -> Self:
        lower, upper = (jnp.where(excluded, 0, bound) for bound in (self.lower, self.upper))
        return dataclasses.replace(self, lower=lower, upper=upper)

    def as_net(self, l1: Array | float, l2: Array | float) -> Self:
        """The elastic net with these weights, on the same groups and within the same bounds."""
        zeros = self.zeros()
        return dataclasses.replace(self, l1=zeros + l1, l2=zeros + l2, curve=None)

    def local(self, coef: Array, lam: Array) -> Self:
        """The elastic net with this penalty's gradient at `coef`, and about its curvature.

        For a concave cost, that is the local linear approximation of Zou and Li (2008).
        """
        if self.curve is None:
            return self
        size = self.magnitude(coef)
        slope = self.curve.slope(size, lam)
        l2 = jnp.minimum(
            self.safe_curvature(coef, lam), jnp.where(size > 0, ratio(slope, size), jnp.inf)
        )
        l1, l2 = (ratio(x, lam[..., None]) for x in (jnp.maximum(slope - l2 * size, 0), l2))
        return self.as_net(l1, l2)

    def unpenalised(self, lam: Array) -> Array:
        return lam * (self.l1 + self.l2 if self.curve is None else self.curve.factor) == 0

    def unrestrained(self, lam: Array) -> Array:
        """Which coefficients have neither a penalty nor a bound."""
        return self.unpenalised(lam) & jnp.isinf(self.lower) & jnp.isinf(self.upper)

    def inner(self, a: Array, b: Array) -> Array:
        """For each coordinate, the inner product over those that it is penalised with."""
        return a * b

    def magnitude(self, coef: Array) -> Array:
        return jnp.abs(coef)

    def direction(self, coef: Array) -> Array:
        """The gradient of `magnitude`."""
        return jnp.sign(coef)

    def threshold(self, lam: Array) -> Array:
        """The slope at 0: a smaller score leaves its coefficient there."""
        if self.curve is None:
            return lam[..., None] * self.l1
        return self.curve.slope(self.zeros(), lam)

    def smooth_gradient(self, coef: Array, lam: Array) -> Array:
        """Of the penalty less its kink, which is `threshold` times `magnitude`."""
        if self.curve is None:
            return lam[..., None] * self.l2 * coef
        return self.gradient(coef, lam) - self.threshold(lam) * self.direction(coef)

    def gradient(self, coef: Array, lam: Array) -> Array:
        """Along the `free` coefficients."""
        if self.curve is None:
            return lam[..., None] * (self.l1 * self.direction(coef) + self.l2 * coef)
        return self.curve.slope(self.magnitude(coef), lam) * self.direction(coef)

    def curvature(self, coef: Array, lam: Array) -> Array:
        """The second derivative along `direction`. It is negative where the cost is concave."""
        if self.curve is None:
            return lam[..., None] * self.l2
        return self.curve.curvature(self.magnitude(coef), lam)

    def safe_curvature(self, coef: Array, lam: Array) -> Array:
        """`curvature` for a Newton step: not negative, and enough not to overshoot 0."""
        if self.curve is None:
            return self.curvature(coef, lam)
        size = self.magnitude(coef)
        mean = ratio(self.curve.slope(size, lam) - self.threshold(lam), size)
        return jnp.maximum(jnp.maximum(self.curvature(coef, lam), mean), 0)

    def hessian(self, coef: Array, lam: Array) -> Array:
        """(p, p) along the `free` coefficients, at one lambda."""
        return jnp.diag(self.curvature(coef, lam))

    def free(self, coef: Array, lam: Array) -> Array:
        """Which coefficients are neither at a kink of the penalty nor at a bound."""
        smooth = (self.magnitude(coef) > 0) | (self.threshold(lam) == 0)
        return smooth & (coef > self.lower) & (coef < self.upper)

    def pinned(self, coef: Array) -> Array:
        """The coefficients that are not `free`, as a function of the bounds."""
        return jnp.where(coef == 0, 0, jnp.where(coef > 0, self.upper, self.lower))

    def _growth(self, old: Array, new: Array) -> Array:
        """Terms that sum, over a group, to the change in its `magnitude`."""
        return jnp.abs(new) - jnp.abs(old)

    def change(self, old: Array, new: Array, lam: Array) -> Array:
        """(...) the penalty at `new` less that at `old`, accurate even when they are close."""
        growth = self._growth(old, new)
        if self.curve is None:
            return lam * total(self.l1 * growth + self.l2 * (new - old) * (new + old) / 2)
        ones = jnp.ones_like(growth)
        sizes = self.magnitude(old), self.magnitude(new), self.inner(growth, ones)
        return total(self.curve.rise(*sizes, lam) / self.inner(ones, ones))

    def prox(self, pull: Array, curvature: Array, lam: Array) -> Array:
        """The minimiser of curvature * coef^2 / 2 - pull * coef + penalty, within the bounds."""
        if self.curve is None:
            threshold = self.threshold(lam)
            shrunk = pull - clip(pull, -threshold, threshold)
            shrunk /= curvature + lam[..., None] * self.l2
        else:
            shrunk = jnp.sign(pull) * self.curve.prox(jnp.abs(pull) / curvature, curvature, lam)
        return clip(shrunk, self.lower, self.upper)

    def balance(self, coef: Array, threshold: Array) -> tuple[Array, Array]:
        """The interval of scores, less `smooth_gradient`, that `threshold` holds at `coef`."""
        floor = jnp.where(coef > 0, threshold, -threshold)
        ceiling = jnp.where(coef < 0, -threshold, threshold)
        return (
            jnp.where(coef <= self.lower, -jnp.inf, floor),
            jnp.where(coef >= self.upper, jnp.inf, ceiling),
        )

    def violation(self, coef: Array, score: Array, lam: Array) -> Array:
        """(..., p) how far each score lies outside the subdifferential; negative inside it."""
        floor, ceiling = self.balance(coef, self.threshold(lam))
        net = score - self.smooth_gradient(coef, lam)
        return jnp.where(floor - net > net - ceiling, floor - net, net - ceiling)

    def centred_over_classes(self, flat: Array) -> Array:
        """Adding one number to a column's coefficients for all classes changes no probability.

        Where the penalty does not decide that number either, choose it as glmnet does: a mean of 0
        if the column is unpenalised, a median of 0 under the lasso.
        """
        coef, l2, unpenalised, lower, upper = (
            values.reshape(*values.shape[:-1], self.outputs, -1)
            for values in (
                flat,
                self.l2,
                self.unpenalised(jnp.ones((), flat.dtype)),
                self.lower,
                self.upper,
            )
        )
        shift = jnp.where(unpenalised[0], coef.mean(-2), 0)
        if self.separable and self.curve is None and self.outputs % 2 == 0:
            shift = jnp.where(~unpenalised[0] & (l2[0] == 0), jnp.median(coef, axis=-2), shift)
        shift = jnp.clip(shift, (coef - upper).max(-2), (coef - lower).min(-2))
        return jnp.clip(coef - shift[..., None, :], lower, upper).reshape(flat.shape)


@pytree
class ScaledGroupPenalty(ScaledPenalty):
    """The same cost, of each group's Euclidean norm (Yuan and Lin, 2006).

    All coordinates of a group have the same weights.
    """

    separable: ClassVar[bool] = False
    group: Array | None = None  # (p,) below `n_groups`; None if a group is one column's outputs
    n_groups: int = static(default=0)
    bounded: bool = static(default=False)  # beyond the exclusion of whole columns

    def inner(self, a: Array, b: Array) -> Array:
        products = a * b
        if self.group is None:
            products = products.reshape(*products.shape[:-1], self.outputs, -1)
            return jnp.tile(total(products, axis=-2), self.outputs)
        sums = jnp.zeros((*products.shape[:-1], self.n_groups), products.dtype)
        return sums.at[..., self.group].add(products)[..., self.group]

    def same_group(self) -> Array:
        """(p, p)"""
        p = self.n_coordinates
        group = jnp.arange(p) % (p // self.outputs) if self.group is None else self.group
        return group[:, None] == group

    def magnitude(self, coef: Array) -> Array:
        return square_root(self.inner(coef, coef))

    def direction(self, coef: Array) -> Array:
        return ratio(coef, self.magnitude(coef))

    def extra_curvature(self, coef: Array, lam: Array) -> Array:
        """By how much the second derivative across `direction` exceeds that along it."""
        size = self.magnitude(coef)
        if self.curve is None:
            return ratio(self.threshold(lam), size)
        return ratio(self.curve.slope(size, lam), size) - self.curvature(coef, lam)

    def hessian(self, coef: Array, lam: Array) -> Array:
        extra, direction = self.extra_curvature(coef, lam), self.direction(coef)
        along = jnp.where(self.same_group(), jnp.outer(extra * direction, direction), 0)
        return jnp.diag(self.curvature(coef, lam) + extra) - along

    def _growth(self, old: Array, new: Array) -> Array:
        return ratio((new - old) * (new + old), self.magnitude(new) + self.magnitude(old))

    def _feasible(self, pull: Array, coef: Array | float) -> Array:
        """`pull` without the parts that push against a bound."""
        blocked = ((coef >= self.upper) & (pull > 0)) | ((coef <= self.lower) & (pull < 0))
        return jnp.where(blocked, 0, pull)

    def prox(self, pull: Array, curvature: Array, lam: Array) -> Array:
        """`curvature` must be the same within a group."""
        pull, curve, threshold = self._feasible(pull, 0.0), self.curve, self.threshold(lam)
        size, stiffness = self.magnitude(pull), curvature + lam[..., None] * self.l2
        if curve is None:
            share = 1 - ratio(threshold, size)
            share = jnp.where(share < 0, 0, share)
        else:
            share = ratio(curve.prox(size / curvature, curvature, lam) * curvature, size)

        def shrunk(share: Array) -> Array:
            return clip(pull * share / stiffness, self.lower, self.upper)

        # A clipped group is shorter, so its norm curves more and the rest shrink further.
        def is_too_small(share: Array) -> Array:
            size = self.magnitude(shrunk(share))
            slope = threshold if curve is None else curve.slope(size, lam)
            return size * stiffness * (1 - share) >= slope * share

        if self.bounded:
            most = share if curve is None else jnp.sign(share)
            share = bisect(is_too_small, jnp.zeros_like(share), most)
        return shrunk(share)

    def violation(self, coef: Array, score: Array, lam: Array) -> Array:
        threshold, size = self.threshold(lam), self.magnitude(coef)
        net = score - self.smooth_gradient(coef, lam) - threshold * ratio(coef, size)
        excess = self.magnitude(self._feasible(net, coef)) - jnp.where(size == 0, threshold, 0)
        return jnp.where(self.included, excess, -jnp.inf)
