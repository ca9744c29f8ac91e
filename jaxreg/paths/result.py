"""The results of a path fit."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs, sparse
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg._core.pytree import pytree, static
from jaxreg._core.result import Result, Tables, pick
from jaxreg._core.sparse import Packed
from jaxreg.families import Family

T = TypeVar("T")
Scale: TypeAlias = Literal["link", "response", "class"]


@pytree
class Path(Result):
    """Fits at k lambdas, on the scale of the original columns.

    A scalar lambda leaves out the k axis, and `vmap` puts batch axes before it. With a matrix y
    in the Gaussian family, every array has a last axis for its columns.
    """

    lambdas: Array  # (k,)
    coef: Array  # (k, p), or (k, p, outputs)
    intercept: Array  # (k,), or (k, outputs)
    dev_ratio: Array  # (k,) the share of the null deviance explained
    kkt: Array  # (k,) worst optimality violation over lambda
    status: Array  # (k,) `Status` codes
    family: Family
    has_lambda_axis: bool = static()
    has_offset: bool = static()
    per_response: bool = static(default=False, kw_only=True)  # whether y was such a matrix

    _for_all_lambdas: ClassVar[tuple[str, ...]] = ("family",)  # the fields without that axis

    @property
    def _has_outputs(self) -> bool:
        return self.intercept.ndim > self.lambdas.ndim

    @property
    def df(self) -> Array:
        """(k,) the number of columns with a nonzero coefficient."""
        nonzero = self.coef != 0
        if self.per_response:
            return nonzero.sum(-2)
        return (nonzero.any(-1) if self._has_outputs else nonzero).sum(-1)

    def at(self, index: ArrayLike) -> Self:
        """One fit of the path.

        Args:
            index: Its position. Each member of a batch may have its own, and so may each column of
                a matrix y.
        """
        if not self.has_lambda_axis:
            raise ValueError("This fit is at a single lambda already.")
        last = self.lambdas.shape[-1:] if self.per_response else ()
        *batch, n_lambdas = self.lambdas.shape[: self.lambdas.ndim - len(last)]
        if isinstance(index, int) and not -n_lambdas <= index < n_lambdas:
            raise IndexError(f"index {index} is outside a path of {n_lambdas} lambdas.")
        return self._along_lambda(lambda arrays: pick(arrays, index, tuple(batch), last), False)

    def _along_lambda(self, change: Callable[[Any], Any], has_lambda_axis: bool) -> Self:
        """With `change` applied to a pytree of all the arrays that have a lambda axis."""
        fixed = {name: vars(self)[name] for name in self._for_all_lambdas}
        changed = change(dataclasses.replace(self, **dict.fromkeys(fixed)))  # type: ignore[arg-type]
        return dataclasses.replace(changed, **fixed, has_lambda_axis=has_lambda_axis)

    def select(self, at: Any = None) -> Self:
        """The fits at some of its lambdas.

        Args:
            at: One of `lambdas`, or a vector of them. By default, all.
        """
        if at is None:
            return self
        if isinstance(at, str):
            raise ValueError(f"at must be a lambda: only a cross-validated model has {at!r}.")
        matches = np.asarray(at)[..., None] == np.asarray(self.lambdas).ravel()
        if self.lambdas.ndim > self.has_lambda_axis or not matches.any(-1).all():
            raise ValueError("at must be among the lambdas of a single path. Fit any other anew.")
        places, lift = matches.argmax(-1), ... if self.has_lambda_axis else None
        return self._along_lambda(
            lambda arrays: jax.tree.map(lambda x: x[lift][places], arrays), places.ndim > 0
        )

    def tables(self) -> Tables:
        own = {"lambda": self.lambdas, "df": self.df, "dev_ratio": self.dev_ratio}
        own |= {name: vars(self)[name] for name in ("effective_df", "gcv") if name in vars(self)}
        return {"lambda": own | {"kkt": self.kkt, "status": self.status}}

    def _column_axes(self) -> dict[str, int]:
        return {"coef": self.lambdas.ndim - self.per_response}

    def predict(
        self,
        X: ArrayLike,
        *,
        offset: ArrayLike | None = None,
        scale: Scale = "link",
    ) -> Array:
        """(n, k) predictions for the rows of X, with a last axis of any classes or responses.

        Args:
            X: (n, p), dense or sparse. For a batch of fits, a dense one may have the same batch
                axes in front.
            offset: Needed if the fit had one.
            scale: "link" is the linear predictor; "response" the mean, probability or relative
                risk; "class" the likeliest class, or -1 where the prediction is NaN.
        """
        classifies = getattr(self.family, "classifies", False)  # a `StandIn` has no flags
        scales = ["link", "response", "class"] if classifies else ["link", "response"]
        inputs.choice(f"For the {type(self.family).__name__} family, scale", scale, scales)
        if self.per_response:
            return self._predict_responses(X, offset, scale)
        eta = self._linear_predictor(X, offset)
        if scale == "class":
            if self._has_outputs:
                chosen = eta.argmax(-1)
            else:
                chosen = (self._by_family("decision", eta)[..., 0] > 0).astype(int)
            result = jnp.where(jnp.isnan(eta).any(-1), -1, chosen)[..., None]
        elif scale == "response":
            result = self._by_family("mean", eta)
        else:
            result = eta
        result = result if self.has_lambda_axis else result[..., 0, :]
        return result if self._has_outputs and scale != "class" else result[..., 0]

    def _predict_responses(self, X: ArrayLike, offset: Any, scale: Any) -> Array:
        """The responses are laid out as the outputs of one fit are."""
        if offset is not None and (offset := inputs.numbers("offset", offset)).ndim == 1:
            offset = jnp.tile(offset[:, None], self.lambdas.shape[-1])
        joint = dataclasses.replace(self, lambdas=self.lambdas[..., 0], per_response=False)
        return joint.predict(X, offset=offset, scale=scale)

    def _by_family(self, method: str, eta: Array) -> Array:
        def apply(family: Family, eta: Array) -> Array:
            return jnp.moveaxis(getattr(family, method)(jnp.moveaxis(eta, -1, 0)), 0, -1)

        for _ in range(self.lambdas.ndim - self.has_lambda_axis):  # a batch of families too
            apply = jax.vmap(apply)
        return apply(self.family, eta)

    def _linear_predictor(self, X: ArrayLike, offset: ArrayLike | None) -> Array:
        """(..., n, k, outputs), whichever of the last two axes the fit has."""
        coef, intercept = self.coef, self.intercept
        if not self._has_outputs:
            coef, intercept = coef[..., None], intercept[..., None]
        if not self.has_lambda_axis:
            coef, intercept = coef[..., None, :, :], intercept[..., None, :]
        eta, outputs = _products(X, coef) + intercept[..., None, :, :], coef.shape[-1]
        if offset is None:
            if self.has_offset:
                raise ValueError("The fit had an offset, so predict needs one; 0 leaves it out.")
            return eta
        shift = inputs.numbers("offset", offset)
        if shift.shape != eta.shape[:-2] + ((outputs,) if self._has_outputs else ()):
            width = outputs if self._has_outputs else None
            shift = inputs.offset("offset", shift, eta.shape[-3], width)
        shift = shift if self._has_outputs and shift.ndim else shift[..., None]
        return eta + inputs.as_dtype(shift, eta.dtype)[..., None, :]


def as_responses(result: T, per_response: bool = True) -> T:
    """`result`, with its paths marked as having a last axis of responses, or as having none."""

    def mark(node: Any) -> Any:
        if not isinstance(node, Path):
            return node
        return dataclasses.replace(node, per_response=per_response)

    return jax.tree.map(mark, result, is_leaf=lambda node: isinstance(node, Path))


def _products(X: ArrayLike, coef: Array) -> Array:
    """(..., n, k, outputs) from (..., k, p, outputs) coefficients."""
    rows = sparse.checked("X", X) if sparse.is_sparse(X) else inputs.numbers("X", X)
    inputs.check_columns(rows, coef.shape[-2])
    design = sparse.as_dtype("X", rows, inputs.float_dtype(rows, coef))
    if isinstance(design, sparse.SparseMatrix):
        return _SPARSE_PRODUCTS(design, coef)
    return jnp.einsum("...np,...kpc->...nkc", design, coef, precision="highest")


def _sparse_products(X: sparse.SparseMatrix, coef: Array) -> Array:
    products = Packed.rows_of(X).inner(jnp.swapaxes(coef, -1, -2).astype(X.dtype))
    return jnp.moveaxis(products, -1, -3)


_SPARSE_PRODUCTS = Program(_sparse_products, differentiable=True)


@pytree
class RidgePath(Path):
    """A ridge path from the closed form, which also gives the trace of the hat matrix."""

    effective_df: Array  # (k,) that trace, not counting the intercept
    gcv: Array  # (k,) mean squared residual / (1 - trace / n)^2, counting it
