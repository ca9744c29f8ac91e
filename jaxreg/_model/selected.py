"""A loss with several outputs, on coefficients picked one by one."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base.numeric import diagonal, matmul, once
from jaxreg._base.pytree import pytree
from jaxreg._model.design import Design
from jaxreg._model.glm import GlmProblem


@pytree
class SelectedProblem(GlmProblem):
    """Each column of the design acts on one output alone, and may recur for others.

    A multinomial lasso uses most of its columns for a single class, so whole columns would make its
    Hessian larger by the square of the number of classes.
    """

    acts_on: Array = None  # type: ignore[assignment]  # (outputs, m) one 1 in each column
    loose: Array = None  # type: ignore[assignment]  # (m,) the column if it is unpenalised, else -1

    @staticmethod
    def of(problem: GlmProblem, coordinates: Array, loose: Array) -> "SelectedProblem":
        """`loose` says which of the `coordinates` have neither a penalty nor bounds."""
        output, column = jnp.divmod(coordinates, len(problem.design.x))
        acts_on = (jnp.arange(len(problem.offset))[:, None] == output).astype(problem.offset.dtype)
        fields = vars(dataclasses.replace(problem, design=problem.design.restrict(column)))
        return SelectedProblem(**fields, acts_on=acts_on, loose=jnp.where(loose, column, -1))

    def spread(self, coef: Array) -> Array:
        """As coefficients of every column for every output."""
        return (coef[..., None, :] * self.acts_on).reshape(*coef.shape[:-1], -1)

    def predictor(self, coef: Array, design: Design | None = None) -> Array:
        return super().predictor(self.spread(coef))

    def score(self, coef: Array, within: Design | None = None) -> Array:
        scores = super().score(coef).reshape(*coef.shape[:-1], *self.acts_on.shape)
        return (scores * self.acts_on).sum(-2)

    def hessian(self, coef: Array, own: Array) -> Array:
        eta, columns = self.predictor(coef), once(self.design.dense())
        bend, output = (
            self.family.hessian_times(eta, self.response, self.weights),
            self.acts_on.argmax(0),
        )

        def add(k: Array, sofar: Array) -> Array:
            direction = jnp.zeros_like(eta).at[k].set(1)
            products = matmul(once(columns * bend(direction)[output]), columns.T)
            return jnp.where(output == k, products, sofar)

        hessian = lax.fori_loop(0, len(eta), add, jnp.zeros((len(coef),) * 2, coef.dtype))
        # As in `active_set`: hold the sum over the classes of a column that nothing else holds.
        same = (self.loose[:, None] == self.loose) & (self.loose >= 0)
        same &= same.sum(0) == len(eta)
        return hessian + jnp.where(same, jnp.where(same, diagonal(hessian), jnp.inf).min(1), 0)
