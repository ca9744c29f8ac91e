"""Ridge in closed form: one factorisation serves every lambda."""

import dataclasses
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

_MOST_REFINEMENTS = 8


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


class _Quadratic(NamedTuple):
    gram: Array
    l2: Array
    free: Array
    reduction: _Reduction | None


def _diagonalise(quadratic: _Quadratic, lambdas: Array, middle: Array) -> Spectrum:
    """Most accurate for the lambdas near `middle`."""
    gram, l2, free, reduction = quadratic
    gram = gram * free[:, None] * free
    # Whitening by the Hessian at `middle`, rather than by the ridge weights alone, allows weights
    # of 0 and keeps errors independent of how widely the weights differ.
    ridge = jnp.where(free & (middle > 0), middle * l2, 1)
    noise = eps(gram) * (8 + jnp.abs(gram).sum(1).max())
    lower = jnp.linalg.cholesky(gram + jnp.diag(ridge + 8 * noise))
    inverse = solve_triangular(lower, jnp.eye(len(gram), dtype=gram.dtype), lower=True)
    fit, vectors = jnp.linalg.eigh(matmul(matmul(inverse, gram), inverse.T))
    basis = matmul(inverse.T, vectors)

    fit = jnp.maximum(fit, 0)
    curvature = fit + ratio(lambdas, middle)[:, None] * matmul(ridge, basis**2)
    singular = curvature <= 2 * noise * (basis**2).sum(0) + 4 * eps(fit) * (lambdas == 0)[:, None]
    gain = jnp.where(singular, 0, ratio(1.0, curvature))
    return Spectrum(basis * free[:, None], fit, gain, reduction)


def _quadratic(problem: GramProblem | WideProblem, penalty: Penalty, uniform: bool) -> _Quadratic:
    free = penalty.upper > penalty.lower
    if isinstance(problem, GramProblem):
        return _Quadratic(problem.gram, penalty.l2, free, None)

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
    return _Quadratic(
        matmul(columns, columns.T),
        jnp.concatenate([penalty.l2[kept], stiffness]),
        jnp.concatenate([free[kept], present]),
        _Reduction(problem, kept, softness, vectors.T * stiffness[:, None]),
    )


def _refine(
    spectrum: Spectrum, problem: GramProblem | WideProblem, penalty: Penalty, lambdas: Array
) -> Solution:
    """One Newton step from zero is the answer. More follow only if rounding calls for them."""

    def unfinished(state: tuple[Solution, Array, Array]) -> Array:
        return (state[0].kkt > penalty.tol).any() & (state[2] < _MOST_REFINEMENTS)

    def step(state: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        solution, net_score, count = state
        coef = solution.coef + spectrum.solve(net_score)
        score = problem.score(coef)
        net_score = score - lambdas[:, None] * penalty.l2 * coef
        return Solution(coef, penalty.kkt(coef, score, lambdas)), net_score, count + 1

    empty = Solution.empty(lambdas, len(penalty.l2))
    start = (empty, empty.coef + problem.null_score, jnp.int32(0))
    return lax.while_loop(unfinished, step, start)[0]


class Ridge(NamedTuple):
    solution: Solution
    effective_df: Array  # (k,)
    spectrum: Spectrum  # its gain is NaN at lambdas that needed a factorisation of their own


def solve(
    problem: GramProblem | WideProblem, penalty: Penalty, lambdas: Array, uniform: bool
) -> Ridge:
    """`uniform` promises ridge weights of like size. Bounds other than exclusion are ignored.

    If the lambdas and the ridge weights both span many orders of magnitude, one factorisation may
    not converge at all of them. Each lambda that is left over then gets another.
    """
    quadratic = _quadratic(problem, penalty, uniform)

    def attempt(state: tuple[Ridge, Array, Array]) -> tuple[Ridge, Array, Array]:
        best, left, is_first = state
        top = jnp.where(left, lambdas, 0).max()
        bottom = jnp.where(is_first & (lambdas > 0), lambdas, top).min()
        spectrum = _diagonalise(quadratic, lambdas, jnp.sqrt(top) * jnp.sqrt(bottom))
        solution = _refine(spectrum, problem, penalty, lambdas)
        converged = solution.kkt <= penalty.tol
        taken = left & (converged | ((lambdas == top) & (top == bottom)))
        gain = jnp.where(taken[:, None], spectrum.gain, jnp.nan)
        best = Ridge(
            Solution(
                jnp.where(taken[:, None], solution.coef, best.solution.coef),
                jnp.where(taken, solution.kkt, best.solution.kkt),
            ),
            jnp.where(taken, spectrum.effective_df, best.effective_df),
            select(
                is_first, dataclasses.replace(spectrum, gain=gain, reduction=None), best.spectrum
            ),
        )
        return best, left & ~taken, jnp.bool_(False)

    blank = Spectrum(quadratic.gram, quadratic.l2, jnp.outer(lambdas, quadratic.l2), None)
    best = Ridge(Solution.empty(lambdas, len(penalty.l2)), lambdas, blank)
    left = jnp.isfinite(lambdas + problem.null_score.sum() + quadratic.l2.sum()) & (lambdas >= 0)
    best, *_ = lax.while_loop(lambda state: state[1].any(), attempt, (best, left, jnp.bool_(True)))
    return best._replace(spectrum=dataclasses.replace(best.spectrum, reduction=quadratic.reduction))
