"""Any family's loss on standardised columns."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import control, shards
from jaxreg._core.numeric import entry, matmul, once, ratio, with_entry
from jaxreg._core.pytree import pytree, static
from jaxreg._core.sums import symmetric_blocks, weighted_gram
from jaxreg.families.base import Family
from jaxreg.problems.design import DesignOperator
from jaxreg.problems.scaling import hold_class_sums
from jaxreg.problems.sparse_design import SparseOperator

_ROWS_PER_COLUMN_TO_SHARE = 8  # with fewer, the folds' Hessians differ too much to share one


@pytree
class GlmProblem:
    """The family's total loss at eta = offset + Z coef."""

    quadratic: ClassVar[bool] = False
    design: DesignOperator
    family: Family
    response: Any
    weights: Array  # (n,)
    offset: Array  # (n,) or (outputs, n)
    splits_axis: str | None = static(default=None)  # of a vmap over training sets of the same data

    def predictor(self, coef: Array, design: DesignOperator | None = None) -> Array:
        shaped = coef.reshape(*coef.shape[:-1], *self.offset.shape[:-1], -1)
        return self.offset + (design or self.design).times(shaped)

    @property
    def null_score(self) -> Array:
        residual = self.family.residual(self.offset, self.response, self.weights)
        return self.design.correlate(residual).ravel()

    def score(self, coef: Array, within: DesignOperator | None = None) -> Array:
        """Minus the gradient over all columns. `coef` may be for the columns `within` alone."""

        def residual(eta: Array) -> Array:
            return self.family.residual(eta, self.response, self.weights)

        eta = self.predictor(coef, within)
        residuals = residual(eta) if coef.ndim == 1 else jax.vmap(residual)(eta)
        return self.design.correlate(residuals).reshape(*coef.shape[:-1], -1)

    def loss(self, coef: Array) -> Array:
        return self.family.total_loss(self.predictor(coef), self.response, self.weights)

    def deviance(self, coef: Array) -> Array:
        return self.family.deviance(self.predictor(coef), self.response, self.weights)

    def narrow(self, design: DesignOperator) -> "GlmProblem":
        """The same loss on a design that has few enough columns for a Hessian."""
        return dataclasses.replace(self, design=design)

    def root_curvature(self, coef: Array) -> Array:
        """(n,) what weighs the rows in the Hessian; roughly, if rows or outputs are coupled."""
        if self.offset.ndim > 1 or self.family.couples_rows:
            return jnp.sqrt(self.weights / self.weights.sum())
        eta = self.predictor(coef)
        return jnp.sqrt(jnp.maximum(self.family.curvature(eta, self.response, self.weights), 0))

    def hessian(self, coef: Array, own: Array | bool = True) -> Array:
        """Training sets of tall data all take the last one's Hessian, unless `own` is set."""
        member = (self.design.centre, self.design.factors, self.predictor(coef), self.weights)
        if self.splits_axis is None:
            return self._hessian(*member)
        members = lax.all_gather(member, self.splits_axis)
        count, (q, n) = len(members[0]), self.design.x.shape
        shared = ~control.any_in_batch(jnp.asarray(own)) & (n >= _ROWS_PER_COLUMN_TO_SHARE * q)

        def add(k: Array, stack: Array) -> Array:
            return with_entry(stack, k, self._hessian(*(entry(part, k) for part in members)))

        last, stack = jnp.int32(count - 1), jnp.zeros((count, len(coef), len(coef)), coef.dtype)
        stack = lax.fori_loop(jnp.where(shared, last, 0), last + 1, add, stack)
        return entry(stack, jnp.where(shared, last, lax.axis_index(self.splits_axis)))

    def _hessian(self, centre: Array, factors: Array, eta: Array, weights: Array) -> Array:
        design = dataclasses.replace(self.design, centre=centre, factors=factors)
        times = self.family.hessian_times(eta, self.response, weights)
        if isinstance(design, SparseOperator):
            return design.sandwich(times, eta.shape[:-1])
        if self.family.couples_rows and shards.count(design.x) > 1:
            # Risk sets span devices. Taking one mean for all of them spares an exchange of rows,
            # and solvers need only a Hessian that is roughly right.
            exposure = self.response.to_rows(self.response.is_event.astype(eta.dtype), len(eta))
            exposure = exposure * weights - self.family.residual(eta, self.response, weights)
            mean = design.correlate(exposure) / exposure.sum()
            centre = centre + ratio(mean, factors)
            return _grams(dataclasses.replace(design, centre=centre), exposure[None])[0]
        if self.family.couples_rows:
            columns = once(design.dense())
            return matmul(once(jax.vmap(times)(columns)), columns.T)
        if eta.ndim == 1:
            return _grams(design, times(jnp.ones_like(eta))[None])[0]

        outputs, q = len(eta), len(centre)
        directions = jnp.broadcast_to(
            jnp.eye(outputs, dtype=eta.dtype)[..., None], (outputs, *eta.shape)
        )
        blocks = _grams(design, jax.vmap(times)(directions)[np.triu_indices(outputs)])
        return symmetric_blocks(blocks, outputs).transpose(0, 2, 1, 3).reshape(outputs * q, -1)


