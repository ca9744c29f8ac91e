"""Any family's loss on standardised columns, and its fit with an intercept alone."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import control, implicit, newton, shards
from jaxreg._core.numeric import entry, eps, matmul, once, ratio, with_entry
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Status
from jaxreg._core.sums import sum_rows, symmetric_blocks, weighted_gram
from jaxreg.families.base import Family
from jaxreg.problems.design import DesignOperator, SparseOperator
from jaxreg.problems.scaling import hold_class_sums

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
    if control.on_cpu():
        return weighted_gram(
            design.x, weights, lambda x: once(dataclasses.replace(design, x=x).dense())
        )

    def add(grams: Array, w: Array, x: Array) -> Array:
        # Standardised on one side only, the other is the copy that all training sets share. That
        # spares each a copy of its own, and makes their many small products one.
        block = dataclasses.replace(design, x=x)
        products = jnp.inner(w[:, None] * block.dense(), x, precision="highest")
        return grams + (products - block.correlate(w)[..., None] * block.centre) * block.factors

    m, q = len(weights), len(design.x)
    zeros, most = jnp.zeros((m, q, q), weights.dtype), max(control.room() // (m * q), 256)
    return sum_rows(add, zeros, weights, design.x, axis=1, most=most)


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


_MOST_STEPS = 100


class _Loss(NamedTuple):
    family: Family
    response: Any
    weights: Array
    offset: Array


def _score(intercept: Array, loss: _Loss) -> Array:
    eta = loss.offset + intercept.reshape(*loss.offset.shape[:-1], 1)
    return loss.family.residual(eta, loss.response, loss.weights).sum(-1).ravel()


def _solve(intercept: Array, loss: _Loss, gradient: Array) -> Array:
    hessian = -jax.jacfwd(_score)(intercept, loss)
    if len(intercept) == 1:
        return gradient / jnp.maximum(hessian[0], 0)
    # It is singular, since adding a constant to every class changes nothing.
    jitter = 100 * eps(hessian) * jnp.trace(hessian) * jnp.eye(len(hessian), dtype=hessian.dtype)
    move = jnp.linalg.solve(hessian + jitter, gradient - gradient.mean())
    return move - move.mean()


def null_intercept(family: Family, response: Any, weights: Array, offset: Array) -> Array:
    """() or (outputs,)."""
    loss = _Loss(family, response, weights, offset)
    intercept = control.constant(lambda: _minimise(loss))
    return implicit.at_optimum(_score, _solve, intercept, loss).reshape(offset.shape[:-1])


def _minimise(loss: _Loss) -> Array:
    """No step is more than four times the last, which tames a Hessian of nearly 0."""

    def advance(now: newton.State, score: Array, _: Array) -> newton.State:
        intercept, move = now.trial, _solve(now.trial, loss, score)
        radius = jnp.where(now.steps == 0, 1, 4 * now.length * jnp.abs(now.direction).max())
        move = jnp.where(jnp.isfinite(move), move, jnp.sign(score) * radius)
        size = jnp.abs(move).max()
        move *= jnp.minimum(1, radius / size)
        moving = jnp.minimum(size, radius) > 10 * eps(move) * (1 + jnp.abs(intercept).max())
        status = jnp.where(moving, newton.RUNNING, jnp.int32(Status.OK))
        return newton.State(
            intercept, move, (score * move).sum(), jnp.ones_like(size), status, now.steps, None
        )

    start = -jnp.where(loss.weights > 0, loss.offset * loss.weights, 0).sum(-1).ravel()
    first = newton.State.at(start)
    return newton.minimise(lambda now: _score(now.trial, loss), advance, first, _MOST_STEPS).point


def typical_curvature(family: Family, response: Any, weights: Array, eta: Array) -> Array:
    """The mean diagonal of the Hessian in eta, probed with scattered signs; 1 if that is 0."""
    hashed = jnp.arange(1, eta.size + 1, dtype=jnp.uint32) ** 2 * jnp.uint32(2654435761)
    signs = jnp.where(hashed >> 31 == 0, 1, -1).astype(eta.dtype).reshape(eta.shape)
    curvature = (family.hessian_times(eta, response, weights)(signs) * signs).sum(-1).mean()
    return jnp.where(curvature > 0, curvature, 1)
