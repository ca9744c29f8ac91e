"""`proximal`: any optax optimiser, followed by a proximal step of the right size.

See Parikh and Boyd (2014).
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.modes import under_default_modes
from jaxreg._core.status import Rule, Status, checked
from jaxreg.optax import assignment
from jaxreg.optax.penalty import Penalty
from jaxreg.optax.step_size import initial_state, step_size, with_complex_step, with_known_steps

if TYPE_CHECKING:
    import optax

_CLIP = Rule("clip", Status.BAD_TOL, "be positive", lambda limit: limit > 0)


class ProximalState(NamedTuple):
    inner: Any  # the optimiser's own state, in which the penalised leaves' momentum is complex
    penalties: tuple[Penalty | None, ...]  # one for each leaf of the parameters, as last used
    steps: Array | None = None  # counted only if a penalty has a schedule


def proximal(
    optimizer: "optax.GradientTransformation", penalties: Any, *, clip: ArrayLike | None = None
) -> "optax.GradientTransformationExtraArgs":
    """Make `optimizer` minimise loss + penalties, from the gradient of the loss alone.

    Args:
        optimizer: A whole optimiser with its learning rate, such as `optax.adam(1e-3)`. One that
            does more than average the gradient and scale each entry is refused.
        penalties: A `Penalty` for all parameters; or a tree shaped like them, or like their first
            levels, of `Penalty` and None; or a function that makes one from the parameters. Keys
            left out of a dict are not penalised. Schedules and JAX arrays are read at each update,
            and other numbers from the state.
        clip: Limit each entry of the gradient to this size, and its penalty in proportion.

    Returns:
        A transformation whose `update` needs the parameters; `optax.apply_updates` then gives
        exact zeros. Chain others with `optimizer`, not with this: one that scaled or clipped the
        gradient before it would leave the penalty as it is, and so change the objective.
    """
    import optax

    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be one such as optax.adam(1e-3), not {optimizer!r}.")
    inner = optax.with_extra_args_support(optimizer)
    limit = None if clip is None else checked(_CLIP, inputs.scalar("clip", clip))

    @under_default_modes
    def init(params: Any) -> ProximalState:
        given = assignment.assign(penalties, params)
        if not any(given):
            raise ValueError("penalties puts a Penalty on none of the parameters.")
        steps = jnp.int32(0) if assignment.is_scheduled(given) else None
        chosen = with_known_steps(optimizer, params, assignment.at_step(given, params, steps))
        return ProximalState(initial_state(inner, params, chosen), chosen, steps)

    @under_default_modes
    def update(gradients: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        if params is None:
            raise ValueError("A proximal step needs the parameters: update(grads, state, params).")
        chosen = assignment.current(penalties, state.penalties, params, state.steps)
        gradients = with_complex_step(gradients, chosen)
        if limit is not None:
            gradients = jax.tree.map(lambda gradient: _clipped(gradient, limit), gradients)
        moves, inner_state = inner.update(gradients, state.inner, params, **extra)

        def finish(penalty: Penalty | None, start: Array, move: Array) -> Array:
            if penalty is None:
                return move
            end = penalty.step(start, move.real, step_size(move))
            return (end - start).astype(start.dtype)

        each = iter(chosen)
        updates = jax.tree.map(lambda start, move: finish(next(each), start, move), params, moves)
        steps = None if state.steps is None else optax.safe_increment(state.steps)
        return updates, ProximalState(inner_state, chosen, steps)

    return optax.GradientTransformationExtraArgs(init, update)


def _clipped(gradient: Array, limit: Any) -> Array:
    """As a factor, which shortens the measured step too, and so leaves the optimum where it is."""
    real = jnp.real(gradient)
    limit = jnp.asarray(limit, real.dtype)
    clipped = jnp.clip(real, -limit, limit)
    if not jnp.iscomplexobj(gradient):
        return clipped
    return jax.lax.complex(clipped, gradient.imag / jnp.maximum(jnp.abs(real) / limit, 1))
