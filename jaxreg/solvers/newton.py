"""Proximal Newton steps at many lambdas at once, for devices on which each turn of a loop waits.

The grid is cut into segments that advance side by side, each from a cold start and then with warm
ones. A step guesses all signs and bounds at once, and solves on that guess by one Cholesky
factorisation. Guesses are corrected as in block principal pivoting (Júdice and Pires, 1994), which
is quick but may cycle. So the fit itself only ever moves downhill, and once too many guesses have
missed, the rest come from it, as in a primal active-set method.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxreg._core import control, inputs
from jaxreg._core.numeric import clip, diagonal, eps, masked
from jaxreg._core.reductions import max_abs, total
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import NarrowProblem
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.scaling import hold_class_sums
from jaxreg.solvers.base import Solution, Solver, Tolerance
from jaxreg.solvers.descent import Iterate, descend
from jaxreg.solvers.quadratic_model import Point, curvatures, curve, newton_move, search
from jaxreg.solvers.traits import MOST_IN_GROUPS, Traits

_MAX_ITER = 300
_PATIENCE = 8  # guesses in a row that may miss
_SLACK = 0.25  # the share of the allowed violation that releases nothing
_FLAT = 0.01  # per unit of violation: less curvature counts as none, and careful steps add so much
_JITTER = 32  # in eps
_SPANNED = 64  # a pivot below so many times what was added to the diagonal counts as 0

# The rest follow from counts of steps and an H100's bandwidth and latencies, not from timings.
_MOST_FACTORISED = 768  # coefficients, beyond which pivoting's many cheap steps cost less
_LATENCY = 2**27  # numbers that could be read in the time that even the smallest step takes
_COLD_START = 6  # takes about as many steps as so many warm ones
_ROWS_TO_SHARE = 50  # per column; with fewer, a shared Hessian costs too many more steps
_STEPS_TO_STOP_SHARING = 20


class _Guess(NamedTuple):
    piece: Array  # a point that has the guessed signs and bounds, or for groups the directions
    target: Array  # the model's minimiser on that piece, which may lie beyond it
    misses: Array  # guesses since the fit last went all the way to a target
    own: Array  # whether a Hessian shared between training sets has proved too rough


def _stopped(net: ScaledPenalty, lam: Array, origin: Array, end: Array) -> Array:
    """`end`, held at any kink or bound on the way from `origin`."""
    crosses = (net.threshold(lam) > 0) & (net.inner(origin, end) < 0)
    return jnp.where(crosses, 0, clip(end, net.lower, net.upper))


def _next_piece(
    hessian: Array, net: ScaledPenalty, tolerance: Tolerance, last: _Guess, at: Iterate
) -> tuple[Array, Array]:
    """The last piece, with what went too far pinned; and that with what pulls away released."""
    lam, trusted = at.lam, (last.misses > 0) & (last.misses < _PATIENCE)
    stopped = _stopped(net, lam, last.piece, last.target)
    origin, kept = (jnp.where(trusted, x, at.coef) for x in (last.target, stopped))
    score = at.score - curve(hessian, at, origin - at.coef)

    pinned = ~net.free(jnp.where(trusted, last.piece, at.coef), lam)
    pulled = net.violation(origin, score, lam) > _SLACK * tolerance.allowance(kept, lam)
    # Releasing nothing new until a target lies on its piece is what rules out cycles.
    was_leaving = net.free(last.piece, lam) & (stopped != at.coef)
    allowed = (last.misses <= _PATIENCE) | (stopped == last.target).all() | was_leaving

    ones = jnp.ones_like(score)
    stiffness = net.inner(curvatures(hessian, at), ones) / net.inner(ones, ones) + at.damping
    alone = _stopped(net, lam, origin, net.prox(score + stiffness * origin, stiffness, lam))
    return kept, jnp.where(pinned & pulled & allowed, (origin + alone) / 2, kept)


def _solve_on(
    hessian: Array, net: ScaledPenalty, at: Iterate, kept: Array, piece: Array
) -> tuple[Array, Array]:
    """`piece`, less the releases that are of no use, and its target.

    A column that the free ones span shares their violation. Were it let in for that, it would
    share their weight too, and the fit would be neither sparse nor well determined.
    """
    lam = at.lam
    if not net.separable:
        about = Point(piece, at.score - curve(hessian, at, piece - at.coef))
        return piece, piece + newton_move(hessian, net, at, about, _JITTER)
    free, ridge, is_new = net.free(piece, lam), net.curvature(piece, lam), piece != kept
    score = at.score - curve(hessian, at, kept - at.coef) - ridge * kept
    gradient = jnp.where(free, score - net.threshold(lam) * jnp.sign(piece), 0)
    added = _JITTER * eps(piece) * (curvatures(hessian, at) + ridge) + at.damping
    system = masked(hessian, free, ridge + added)

    # With the new columns last, each pivot and score is what those before leave of it.
    order = jnp.argsort(is_new, stable=True)
    lower = lax.linalg.cholesky(system[order][:, order], symmetrize_input=False)
    root, gradient = diagonal(lower), gradient[order]
    left = solve_triangular(lower, gradient, lower=True) * root
    is_spanned = is_new[order] & (root**2 < _SPANNED * added[order])
    idle = is_spanned & (jnp.abs(left) < jnp.abs(gradient) / 2)
    move = cho_solve((lower + jnp.diag(idle / eps(root)), True), gradient)
    idle, move = (x[jnp.argsort(order)] for x in (idle, move))
    return jnp.where(idle, kept, piece), jnp.where(idle | ~free, kept, kept + move)


def _step(
    problem: NarrowProblem, penalty: ScaledPenalty, tolerance: Tolerance, last: _Guess, at: Iterate
) -> tuple[_Guess, Array]:
    lam, net = at.lam, penalty.local(at.coef, at.lam)
    own = last.own | (at.steps >= _STEPS_TO_STOP_SHARING)
    hessian = problem.hessian(at.coef, own)
    if penalty.outputs > 1 and not problem.quadratic:
        hessian = hold_class_sums(hessian, penalty.unrestrained(lam), penalty.outputs)
    last = last._replace(misses=jnp.where(at.steps == 0, 0, last.misses))
    is_careful = last.misses >= _PATIENCE
    flat = _FLAT * max_abs(jnp.maximum(net.violation(at.coef, at.score, lam), 0))
    at = at._replace(damping=at.damping + jnp.where(is_careful, flat, 0))

    piece, target = _solve_on(hessian, net, at, *_next_piece(hessian, net, tolerance, last, at))
    move = target - at.coef
    coef = search(hessian, net, at, Point(at.coef, at.score), move, piece).coef

    arrived = (max_abs(target - coef) <= 1e-3 * max_abs(move)) & ~is_careful
    # On a singular piece the target runs off, and its signs say nothing.
    is_firm = total(move * curve(hessian, at, move)) >= flat * total(move * move)
    misses = jnp.where(arrived, 0, jnp.maximum(last.misses + 1, jnp.where(is_firm, 0, _PATIENCE)))
    # NaN is turned down, so that the next step is damped more.
    failed = ~jnp.isfinite(max_abs(move)) | (is_careful & (coef == at.coef).all())
    return _Guess(piece, target, misses, own), jnp.where(failed, jnp.nan, coef)


def _hessian_work(problem: GlmProblem, size: int) -> float:
    """In numbers read, for `size` coordinates. A product does 128 operations in the time of one."""
    rows, columns = problem.design.n_rows, len(problem.design.x)
    rows = 1024 if inputs.is_symbolic(rows) else rows
    return rows * (size + columns) * size * (1 / columns + 1 / 128)


def _with_work(problem: NarrowProblem, size: int) -> tuple[NarrowProblem, float]:
    """The problem, sharing Hessians between training sets only if that pays; and a step's work."""
    order = size if isinstance(problem, GlmProblem) else len(problem.gram)
    work = order**2 * (10 + order / 10)
    if not isinstance(problem, GlmProblem):
        return problem, work
    forming, design = _hessian_work(problem, size), problem.design
    is_dear = forming * control.lanes() > _LATENCY / 8
    if problem.splits_axis and is_dear and design.n_rows >= _ROWS_TO_SHARE * len(design.x):
        return problem, work + forming / lax.axis_size(problem.splits_axis)
    return dataclasses.replace(problem, splits_axis=None), work + forming


