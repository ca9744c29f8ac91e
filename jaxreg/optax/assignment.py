"""Which penalty each array of parameters has, at the start and at a later step."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core.footprint import dependence
from jaxreg._core.numeric import nan_if
from jaxreg.optax.penalty import Penalty

Assignment = tuple[Penalty | None, ...]  # one for each leaf of the parameters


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


def assign(penalties: Any, params: Any) -> Assignment:
    """As the user gave them, unchecked."""
    chosen = _spread(penalties(params) if callable(penalties) else penalties, params, "")
    structure: Any = jax.tree.structure(params)
    return tuple(structure.flatten_up_to(chosen))


def is_scheduled(given: Assignment) -> bool:
    return any(map(callable, jax.tree.leaves(given)))


def at_step(given: Assignment, params: Any, count: Array | None) -> Assignment:
    """Checked, and with each schedule's value."""
    numbers = jax.tree.map(lambda x: x(count) if callable(x) else x, given)
    return tuple(
        penalty and penalty.checked(jax.tree_util.keystr(path), jnp.asarray(leaf))
        for penalty, (path, leaf) in zip(numbers, jax.tree.leaves_with_path(params), strict=True)
    )


def current(penalties: Any, kept: Assignment, params: Any, count: Array | None) -> Assignment:
    """`kept`, but with the schedules and the JAX arrays of `penalties`.

    `optax.inject_hyperparams` builds the optimiser anew for each step, from such arrays.
    """
    given = _apart_from_values(penalties, params) if callable(penalties) else penalties
    if not any(map(_may_change, jax.tree.leaves(given))):
        return kept

    def merge(old: Penalty | None, new: Penalty | None) -> Penalty | None:
        if old is None or new is None:
            return old
        return dataclasses.replace(
            old, **{k: x for k, x in vars(new).items() if any(map(_may_change, jax.tree.leaves(x)))}
        )

    def still_refused(old: Any, new: Any) -> Penalty:
        """NaN marks an optimiser whose step was found, under a trace, not to be measurable."""
        return dataclasses.replace(new, strength=nan_if(jnp.isnan(old.strength), new.strength))

    merged = at_step(tuple(map(merge, kept, assign(given, params))), params, count)
    return tuple(old and still_refused(old, new) for old, new in zip(kept, merged, strict=True))


def _may_change(value: Any) -> bool:
    return isinstance(value, Array) or callable(value)


def _apart_from_values(function: Callable[[Any], Any], params: Any) -> Any:
    """`function(params)`, with None for what depends on their values: the first ones set that."""
    traced = []

    def arrays(params: Any) -> list[Array]:
        traced.append(function(params))
        return [x for x in jax.tree.leaves(traced[0]) if isinstance(x, Array)]

    try:
        program = jax.make_jaxpr(arrays)(params)
    except jax.errors.JAXTypeError:  # it takes concrete parameters only
        return None
    values = jax.core.eval_jaxpr(program.jaxpr, program.consts, *jax.tree.leaves(params))
    dependent = dependence(program.jaxpr, program.jaxpr.invars)
    free = (None if dependent(v) else x for v, x in zip(program.jaxpr.outvars, values, strict=True))
    return jax.tree.map(lambda x: next(free) if isinstance(x, Array) else x, traced[0])
