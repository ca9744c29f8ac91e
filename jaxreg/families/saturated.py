"""The deviance of a user's loss, which may differ from half of it by a function of y."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import eps

if TYPE_CHECKING:
    from jaxreg.families.base import Family

_NEWTON_STEPS = 60


def saturated_loss(family: "Family", y: Array) -> Array:
    """(n,) the least loss of each row, by Newton's method inside a radius that adapts."""
    fixed, known = lax.stop_gradient((family, y))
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
        jax.grad(lambda eta: family.loss(eta, y).sum()), (eta,), (jnp.ones_like(eta),)
    )
    attained = jnp.abs(gradient) < eps(eta) ** 0.25 * bend
    gradient, bend = jnp.where(attained, gradient, 0), jnp.where(attained, bend, 1)
    return family.loss(eta, y) - gradient**2 / (2 * bend)


def held_out_deviance(family: "Family", eta: Array, y: Array) -> Array:
    """With several outputs, the loss is taken to be 0 at its least."""
    return 2 * (family.loss(eta, y) - (saturated_loss(family, y) if eta.ndim == 1 else 0))


def deviance(family: "Family", eta: Array, y: Array, weights: Array) -> Array:
    return jnp.where(weights > 0, weights * held_out_deviance(family, eta, y), 0).sum()