@dataclasses.dataclass(frozen=True)
class Newton(Solver):
    """Tens of sequential steps for a whole path, but more work in all than `ActiveSet`.

    Attributes:
        at_once: The most lambdas that advance together. By default, as many as keep a GPU busy:
            dozens for one small problem, and one for a large batch.
    """

    at_once: int | None = None

    def __post_init__(self) -> None:
        if self.at_once is not None:
            inputs.count("at_once", self.at_once)

    def suits(self, traits: Traits) -> bool:
        return traits.hessian_size <= (_MOST_FACTORISED if traits.separable else MOST_IN_GROUPS)

    def solve(
        self,
        problem: NarrowProblem,
        penalty: ScaledPenalty,
        lambdas: Array,
        start: Array,
        tolerance: Tolerance,
    ) -> Solution:
        k, (problem, work) = len(lambdas), _with_work(problem, len(start))
        # More segments take fewer steps, but each has a cold start, and adds to every step's work.
        best = round(math.sqrt(k / _COLD_START * _LATENCY / (work * control.lanes())))
        # Under a concave penalty, which fit is found depends on the one before.
        length = -(-k // max(self.at_once or best, 1)) if penalty.convex else k
        segments = jnp.pad(lambdas, (0, -k % length), mode="edge").reshape(-1, length)

        def along(segment: Array) -> Solution:
            step = functools.partial(_step, problem, penalty, tolerance)
            none = _Guess(start, start, jnp.int32(0), jnp.bool_(False))
            given = problem, penalty, segment, start, tolerance
            return descend(step, none, *given, _MAX_ITER, in_step=False)

        parts = control.in_lockstep(along)(segments)
        coef, kkt, diverging = (x.reshape(-1, *x.shape[2:])[:k] for x in parts)
        return Solution(coef, kkt, lax.cummax(diverging.astype(jnp.int32)) > 0)
