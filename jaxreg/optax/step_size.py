"""The length of an optimiser's step, per unit of gradient, for each entry.

A proximal step minimises loss + penalty only if it is as long as the optimiser's own step, which
under Adam differs for every entry and grows with momentum. So it is measured, as a complex-step
derivative (Squire and Trapp, 1998): the gradient gets a tiny imaginary part. optax carries that
through its averages and learning rates, but it scales by magnitudes, on which it has no effect. The
update's imaginary part is then the step size.
"""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.numeric import nan_if

_COMPLEX_STEP = 2.0**-50  # its square is still a normal float32
_TRIAL_MOVES = 3
_MOST_TRIAL_STEPS = 10_000  # a schedule, or a sum over several steps, may long make no move
_LOSS = {"value": 1.0}  # for the optimisers whose rate follows the loss


def with_complex_step(tree: Any, penalised: tuple[Any, ...], step: float = _COMPLEX_STEP) -> Any:
    def perturbed(leaf: Array) -> Array:
        real = jnp.asarray(leaf, inputs.float_dtype(jnp.asarray(leaf)))
        return jax.lax.complex(real, jnp.full_like(real, step))

    chosen = iter(penalised)
    return jax.tree.map(lambda leaf: perturbed(leaf) if next(chosen) else leaf, tree)


def step_size(move: Array) -> Array:
    """From the update for a gradient `with_complex_step`."""
    return -move.imag / _COMPLEX_STEP


def _update(optimizer: Any, gradients: Any, state: Any, params: Any) -> tuple[Any, Any]:
    import optax

    return optax.with_extra_args_support(optimizer).update(gradients, state, params, **_LOSS)


def initial_state(optimizer: Any, params: Any, penalised: tuple[Any, ...]) -> Any:
    """Complex only where the complex step gets to, as complex roots and quotients are slow."""
    state, gradients = (
        optimizer.init(params),
        jax.eval_shape(lambda: with_complex_step(params, penalised)),
    )
    try:
        after = jax.eval_shape(functools.partial(_update, optimizer), gradients, state, params)[1]
    except TypeError:  # a branch inside it needs the types to stay as they are
        return optimizer.init(with_complex_step(params, penalised, 0.0))
    return jax.tree.map(
        lambda x, new: x.astype(new.dtype) if jnp.iscomplexobj(new) else x, state, after
    )


def with_known_steps(optimizer: Any, params: Any, penalties: tuple[Any, ...]) -> tuple[Any, ...]:
    """`penalties`, if the step size can be measured. If that shows only under a trace, NaN."""
    kinds = tuple((jnp.ndim(leaf), jnp.result_type(leaf)) for leaf in jax.tree.leaves(params))
    layout = jax.tree.structure(params), kinds, tuple(map(bool, penalties))
    refusal = (
        "This optimizer's step size cannot be measured, so a proximal step would minimise the "
        "wrong objective. SGD, Adam, RMSProp and their like work, with their learning rate. In "
        "place of optax.clip, pass clip= to jaxreg.proximal. Put MultiSteps and lookahead "
        "around it."
    )
    try:
        with jax.ensure_compile_time_eval():
            measurable = _is_measurable(optimizer, *layout)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise ValueError(refusal) from error
    if inputs.is_traced(measurable):
        return tuple(
            each and dataclasses.replace(each, strength=nan_if(~measurable, each.strength))
            for each in penalties
        )
    if not measurable:
        raise ValueError(refusal)
    return penalties


def _accumulates(state: Any) -> bool:
    import optax

    def found(node: Any) -> bool:
        return isinstance(node, optax.MultiStepsState)

    return any(map(found, jax.tree.leaves(state, is_leaf=found)))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _is_measurable(optimizer: Any, structure: Any, kinds: Any, penalised: Any) -> Array:
    """On small arrays with a steady gradient, each update must be its step size times that."""
    slopes = [np.resize([0.3, -0.7, 0.05], (2,) * ndim).astype(dtype) for ndim, dtype in kinds]
    gradients = with_complex_step(jax.tree.unflatten(structure, slopes), penalised)
    params = jax.tree.unflatten(structure, map(jnp.zeros_like, slopes))
    if _accumulates(jax.eval_shape(optimizer.init, params)):
        raise ValueError("MultiSteps drops the imaginary part of all but the last gradient.")
    # One that is not written for complex parameters raises here. Injected settings turn complex.
    with warnings.catch_warnings(action="ignore"):
        jax.eval_shape(lambda: _update(optimizer, gradients, optimizer.init(gradients), gradients))

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, _, n_steps, n_moves = carry
        afar = _update(optimizer, gradients, state, jax.tree.map(jnp.ones_like, params))[0]
        moves, state = _update(optimizer, gradients, state, params)
        fits, moved = [], []
        leaves = slopes, jax.tree.leaves(moves), jax.tree.leaves(afar), penalised
        for slope, move, other, chosen in zip(*leaves, strict=True):
            size = step_size(move)
            along = jnp.allclose(move.real, -size * slope, 1e-3, 0) & (size >= 0).all()
            # One that goes to the same point from anywhere would undo each proximal step.
            along &= ~jnp.allclose(other.real + 1, move.real, 0, 0.05)
            fits.append(along if chosen else not jnp.iscomplexobj(move))
            moved.append(chosen and (move != 0).any())
        return state, jnp.array(fits).all(), n_steps + 1, n_moves + jnp.array(moved).any()

    def unfinished(carry: tuple[Any, ...]) -> Array:
        _, sound, n_steps, n_moves = carry
        return sound & (n_moves < _TRIAL_MOVES) & (n_steps < _MOST_TRIAL_STEPS)

    start = initial_state(optimizer, params, penalised), jnp.bool_(True), jnp.int32(0), jnp.int32(0)
    return jax.lax.while_loop(unfinished, step, start)[1]
