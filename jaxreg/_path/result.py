"""The results of a path fit."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._base import inputs
from jaxreg._base.inputs import ArrayLike
from jaxreg._base.numeric import matmul
from jaxreg._base.pytree import pytree, static


@pytree
class Path:
    """Fits at k lambdas, on the scale of the original columns.

    A scalar lambda leaves out the k axis, and `vmap` puts batch axes before it.
    """

    lambdas: Array  # (k,)
    coef: Array  # (k, p)
    intercept: Array  # (k,)
    dev_ratio: Array  # (k,) the share of the null deviance explained
    kkt: Array  # (k,) worst optimality violation over lambda
    status: Array  # (k,) `Status` codes
    has_lambda_axis: bool = static()
    has_offset: bool = static()

    @property
    def df(self) -> Array:
        """(k,) the number of nonzero coefficients."""
        return jnp.count_nonzero(self.coef, axis=-1)

    def at(self, index: ArrayLike) -> Self:
        """The fit at position `index` of the path. In a batch, each member may have its own."""
        if not self.has_lambda_axis:
            raise ValueError("This fit is at a single lambda already.")
        *batch, n_lambdas = self.lambdas.shape
        if isinstance(index, int) and not -n_lambdas <= index < n_lambdas:
            raise IndexError(f"index {index} is outside a path of {n_lambdas} lambdas.")
        position = jnp.broadcast_to(jnp.asarray(index), batch)

        def pick(values: Array) -> Array:
            where = position.reshape(*batch, *[1] * (values.ndim - len(batch)))
            return jnp.take_along_axis(values, where, axis=len(batch)).squeeze(len(batch))

        return dataclasses.replace(jax.tree.map(pick, self), has_lambda_axis=False)

    def predict(self, X: ArrayLike, *, offset: ArrayLike | None = None) -> Array:
        """(n, k) predictions for the rows of X, (n, p). A fit with an offset needs one here."""
        rows, p = inputs.numbers("X", X), self.coef.shape[-1]
        if rows.ndim < 2 or rows.shape[-1] != p:
            raise ValueError(f"X must have shape (rows, {p}) as in the fit, not {rows.shape}.")
        if offset is None and self.has_offset:
            raise ValueError("The fit had an offset, so predict needs one: offset=0 leaves it out.")
        coef, intercept = self.coef, self.intercept
        if not self.has_lambda_axis:
            coef, intercept = coef[..., None, :], intercept[..., None]
        design = inputs.as_dtype(rows, inputs.float_dtype(rows, coef))
        prediction = matmul(design, coef.mT) + intercept[..., None, :]
        if offset is not None:
            shift = inputs.numbers("offset", offset)
            if shift.shape != prediction.shape[:-1]:
                shift = inputs.vector("offset", shift, rows.shape[-2], "row", or_scalar=True)
            prediction += inputs.as_dtype(shift, prediction.dtype)[..., None]
        return prediction if self.has_lambda_axis else prediction[..., 0]


@pytree
class RidgePath(Path):
    """A ridge path from the closed form, which also gives the trace of the hat matrix."""

    effective_df: Array  # (k,) that trace, not counting the intercept
    gcv: Array  # (k,) mean squared residual / (1 - trace / n)^2, counting it
