"""Walk down the lambdas with warm starts, stepping at each until the true gradient says stop.

Each step minimises a quadratic model that has the true gradient and an old Hessian.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxreg._core import control
from jaxreg._core.numeric import entry, eps, with_entry
from jaxreg._core.pytree import select
from jaxreg._core.reductions import first, max_abs, total
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import NarrowProblem, Problem
from jaxreg.problems.glm import GlmProblem
from jaxreg.solvers.base import Solution, Tolerance
from jaxreg.solvers.separation import STRIDE, is_unbounded

_FAR = 100  # strides


class Iterate(NamedTuple):
    coef: Array
    score: Array
    lam: Array
    steps: Array  # taken so far at this lambda
    # The last step's KKT violation over the one before: 0 until there are two, and infinite if the
    # step was turned down.
    progress: Array
    damping: Array  # to add to the Hessian's diagonal; 0 until a step is turned down


class StepInfo(NamedTuple):
    downhill: Array
    # Whether the unpenalised coefficients stride along a line on which the loss never rises. If the
    # gradient is within tolerance there, the optimum lies at infinity.
    diverging: Array


def accept_step(
    problem: Problem,
    penalty: ScaledPenalty,
    tolerance: Tolerance,
    at: Iterate,
    coef: Array,
    score: Array,
) -> StepInfo:
    # The two gradients give the change in loss accurately even when its values agree to all digits.
    move, cost = coef - at.coef, penalty.change(at.coef, coef, at.lam)
    noise = total(jnp.abs(move)) * tolerance.rounding(at.coef)
    info = StepInfo(total(move * (at.score + score)) / 2 - cost >= -noise, jnp.bool_(False))
    if not isinstance(problem, GlmProblem):
        return info

    # Over a long step the loss may be far from quadratic, and only its values can tell.
    long = total(move * move) > 1
    is_open = jnp.isinf(jnp.where(move > 0, penalty.upper, penalty.lower))
    stride = jnp.where(penalty.local(coef, at.lam).unpenalised(at.lam) & is_open, move, 0)
    suspect = (at.steps >= 5) & (max_abs(stride) > STRIDE)

    def by_loss(carry: tuple[StepInfo, Array]) -> tuple[StepInfo, Array]:
        info, points = carry
        before, after, ahead, behind = control.each(problem.loss, points)
        lower = before - after - cost >= -16 * eps(coef) * jnp.abs(before)
        downhill = jnp.where(long, lower & jnp.isfinite(total(score)), info.downhill)
        return StepInfo(downhill, suspect & is_unbounded(after, ahead, behind)), -points

    points = jnp.stack([at.coef, coef, coef + _FAR * stride, coef - _FAR * stride])
    return control.once_if(long | suspect, by_loss, (info, points))[0]


class Method(Protocol):
    """A way to propose a better fit. `memory` is whatever it keeps from one step to the next."""

    def __call__(self, memory: Any, at: Iterate) -> tuple[Any, Array]: ...


class _State(NamedTuple):
    solution: Solution
    k: Array
    at: Iterate
    kkt: Array
    diverging: Array
    memory: Any


def descend(
    step: Method,
    memory: Any,
    problem: Problem,
    penalty: ScaledPenalty,
    lambdas: Array,
    start: Array,
    tolerance: Tolerance,
    max_iter: int,
    draft: Solution | None = None,
    *,
    in_step: bool = True,
) -> Solution:
    """Solve every lambda, or those at which `draft` has not converged.

    Args:
        max_iter: A default.
        in_step: Whether the members of a batch move to the next lambda together, so that they need
            no scatters and can renew their Hessians together. Otherwise none waits for another.
    """
    # Steps on the tangent of a concave cost converge only linearly.
    n_lambdas, most_steps = len(lambdas), tolerance.steps(max_iter * (1 if penalty.convex else 20))
    open_lambdas = jnp.ones(n_lambdas, bool) if draft is None else ~(draft.kkt <= tolerance.tol)
    open_lambdas = control.any_in_batch(open_lambdas)

    def next_open(after: Array | int) -> Array:
        return first(open_lambdas & (jnp.arange(n_lambdas) > after))

    def advance(state: _State) -> _State:
        k, at = state.k, state.at
        memory, coef = step(state.memory, at)
        score = problem.score(coef)
        taken, runs_off = accept_step(problem, penalty, tolerance, at, coef, score)
        coef, score = select(taken, (coef, score), (at.coef, at.score))
        violation = jnp.maximum(penalty.violation(coef, score, at.lam), 0)
        kkt = tolerance.relative(violation, coef, at.lam)

        old = Solution(*(entry(values, k) for values in state.solution))
        settled = (old.kkt <= tolerance.tol) | (k == n_lambdas)
        diverging = state.diverging | (runs_off & ~settled & (kkt <= tolerance.tol))
        new = select(settled | (old.kkt < kkt), old, Solution(coef, kkt, diverging))
        solution = Solution(*map(with_entry, state.solution, (k, k, k), new))

        going = (new.kkt > tolerance.tol) & (at.steps + 1 < most_steps)
        going = control.any_in_batch(going) if in_step else going & (k < n_lambdas)
        k, steps = jnp.where(going, k, next_open(k)), jnp.where(going, at.steps + 1, 0)
        progress = jnp.where((steps > 1) & (kkt > tolerance.tol), kkt / state.kkt, 0)
        progress = jnp.where(~taken & (kkt > tolerance.tol), jnp.inf, progress)
        # Damping as large as the violation keeps the next step to about one standard deviation.
        raised = jnp.maximum(8 * at.damping, max_abs(violation))
        damping = jnp.where(progress == jnp.inf, raised, at.damping / 8)
        at = Iterate(coef, score, entry(lambdas, k), steps, progress, damping)
        return _State(solution, k, at, kkt, diverging, memory)

    k, zero = next_open(-1), jnp.zeros((), start.dtype)
    at = Iterate(start, problem.score(start), entry(lambdas, k), jnp.int32(0), zero, zero)
    draft = draft or Solution.empty(lambdas, jnp.zeros_like(start))
    state = _State(draft, k, at, zero, jnp.bool_(False), memory)
    return control.while_any(lambda state: state.k < n_lambdas, advance, state).solution


T = TypeVar("T")


class Age(NamedTuple):
    built_at: Array  # the lambda of the last Hessian
    extra_steps: Array  # taken since then, beyond those that a new one would have needed
    own: Array  # whether a Hessian shared between training sets has proved too rough

    @staticmethod
    def overdue(lam: Array) -> "Age":
        return Age(jnp.full((), jnp.inf, lam.dtype), jnp.int32(0), jnp.bool_(False))


def refresh(
    problem: NarrowProblem,
    at: Iterate,
    age: Age,
    model: T,
    build: Callable[[Array, Array], T],
    *,
    price: Array | float,
    least_steps: int,
    stall: float,
) -> tuple[Age, T]:
    """Make `build(hessian, lam)` the model, once the old one has cost as much as that will.

    Args:
        price: Of a new model, in steps.
        least_steps: What a lambda takes with a new model.
        stall: The `progress` from which the old model is of no use.
    """
    paid = (age.extra_steps > price) & ((at.steps == 0) | (at.steps > 2 * least_steps + 2))
    due = control.any_in_batch(paid | (at.progress >= stall) | (at.lam < 0.05 * age.built_at))

    def rebuild(carry: tuple[Age, T, Array]) -> tuple[Age, T, Array]:
        age, _, point = carry
        coef, lam = point[:-1], point[-1]
        own = age.own | ((age.built_at == lam) & (at.steps > least_steps))
        return Age(lam, jnp.int32(0), own), build(problem.hessian(coef, own), lam), -point

    # Were the point not part of the state, XLA would hoist the new model and build it every time.
    age, model, _ = control.once_if(due, rebuild, (age, model, jnp.append(at.coef, at.lam)))
    return age._replace(extra_steps=age.extra_steps + (at.steps >= least_steps)), model
