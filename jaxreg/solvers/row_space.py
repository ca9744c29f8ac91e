"""The subspace, of about as many dimensions as rows, that holds every ridge fit to wide data.

See Hastie and Tibshirani (2004).
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import eigh, eps, matmul, ratio
from jaxreg._core.pytree import pytree
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.design import DesignOperator
from jaxreg.problems.forms import RowProblem
from jaxreg.solvers.base import Solution, Solver, Tolerance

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
    inverse_ridge: Array  # (p,) one over the ridge weight of the others
    dual: Array  # (n, n) the stand-ins times their ridge weights, by row
    columns: Array  # (m + n, n) the reduced design, transposed
    l2: Array  # (m + n,) its ridge weights
    free: Array  # (m + n,)

    @staticmethod
    def of(design: DesignOperator, l2: Array, free: Array, n_kept: int) -> "Reduction":
        n = design.x.shape[1]
        kept, inverse_ridge = divide_columns(l2, free, n_kept)
        # Beside the stand-ins, each kept column adds a direction that only the ridge term holds.
        apart = ~free[kept] | (l2[kept] * inverse_ridge.max() * _SWAMPING < 1)
        inverse_ridge = inverse_ridge.at[kept].set(jnp.where(apart, 0, ratio(1.0, l2[kept])))
        values, vectors = eigh(design.kernel(inverse_ridge))
        present = values > 16 * eps(values) * values[-1]
        length = n**0.5 if design.root_weights is None else 1.0  # as the other columns have
        inverse = jnp.where(present, ratio(length, values), 0)
        return Reduction(
            design,
            kept,
            inverse_ridge,
            dual=vectors.T * inverse[:, None],
            columns=jnp.concatenate([design.restrict(kept).dense(), length * vectors.T]),
            l2=jnp.concatenate([l2[kept], length * inverse]),
            free=jnp.concatenate([free[kept] & apart, present]),
        )

    def expand(self, reduced: Array) -> Array:
        m = len(self.kept)
        coef = self.design.correlate(matmul(reduced[..., m:], self.dual)) * self.inverse_ridge
        return coef.at[..., self.kept].add(reduced[..., :m])

    def project(self, coef: Array) -> Array:
        """Reduced coefficients with the same fitted values."""
        m = len(self.kept)
        own, stand_ins = coef[..., self.kept] * self.free[:m], self.columns[m:]
        rest = self.design.times(coef.at[..., self.kept].add(-own))
        rest = matmul(rest, stand_ins.T) * self.free[m:] / (stand_ins[0] ** 2).sum()
        return jnp.concatenate([own, rest], axis=-1)

    def contract(self, vectors: Array) -> Array:
        """The transpose of `expand`."""
        through_kernel = matmul(self.design.times(vectors * self.inverse_ridge), self.dual.T)
        return jnp.concatenate([vectors[..., self.kept], through_kernel], axis=-1)


@dataclasses.dataclass(frozen=True)
class RowSpace(Solver):
    """Unbounded ridge with any loss, by `solver` within the subspace."""

    solver: Solver
    n_kept: int

    def solve(
        self,
        problem: RowProblem,
        penalty: ScaledPenalty,
        lambdas: Array,
        start: Array,
        tolerance: Tolerance,
    ) -> Solution:
        q, outputs = len(problem.design.x), penalty.outputs
        reduction = Reduction.of(problem.design, penalty.l2[:q], penalty.included[:q], self.n_kept)
        ones = jnp.ones_like(reduction.l2)
        limit = jnp.tile(jnp.where(reduction.free, jnp.inf, 0), outputs).astype(ones.dtype)
        l1, l2 = jnp.zeros_like(limit), jnp.tile(reduction.l2, outputs)
        reduced = dataclasses.replace(penalty, l1=l1, l2=l2, lower=-limit, upper=limit)
        # An original column mixes all the stand-ins, and so collects the errors of all.
        unit = jnp.full_like(limit, tolerance.lambda_unit.min())
        strict = dataclasses.replace(tolerance.stricter(30), lambda_unit=unit)
        narrow = problem.narrow(DesignOperator(reduction.columns, 0 * ones, ones, None))
        start = reduction.project(start.reshape(outputs, -1)).ravel()
        part = self.solver.solve(narrow, reduced, lambdas, start, strict)
        coef = reduction.expand(part.coef.reshape(len(lambdas), outputs, -1)).reshape(
            len(lambdas), -1
        )
        kkt = tolerance.kkt(penalty, coef, problem.score(coef), lambdas)
        return Solution(coef, kkt, part.diverging)
