"""The choice between cross-validations that differ in l1_ratio."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxreg._cv.measures import higher_is_better
from jaxreg._cv.result import CrossValidation
from jaxreg._path.result import Path, as_responses


def _with_plain_path(result: CrossValidation) -> CrossValidation:
    fields = {field.name: getattr(result.path, field.name) for field in dataclasses.fields(Path)}
    return dataclasses.replace(result, path=Path(**fields))


@jax.jit
def best_candidate(results: list[CrossValidation]) -> CrossValidation:
    """The first of those with the best mean, holding all of them as its `candidates`."""
    if results[0].path.per_response:
        each = jax.vmap(best_candidate, in_axes=-1, out_axes=-1)
        return as_responses(each(as_responses(results, False)))
    stacked = jax.tree.map(lambda *values: jnp.stack(values), *map(_with_plain_path, results))
    losses = -stacked.mean if higher_is_better(stacked.measure) else stacked.mean
    least = jnp.where(jnp.isfinite(losses), losses, jnp.inf).reshape(len(results), -1).min(1)
    best = jax.tree.map(lambda values: values[least.argmin()], stacked)
    return dataclasses.replace(best, candidates=stacked)
