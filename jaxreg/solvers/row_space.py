"""The subspace, of about as many dimensions as rows, that holds every ridge fit to wide data."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import eps, matmul, ratio
from jaxreg._core.pytree import pytree
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.design import DesignOperator
from jaxreg.problems.forms import RowProblem
from jaxreg.solvers.base import Solution, Solver

_SWAMPING = 10  # times the largest share that any other column has in the kernel


def divide_columns(l2: Array, free: Array, n_kept: int) -> tuple[Array, Array]:
    """The indices of the least penalised columns, and one over the ridge weight of the others."""
    rest = jnp.where(free, l2, jnp.inf)
    kept = jnp.argsort(rest)[:n_kept] if n_kept else jnp.arange(0)
    rest = rest.at[kept].set(jnp.inf)
    # More unpenalised columns than rows: those that are not kept get next to no penalty.
    least = eps(l2) ** 0.5 * jnp.minimum(jnp.where(rest > 0, rest, jnp.inf).min(), 1)
    return kept, 1 / jnp.maximum(rest, least)


@pytree
class Reduction:
    """Most columns act only through their n-by-n kernel, whose eigenvectors stand in for them.

    The least penalised ones keep coordinates of their own, because they would swamp that kernel.
    """

    design: DesignOperator
    kept: Array  # (m,) indices of those columns
    softness: Array  # (p,) one over the ridge weight of the others
    dual: Array  # (n, n) the stand-ins times their ridge weights, by row
    columns: Array  # (m + n, n) the reduced design, transposed
    l2: Array  # (m + n,) its ridge weights
    free: Array  # (m + n,)

    @staticmethod
    def of(design: DesignOperator, l2: Array, free: Array, n_kept: int) -> "Reduction":
        n = design.x.shape[1]
        kept, softness = divide_columns(l2, free, n_kept)
        # Beside the stand-ins, each kept column adds a direction that only the ridge term holds.
        apart = ~free[kept] | (l2[kept] * softness.max() * _SWAMPING < 1)
        softness = softness.at[kept].set(jnp.where(apart, 0, ratio(1.0, l2[kept])))
        values, vectors = jnp.linalg.eigh(design.kernel(softness))
        present = values > 16 * eps(values) * values[-1]
        length = n**0.5 if design.root_weights is None else 1.0  # as the other columns have
        inverse = jnp.where(present, ratio(length, values), 0)
        return Reduction(
            design,
            kept,
            softness,
            dual=vectors.T * inverse[:, None],
            columns=jnp.concatenate([design.restrict(kept).dense(), length * vectors.T]),
            l2=jnp.concatenate([l2[kept], length * inverse]),
            free=jnp.concatenate([free[kept] & apart, present]),
        )

    def expand(self, reduced: Array) -> Array:
        m = len(self.kept)
        coef = self.design.correlate(matmul(reduced[..., m:], self.dual)) * self.softness
        return coef.at[..., self.kept].add(reduced[..., :m])

    def contract(self, vectors: Array) -> Array:
        """The transpose of `expand`."""
        through_kernel = matmul(self.design.times(vectors * self.softness), self.dual.T)
        return jnp.concatenate([vectors[..., self.kept], through_kernel], axis=-1)


def solve(
    solver: Solver,
    problem: RowProblem,
    penalty: ScaledPenalty,
    lambdas: Array,
    max_iter: Array,
    n_kept: int,
) -> Solution:
    """Unbounded ridge with any loss, by `solver` within the subspace."""
    q, outputs = len(problem.design.x), penalty.outputs
    reduction = Reduction.of(
        problem.design, penalty.l2[:q], (penalty.upper > penalty.lower)[:q], n_kept
    )
    ones = jnp.ones_like(reduction.l2)
    limit = jnp.tile(jnp.where(reduction.free, jnp.inf, 0), outputs).astype(ones.dtype)
    # An original column mixes all the stand-ins, and so collects the errors of all.
    strict = dataclasses.replace(
        penalty.stricter(30),
        l1=jnp.zeros_like(limit),
        l2=jnp.tile(reduction.l2, outputs),
        lower=-limit,
        upper=limit,
        lambda_unit=jnp.full_like(limit, penalty.lambda_unit.min()),
    )
    narrow = problem.narrow(DesignOperator(reduction.columns, 0 * ones, ones, None))
    part = solver(narrow, strict, lambdas, jnp.zeros_like(limit), max_iter)
    coef = reduction.expand(part.coef.reshape(len(lambdas), outputs, -1)).reshape(len(lambdas), -1)
    return Solution(coef, penalty.kkt(coef, problem.score(coef), lambdas), part.diverging)
