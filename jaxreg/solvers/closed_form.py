"""Ridge in closed form: one factorisation serves every lambda.

The basis is that of Demmler and Reinsch (1975).
"""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxreg._core.numeric import eigh, entry, eps, matmul, ratio
from jaxreg._core.pytree import pytree, select
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.solvers import accuracy
from jaxreg.solvers.base import Solution, Solver, Tolerance
from jaxreg.solvers.row_space import Reduction
from jaxreg.solvers.traits import Traits

_MOST_REFINEMENTS = 8
_MOST_ENTRIES = 2**22
_MOST_SKEW = 0.01


@pytree
class Spectrum:
    """A basis that makes the Gram matrix and the ridge weights diagonal together."""

    basis: Array  # (r, r) by column
    fit: Array  # (r,) the Gram matrix's diagonal in it
    gain: Array  # (k, r) one over the penalised Hessian's diagonal at each lambda; 0 where singular
    unpenalised_gain: Array  # (r,) the same at lambda = 0
    noise: Array  # () the rounding error of the Gram matrix
    skew: Array  # (k,) about how far from diagonal the penalised Hessian is left, relatively
    reduction: Reduction | None

    @property
    def effective_df(self) -> Array:
        """(k,) the trace of the hat matrix, without the intercept."""
        # Where the rows span nothing, `fit` is rounding error, which a tiny lambda would magnify.
        return matmul(self.gain, jnp.where(self.unpenalised_gain > 0, self.fit, 0))

    def rotate(self, vectors: Array) -> Array:
        return matmul(self.reduction.contract(vectors) if self.reduction else vectors, self.basis)

    def solve(self, score: Array) -> Array:
        """(k, p) the Newton step at each lambda."""
        step = matmul(self.rotate(score) * self.gain, self.basis.T)
        return self.reduction.expand(step) if self.reduction else step

    def rotated_rows(self, rows: Array, index: Array, weights: Array) -> Array:
        """(m, r) the standardised `rows` at `index` in the data, times their weights' roots."""
        if self.reduction:  # it holds them already
            return matmul(self.reduction.columns.T[index] * (weights > 0)[:, None], self.basis)
        return (
            matmul(jnp.where(weights[:, None] > 0, rows, 0), self.basis)
            * jnp.sqrt(weights)[:, None]
        )


class _Quadratic(NamedTuple):
    gram: Array
    l2: Array
    free: Array
    reduction: Reduction | None


def _diagonalise(quadratic: _Quadratic, lambdas: Array, middle: Array) -> Spectrum:
    """Most accurate for the lambdas near `middle`."""
    gram, l2, free, reduction = quadratic
    gram = gram * free[:, None] * free
    # A ridge below the Gram matrix's diagonal gains nothing, and a tiny one is lost in rounding.
    middle = jnp.where(middle > 0, jnp.maximum(middle, ratio(1.0, (l2 * free).max())), middle)
    # Whitening by the Hessian at `middle`, rather than by the ridge weights alone, allows weights
    # of 0 and keeps errors independent of how widely the weights differ.
    ridge = jnp.where(free & (middle > 0), middle * l2, 1)
    noise = eps(gram) * (8 + jnp.abs(gram).sum(1).max())
    lower = jnp.linalg.cholesky(gram + jnp.diag(ridge + 8 * noise))
    inverse = solve_triangular(lower, jnp.eye(len(gram), dtype=gram.dtype), lower=True)
    fit, vectors = eigh(matmul(matmul(inverse, gram), inverse.T))
    basis = matmul(inverse.T, vectors)

    fit = jnp.maximum(fit, 0)
    curvature = fit + ratio(lambdas, middle)[:, None] * matmul(ridge, basis**2)
    floor = 2 * noise * (basis**2).sum(0)
    singular = curvature <= floor + 4 * eps(fit) * (lambdas == 0)[:, None]
    gain = jnp.where(singular, 0, ratio(1.0, curvature))
    unpenalised_gain = jnp.where(fit <= floor + 4 * eps(fit), 0, ratio(1.0, fit))
    basis *= free[:, None]
    # The jitter is diagonal in the old basis, and lambdas above `middle` magnify it.
    skew = 8 * noise * ratio(lambdas, middle) * (gain * (basis**2).sum(0)).max(1)
    return Spectrum(basis, fit, gain, unpenalised_gain, noise, skew, reduction)


def _quadratic(
    problem: GramProblem | LeastSquares, penalty: ScaledPenalty, n_kept: int
) -> _Quadratic:
    free = penalty.included
    if isinstance(problem, GramProblem):
        return _Quadratic(problem.gram, penalty.l2, free, None)

    reduction = Reduction.of(problem.design, penalty.l2, free, n_kept)
    gram = matmul(reduction.columns, reduction.columns.T)
    return _Quadratic(gram, reduction.l2, reduction.free, reduction)


