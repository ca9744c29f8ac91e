"""Ridge in closed form: one factorisation serves every lambda."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxreg._base.numeric import eps, matmul, ratio
from jaxreg._base.pytree import pytree, select
from jaxreg._model.gram import GramProblem
from jaxreg._model.penalty import Penalty
from jaxreg._model.wide import WideProblem
from jaxreg._solvers.solution import Solution

_MOST_REFINEMENTS = 20


@pytree
class _Reduction:
    """The subspace in which every ridge solution of a wide problem lies.

    Most columns act only through their n-by-n kernel, whose eigenvectors stand in for them. The
    least penalised ones keep coordinates of their own, because they would swamp that kernel.
    """

    problem: WideProblem
    kept: Array  # (m,) indices of those columns
    softness: Array  # (p,) one over the ridge weight of the others
    dual: Array  # (n, n) the kernel's eigenvectors over their eigenvalues, by row

    def expand(self, reduced: Array) -> Array:
        m = len(self.kept)
        coef = self.problem.correlate(matmul(reduced[..., m:], self.dual)) * self.softness
        return coef.at[..., self.kept].add(reduced[..., :m])

    def contract(self, vectors: Array) -> Array:
        """The transpose of `expand`."""
        through_kernel = matmul(self.problem.fitted(vectors * self.softness), self.dual.T)
        return jnp.concatenate([vectors[..., self.kept], through_kernel], axis=-1)


@pytree
class Spectrum:
    """A basis that makes the Gram matrix and the ridge weights diagonal together."""

    basis: Array  # (r, r) by column
    fit: Array  # (r,) the Gram matrix's diagonal in it
    gain: Array  # (k, r) one over the penalised Hessian's diagonal at each lambda; 0 where singular
    reduction: _Reduction | None

    @property
    def effective_df(self) -> Array:
        """(k,) the trace of the hat matrix, without the intercept."""
        return matmul(self.gain, self.fit)

    def _rotate(self, vectors: Array) -> Array:
        return matmul(self.reduction.contract(vectors) if self.reduction else vectors, self.basis)

    def solve(self, score: Array) -> Array:
        """(k, p) the Newton step at each lambda."""
        step = matmul(self._rotate(score) * self.gain, self.basis.T)
        return self.reduction.expand(step) if self.reduction else step

    def leverage(self, rows: Array) -> Array:
        """(len(rows), k) x' inv(Hessian) x for standardised rows x."""
        return matmul(self._rotate(rows) ** 2, self.gain.T)


def _diagonalise(
    gram: Array, l2: Array, free: Array, lambdas: Array, reduction: _Reduction | None
) -> Spectrum:
    # Whitening by the Hessian in the middle of the grid, rather than by the ridge weights alone,
    # allows weights of 0 and keeps errors independent of how widely the weights differ.
    positive = lambdas > 0
    middle = jnp.sqrt(lambdas.max()) * jnp.sqrt(jnp.where(positive, lambdas, lambdas.max()).min())
    l2, middle = select(positive.any(), (l2, middle), (jnp.ones_like(l2), jnp.ones_like(middle)))
    gram = gram * free[:, None] * free
    noise = eps(gram) * (8 + jnp.abs(gram).sum(1).max())
    lower = jnp.linalg.cholesky(gram + jnp.diag(jnp.where(free, middle * l2 + 8 * noise, 1)))
    inverse = solve_triangular(lower, jnp.eye(len(gram), dtype=gram.dtype), lower=True)
    fit, vectors = jnp.linalg.eigh(matmul(matmul(inverse, gram), inverse.T))
    basis = matmul(inverse.T, vectors) * free[:, None]

    fit_noise = 2 * noise * (basis**2).sum(0)
    ridge = lambdas[:, None] * matmul(l2, basis**2)
    fit = jnp.maximum(fit, 0)
    gain = jnp.where(fit + ridge > fit_noise, ratio(1.0, fit + ridge), 0)
    return Spectrum(basis, fit, gain, reduction)


def factorise(
    problem: GramProblem | WideProblem, penalty: Penalty, lambdas: Array, uniform: bool
) -> Spectrum:
    """`uniform` promises ridge weights of like size. Bounds other than exclusion are ignored."""
    free = penalty.upper > penalty.lower
    if isinstance(problem, GramProblem):
        return _diagonalise(problem.gram, penalty.l2, free, lambdas, None)

    p, n = problem.x.shape
    l2 = jnp.where(free, penalty.l2, jnp.inf)
    kept = jnp.arange(0) if uniform else jnp.argsort(l2)[: min(n, p)]
    l2 = l2.at[kept].set(jnp.inf)
    # More unpenalised columns than rows: those that are not kept get next to no penalty.
    least = eps(l2) ** 0.5 * jnp.minimum(jnp.where(l2 > 0, l2, jnp.inf).min(), 1)
    softness = 1 / jnp.maximum(l2, least)
    values, vectors = jnp.linalg.eigh(problem.kernel(softness))
    present = values > 16 * eps(values) * values[-1]
    stiffness = jnp.where(present, ratio(1.0, values), 0)
    columns = jnp.concatenate([problem.columns(kept), vectors.T])
    return _diagonalise(
        matmul(columns, columns.T),
        jnp.concatenate([penalty.l2[kept], stiffness]),
        jnp.concatenate([free[kept], present]),
        lambdas,
        _Reduction(problem, kept, softness, vectors.T * stiffness[:, None]),
    )


class _State(NamedTuple):
    solution: Solution
    net_score: Array
    count: Array


def solve(
    spectrum: Spectrum, problem: GramProblem | WideProblem, penalty: Penalty, lambdas: Array
) -> Solution:
    """One Newton step from zero is the answer. More follow only if rounding calls for them."""

    def unfinished(state: _State) -> Array:
        return (state.solution.kkt > penalty.tol).any() & (state.count < _MOST_REFINEMENTS)

    def step(state: _State) -> _State:
        coef = state.solution.coef + spectrum.solve(state.net_score)
        score = problem.score(coef)
        net_score = score - lambdas[:, None] * penalty.l2 * coef
        return _State(Solution(coef, penalty.kkt(coef, score, lambdas)), net_score, state.count + 1)

    zeros = jnp.zeros((len(lambdas), len(penalty.l2)), lambdas.dtype)
    start = _State(Solution(zeros, lambdas + jnp.inf), zeros + problem.null_score, jnp.int32(0))
    return lax.while_loop(unfinished, step, start).solution