def _grams(design: DesignOperator, weights: Array) -> Array:
    """(len(weights), q, q) Z' diag(w) Z for each w."""
    return weighted_gram(
        design.x, weights, lambda x: once(dataclasses.replace(design, x=x).dense())
    )


@pytree
class SelectedProblem(GlmProblem):
    """Each column of the design acts on one output alone, and may recur for others.

    A multinomial lasso uses most of its columns for a single class, so whole columns would make its
    Hessian larger by the square of the number of classes.
    """

    acts_on: Array = None  # type: ignore[assignment]  # (outputs, m) one 1 in each column
    unrestrained: Array = None  # type: ignore[assignment]  # (m,) the column if it is, else -1

    @staticmethod
    def of(problem: GlmProblem, coordinates: Array, unrestrained: Array) -> "SelectedProblem":
        """`unrestrained` says which of the `coordinates` have neither a penalty nor bounds."""
        output, column = jnp.divmod(coordinates, len(problem.design.x))
        acts_on = (jnp.arange(len(problem.offset))[:, None] == output).astype(problem.offset.dtype)
        fields = vars(dataclasses.replace(problem, design=problem.design.restrict(column)))
        return SelectedProblem(
            **fields, acts_on=acts_on, unrestrained=jnp.where(unrestrained, column, -1)
        )

    def spread(self, coef: Array) -> Array:
        """As coefficients of every column for every output."""
        return (coef[..., None, :] * self.acts_on).reshape(*coef.shape[:-1], -1)

    def predictor(self, coef: Array, design: DesignOperator | None = None) -> Array:
        return super().predictor(self.spread(coef))

    def score(self, coef: Array, within: DesignOperator | None = None) -> Array:
        scores = super().score(coef).reshape(*coef.shape[:-1], *self.acts_on.shape)
        return (scores * self.acts_on).sum(-2)

    def hessian(self, coef: Array, own: Array | bool = True) -> Array:
        eta, columns = self.predictor(coef), once(self.design.dense())
        hessian_times = self.family.hessian_times(eta, self.response, self.weights)
        output = self.acts_on.argmax(0)

        def add(k: Array, sofar: Array) -> Array:
            direction = jnp.zeros_like(eta).at[k].set(1)
            products = matmul(once(columns * hessian_times(direction)[output]), columns.T)
            return jnp.where(output == k, products, sofar)

        hessian = lax.fori_loop(0, len(eta), add, jnp.zeros((len(coef),) * 2, coef.dtype))
        return hold_class_sums(hessian, self.unrestrained >= 0, len(eta), self.unrestrained)
