"""Fit every subset, for the families that have no bound to search by."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import control
from jaxreg.selection.subsets.fitters import ByNewton
from jaxreg.selection.subsets.stepping import Loss
from jaxreg.selection.subsets.terms import Terms


def candidates(terms: Terms, sizes: int) -> np.ndarray:
    """(models, sizes) the terms that each adds to the forced ones, padded with -1."""
    free = np.flatnonzero(~np.asarray(terms.forced)).astype(np.int32)
    level, levels = np.arange(len(free))[:, None], []
    for size in range(1, sizes + 1):
        levels.append(np.pad(free[level], [(0, 0), (0, sizes - size)], constant_values=-1))
        if size < sizes:
            parent, later = np.nonzero(level[:, -1:] < np.arange(len(free)))
            level = np.column_stack([level[parent], later])
    listed = np.concatenate(levels)
    if terms.requires is None:
        return listed
    needs = np.pad(np.asarray(terms.requires) & ~np.asarray(terms.forced), (0, 1))
    met = needs[listed[:, :, None], listed[:, None]].sum((1, 2))
    return listed[met == needs.sum(1)[listed].sum(1)]


def search(fitter: ByNewton, listed: Array, loss: Loss) -> tuple[Array, Array]:
    """(sizes + 1, t) the model of least `loss` for each size from 0, and whether there is one."""
    terms, (count, sizes) = fitter.terms, listed.shape
    batch = min(fitter.refitter.batch, count)

    def as_model(added: Array) -> Array:
        return terms.forced | (added[:, None] == jnp.arange(len(terms.forced))).any(0)

    def judge(added: Array) -> Array:
        fitted = fitter.refitter.fit(terms.by_column(as_model(added)), thrifty=True)
        return loss(fitted.deviance, fitted.rank, (added >= 0).sum())

    padded = jnp.take(listed, jnp.arange(-(-count // batch) * batch), axis=0, mode="clip")
    judged = lax.map(control.in_lockstep(judge, "jaxreg subsets"), padded.reshape(-1, batch, sizes))
    losses = judged.ravel()[:count]
    own = ((listed >= 0).sum(1) == jnp.arange(1, sizes + 1)[:, None]) & ~jnp.isnan(losses)
    models = jax.vmap(as_model)(listed[jnp.where(own, losses, jnp.inf).argmin(1)])
    return jnp.concatenate([terms.forced[None], models]), jnp.append(True, own.any(1))