def _refine(
    spectrum: Spectrum,
    problem: GramProblem | LeastSquares,
    penalty: ScaledPenalty,
    lambdas: Array,
    tolerance: Tolerance,
) -> Solution:
    """One Newton step from zero is the answer. More follow only if rounding calls for them."""

    def unfinished(state: tuple[Solution, Array, Array]) -> Array:
        return (state[0].kkt > tolerance.tol).any() & (state[2] < _MOST_REFINEMENTS)

    def step(state: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        solution, net_score, count = state
        coef = solution.coef + spectrum.solve(net_score)
        score = problem.score(coef)
        net_score = score - lambdas[:, None] * penalty.l2 * coef
        return (
            Solution.finite(coef, tolerance.kkt(penalty, coef, score, lambdas)),
            net_score,
            count + 1,
        )

    empty = Solution.empty(lambdas, penalty.zeros())
    start = (empty, empty.coef + problem.null_score, jnp.int32(0))
    return lax.while_loop(unfinished, step, start)[0]


def _in_windows(
    spectrum: Spectrum,
    problem: GramProblem | LeastSquares,
    penalty: ScaledPenalty,
    lambdas: Array,
    tolerance: Tolerance,
) -> Solution:
    """`_refine` for a few lambdas at a time, if its work arrays would otherwise rival X."""
    n_windows = min(-(-len(lambdas) * len(penalty.l2) // _MOST_ENTRIES), len(lambdas))
    if n_windows == 1:
        return _refine(spectrum, problem, penalty, lambdas, tolerance)
    size = -(-len(lambdas) // n_windows)

    def window(k: Array, solution: Solution) -> Solution:
        slots = jnp.minimum(k * size + jnp.arange(size), len(lambdas) - 1)
        part = dataclasses.replace(spectrum, gain=spectrum.gain[slots])
        return solution.placed(slots, _refine(part, problem, penalty, lambdas[slots], tolerance))

    return lax.fori_loop(0, n_windows, window, Solution.empty(lambdas, penalty.zeros()))


def _checked(
    solution: Solution,
    spectrum: Spectrum,
    problem: GramProblem | LeastSquares,
    penalty: ScaledPenalty,
    lambdas: Array,
    tolerance: Tolerance,
    wanted: Array | bool,
) -> Solution:
    def errors(k: Array, coef: Array) -> accuracy.Errors:
        lam, gain = entry(lambdas, k), entry(spectrum.gain, k)
        # A direction that was dropped as singular is the least sure of all.
        at_lambda = dataclasses.replace(spectrum, gain=jnp.where(gain == 0, eps(gain) ** -2, gain))
        residual = problem.score(coef) - penalty.gradient(coef, lam)
        return accuracy.through(at_lambda.solve, residual, 1.0, coef)

    if solution.coef.dtype == jnp.float32:
        # Refinement corrects the coefficients, but not the leverages and degrees of freedom.
        skewed = wanted & (spectrum.skew > _MOST_SKEW)
        solution = solution._replace(kkt=solution.kkt + skewed * 2 * tolerance.tol)
    return accuracy.checked(solution, tolerance, lambdas, errors, wanted)


class Ridge(NamedTuple):
    solution: Solution
    effective_df: Array  # (k,)
    spectrum: Spectrum  # its gain is NaN at lambdas that needed a factorisation of their own


def factorise(
    problem: GramProblem | LeastSquares,
    penalty: ScaledPenalty,
    lambdas: Array,
    tolerance: Tolerance,
    n_kept: int,
    check: Array | bool,
) -> Ridge:
    """`n_kept` is for `Reduction`, and `check` for `accuracy`. Bounds can only exclude.

    If the lambdas and the ridge weights both span many orders of magnitude, one factorisation may
    not converge at all of them. Each lambda that is left over then gets another.
    """
    quadratic = _quadratic(problem, penalty, n_kept)

    def attempt(state: tuple[Ridge, Array, Array]) -> tuple[Ridge, Array, Array]:
        best, left, is_first = state
        top = jnp.where(left, lambdas, 0).max()
        bottom = jnp.where(is_first & (lambdas > 0), lambdas, top).min()
        spectrum = _diagonalise(quadratic, lambdas, jnp.sqrt(top) * jnp.sqrt(bottom))
        solution = _in_windows(spectrum, problem, penalty, lambdas, tolerance)
        converged = solution.kkt <= tolerance.tol
        taken = left & (converged | ((lambdas == top) & (top == bottom)))
        gain = jnp.where(taken[:, None], spectrum.gain, jnp.nan)
        best = Ridge(
            best.solution.updated(
                taken, _checked(solution, spectrum, problem, penalty, lambdas, tolerance, check)
            ),
            jnp.where(taken, spectrum.effective_df, best.effective_df),
            select(
                is_first, dataclasses.replace(spectrum, gain=gain, reduction=None), best.spectrum
            ),
        )
        return best, left & ~taken, jnp.bool_(False)

    l2 = quadratic.l2
    blank = Spectrum(quadratic.gram, l2, jnp.outer(lambdas, l2), l2, l2[0], lambdas, None)
    best = Ridge(Solution.empty(lambdas, penalty.zeros()), lambdas, blank)
    left = jnp.isfinite(lambdas + problem.null_score.sum() + quadratic.l2.sum()) & (lambdas >= 0)
    best, *_ = lax.while_loop(lambda state: state[1].any(), attempt, (best, left, jnp.bool_(True)))
    return best._replace(spectrum=dataclasses.replace(best.spectrum, reduction=quadratic.reduction))


@dataclasses.dataclass(frozen=True)
class ClosedForm(Solver):
    """Gaussian ridge without bounds. Wide data are first reduced to their row space."""

    handles_wide: ClassVar[bool] = True
    n_kept: int = 0

    def refusal(self, traits: Traits) -> str | None:
        applies = traits.is_gaussian and traits.form == "l2" and not traits.bounded
        return super().refusal(traits) if applies else "is for Gaussian ridge without bounds"

    def solve(
        self,
        problem: GramProblem | LeastSquares,
        penalty: ScaledPenalty,
        lambdas: Array,
        start: Array,
        tolerance: Tolerance,
    ) -> Solution:
        return factorise(problem, penalty, lambdas, tolerance, self.n_kept, False).solution
