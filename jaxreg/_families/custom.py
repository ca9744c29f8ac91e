"""A family made from a user's loss."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base.numeric import eps
from jaxreg._base.pytree import pytree, static
from jaxreg._families.base import Family

_NEWTON_STEPS = 60


@pytree
class Custom(Family):
    """A family from `function(eta, y)`: the loss of each row, convex and smooth in eta.

    Args:
        function: Takes and returns arrays of shape (n,). With `parameters`, it is called as
            `function(parameters, eta, y)`.
        inverse_link: Turns eta into the mean; by default, the identity.
        support: Says which values of y are allowed; by default, all finite ones.
        parameters: A pytree of numbers that can change, or be batched, without recompiling.
    """

    expected: ClassVar[str] = "be finite and in the family's support"
    function: Callable[..., Array] = static()
    inverse_link: Callable[..., Array] | None = static(default=None)
    support: Callable[..., Any] | None = static(default=None)
    parameters: Any = None

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args) if self.parameters is None else function(self.parameters, *args)

    def loss(self, eta: Array, y: Array) -> Array:
        """The user's loss, which may differ from half the deviance by a function of y."""
        losses = self._call(self.function, eta, y)
        if jnp.shape(losses) != eta.shape:
            raise ValueError(
                f"family's loss must give one value per row, {eta.shape}, not {jnp.shape(losses)}."
            )
        return losses.astype(eta.dtype)

    def mean(self, eta: Array) -> Array:
        return eta if self.inverse_link is None else self._call(self.inverse_link, eta)

    def in_support(self, y: Any) -> Any:
        return super().in_support(y) if self.support is None else self._call(self.support, y)

    def saturated_loss(self, y: Array) -> Array:
        """(n,) the least loss of each row, by Newton's method inside a radius that adapts."""
        fixed, known = lax.stop_gradient((self, y))
        slope = jax.grad(lambda eta: fixed.loss(eta, known).sum())

        def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            eta, radius = state
            gradient, bend = jax.jvp(slope, (eta,), (jnp.ones_like(eta),))
            move = jnp.where(bend > 0, gradient / bend, jnp.sign(gradient) * radius)
            moved = eta - jnp.clip(move, -radius, radius)
            better = fixed.loss(moved, known) < fixed.loss(eta, known)
            return jnp.where(better, moved, eta), radius * jnp.where(better, 4, 0.25)

        eta, _ = lax.fori_loop(0, _NEWTON_STEPS, step, (jnp.zeros_like(y), jnp.ones_like(y)))
        # The minimiser moves with y. One more Newton step from it has the right derivatives.
        gradient, bend = jax.jvp(
            jax.grad(lambda eta: self.loss(eta, y).sum()), (eta,), (jnp.ones_like(eta),)
        )
        attained = jnp.abs(gradient) < eps(eta) ** 0.25 * bend
        gradient, bend = jnp.where(attained, gradient, 0), jnp.where(attained, bend, 1)
        return self.loss(eta, y) - gradient**2 / (2 * bend)

    def held_out_deviance(self, eta: Array, y: Array) -> Array:
        return 2 * (self.loss(eta, y) - self.saturated_loss(y))

    def deviance(self, eta: Array, y: Array, weights: Array) -> Array:
        return jnp.where(weights > 0, weights * self.held_out_deviance(eta, y), 0).sum()
