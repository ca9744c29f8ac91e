"""`proximal`: any optax optimiser, followed by a proximal step of the right size.

A proximal step minimises loss + penalty only if it is as long as the optimiser's own step, which
under Adam differs for every entry and grows with momentum. So it is measured: the gradient gets a
tiny imaginary part. optax carries that through its averages and learning rates, but it scales by
magnitudes, on which it has no effect. The update's imaginary part is then the step size.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._base import inputs
from jaxreg._base.numeric import blank_if
from jaxreg._optimisers.penalty import Penalty

if TYPE_CHECKING:
    import optax

_PROBE = 2.0**-50  # its square is still a normal float32


class ProximalState(NamedTuple):
    inner: Any  # the optimiser's own state, in which the penalised leaves' momentum is complex
    penalties: tuple[Penalty | None, ...]  # one for each leaf of the parameters


def proximal(
    optimizer: "optax.GradientTransformation", penalties: Any
) -> "optax.GradientTransformationExtraArgs":
    """Make `optimizer` minimise loss + penalties, from the gradient of the loss alone.

    Args:
        optimizer: A whole optimiser with its learning rate, such as `optax.adam(1e-3)`. One that
            does more than average the gradient and scale each entry is refused.
        penalties: A `Penalty` for all parameters; or a tree shaped like them, or like their first
            levels, of `Penalty` and None; or a function that makes one from the parameters. Keys
            left out of a dict are not penalised.

    Returns:
        A transformation whose `update` needs the parameters, and must come last in a chain.
        `optax.apply_updates` then gives exact zeros.
    """
    import optax

    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be one such as optax.adam(1e-3), not {optimizer!r}.")
    inner = optax.with_extra_args_support(optimizer)

    def init(params: Any) -> ProximalState:
        chosen = _spread(penalties(params) if callable(penalties) else penalties, params, "")
        structure: Any = jax.tree.structure(params)
        leaves = jax.tree.leaves_with_path(params)
        checked = tuple(
            penalty and penalty.checked(jax.tree_util.keystr(path), jnp.asarray(leaf))
            for penalty, (path, leaf) in zip(structure.flatten_up_to(chosen), leaves, strict=True)
        )
        if not any(checked):
            raise ValueError("penalties puts a Penalty on none of the parameters.")
        checked = _with_known_steps(optimizer, params, checked)
        return ProximalState(_initial_state(inner, params, checked), checked)

    def update(gradients: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        if params is None:
            raise ValueError("A proximal step needs the parameters: update(grads, state, params).")
        chosen = state.penalties
        moves, inner_state = inner.update(_probed(gradients, chosen), state.inner, params, **extra)

        def finish(penalty: Penalty | None, start: Array, move: Array) -> Array:
            if penalty is None:
                return move
            end = penalty.step(start, move.real, -move.imag / _PROBE)
            return (end - start).astype(start.dtype)

        each = iter(chosen)
        updates = jax.tree.map(lambda start, move: finish(next(each), start, move), params, moves)
        return updates, ProximalState(inner_state, chosen)

    return optax.GradientTransformationExtraArgs(init, update)


def _spread(penalties: Any, params: Any, where: str) -> Any:
    """A tree like `params`, with a `Penalty` or None at each leaf."""
    if penalties is None or isinstance(penalties, Penalty):
        return jax.tree.map(lambda _: penalties, params)
    if isinstance(penalties, Mapping) and isinstance(params, Mapping):
        for key in penalties.keys() - params.keys():
            raise ValueError(f"params{where} has no {key!r} to penalise, only {list(params)}.")
        penalties = type(params)({key: penalties.get(key) for key in params})  # type: ignore[call-arg]
    if jax.tree_util.all_leaves([penalties]):
        raise TypeError(f"penalties{where} must be a jaxreg.Penalty or None, not {penalties!r}.")
    return jax.tree.map_with_path(
        lambda path, part, own: _spread(part, own, where + jax.tree_util.keystr(path)),
        penalties,
        params,
        is_leaf=lambda part: part is not penalties,
    )


def _probed(tree: Any, penalised: tuple[Any, ...], probe: float = _PROBE) -> Any:
    def with_probe(leaf: Array) -> Array:
        real = jnp.asarray(leaf, inputs.float_dtype(jnp.asarray(leaf)))
        return jax.lax.complex(real, jnp.full_like(real, probe))

    chosen = iter(penalised)
    return jax.tree.map(lambda leaf: with_probe(leaf) if next(chosen) else leaf, tree)


def _initial_state(optimizer: Any, params: Any, penalised: tuple[Any, ...]) -> Any:
    """Complex only where the probe gets to, as complex roots and quotients are slow."""
    state, gradients = optimizer.init(params), jax.eval_shape(lambda: _probed(params, penalised))
    try:
        after = jax.eval_shape(optimizer.update, gradients, state, params)[1]
    except TypeError:  # a branch inside it needs the types to stay as they are
        return optimizer.init(_probed(params, penalised, 0.0))
    return jax.tree.map(
        lambda x, new: x.astype(new.dtype) if jnp.iscomplexobj(new) else x, state, after
    )


def _with_known_steps(optimizer: Any, params: Any, penalties: tuple[Any, ...]) -> tuple[Any, ...]:
    """`penalties`, if the step size can be measured. If that shows only under a trace, NaN."""
    kinds = tuple((jnp.ndim(leaf), jnp.result_type(leaf)) for leaf in jax.tree.leaves(params))
    layout = jax.tree.structure(params), kinds, tuple(map(bool, penalties))
    refusal = (
        "This optimizer's step size cannot be measured, so a proximal step would minimise the "
        "wrong objective. SGD, Adam, RMSProp and their like work, with their learning rate. Put "
        "optax.clip before jaxreg.proximal, and MultiSteps around it."
    )
    try:
        with jax.ensure_compile_time_eval():
            measurable = _is_measurable(optimizer, *layout)
    except (TypeError, ValueError) as error:
        raise ValueError(refusal) from error
    if inputs.is_traced(measurable):
        return tuple(
            each and dataclasses.replace(each, strength=blank_if(~measurable, each.strength))
            for each in penalties
        )
    if not measurable:
        raise ValueError(refusal)
    return penalties


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _is_measurable(optimizer: Any, structure: Any, kinds: Any, penalised: Any) -> Array:
    """On small arrays with a steady gradient, each update must be its step size times that."""
    slopes = [np.resize([0.3, -0.7, 0.05], (2,) * ndim).astype(dtype) for ndim, dtype in kinds]
    gradients = _probed(jax.tree.unflatten(structure, slopes), penalised)
    params = jax.tree.unflatten(structure, map(jnp.zeros_like, slopes))
    # One that is not written for complex parameters raises here.
    jax.eval_shape(lambda: optimizer.update(gradients, optimizer.init(gradients), gradients))

    def step(state: Any, _: None) -> Any:
        return optimizer.update(gradients, state, params)[::-1]

    moves = jax.tree.leaves(
        jax.lax.scan(step, _initial_state(optimizer, params, penalised), length=3)[1]
    )
    fits = []
    for slope, move, chosen in zip(slopes, moves, penalised, strict=True):
        size = -move.imag / _PROBE
        along = jnp.allclose(move.real, -size * slope, 1e-3, 0) & (size >= 0).all()
        fits.append(along if chosen else not jnp.iscomplexobj(move))
    return jnp.array(fits).all()
