"""The degrees of freedom of penalised fits: how far the fitted values follow y.

With H the loss's Hessian and P the penalty's, over the coefficients that are neither 0 nor at a
bound, that is the trace of inv(H + P) H. For the lasso it is their number. The spread of y, which
scales the elastic net's ridge term, counts as known.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxreg._core.numeric import eps, ratio
from jaxreg.paths.objective import Objective
from jaxreg.paths.spec import PathSpec
from jaxreg.penalties.scaled import ScaledPenalty
from jaxreg.problems.forms import Problem, RowProblem
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem
from jaxreg.selection.criteria import n_intercepts


def _moving(penalty: ScaledPenalty, coef: Array) -> Array:
    inside = (coef > penalty.lower) & (coef < penalty.upper)
    return inside & ((penalty.magnitude(coef) != 0) | (penalty.l1 == 0))


def _softness(penalty: ScaledPenalty, coef: Array, lam: Array) -> Array:
    """(outputs, outputs, columns) the inverse square root of P, which couples no two columns."""
    least = eps(coef) ** 0.5  # stands in for 0, at a cost of about as much in the trace
    along = lax.rsqrt(jnp.maximum(lam * penalty.l2, least)).reshape(penalty.outputs, -1)
    moving = _moving(penalty, coef).reshape(along.shape)
    identity = jnp.eye(penalty.outputs, dtype=coef.dtype)[..., None]
    if penalty.separable:
        return identity * along * moving
    size = penalty.magnitude(coef)
    bend = lam * (penalty.l2 + ratio(penalty.l1, size))
    across = lax.rsqrt(jnp.maximum(bend, least)).reshape(along.shape)
    direction = ratio(coef, size).reshape(along.shape)
    radial = direction[:, None] * direction
    return (radial * along + (identity - radial) * across) * moving[:, None] * moving


def _by_columns(problem: Problem, coef: Array, root: Array) -> Array:
    outputs, _, q = root.shape
    narrow = problem if isinstance(problem, GramProblem) else problem.narrow(problem.design)
    hessian = narrow.hessian(coef, jnp.bool_(True))
    if len(hessian) < len(coef):
        hessian = jnp.kron(jnp.eye(outputs, dtype=coef.dtype), hessian)
    blocks = hessian.reshape(outputs, q, outputs, q)
    scaled = (root[..., None, None] * blocks).sum(1)
    scaled = (scaled[:, :, :, None] * root).sum(2).reshape(hessian.shape)
    identity = jnp.eye(len(coef), dtype=coef.dtype)
    inverse = solve_triangular(jnp.linalg.cholesky(identity + scaled), identity, lower=True)
    return (1 - (inverse**2).sum(0)).sum()


def _by_rows(problem: RowProblem, coef: Array, root: Array) -> Array:
    """The same trace from matrices over the rows, for wide data."""
    outputs, n = len(root), problem.design.x.shape[1]
    softness = (root[:, :, None] * root).sum(1).reshape(outputs**2, -1)
    kernel = lax.map(problem.design.kernel, softness).reshape(outputs, outputs, n, n)
    kernel = kernel.transpose(0, 2, 1, 3).reshape(outputs * n, -1)
    if isinstance(problem, GlmProblem):
        eta = problem.predictor(coef)
        bend = problem.family.hessian_times(eta, problem.response, problem.weights)
        kernel = jax.vmap(bend)(kernel.reshape(-1, *eta.shape)).reshape(kernel.shape)
    identity = jnp.eye(len(kernel), dtype=coef.dtype)
    return len(kernel) - jnp.trace(jnp.linalg.inv(identity + kernel))


def degrees_of_freedom(spec: PathSpec, objective: Objective, lambdas: Array, coef: Array) -> Array:
    """(k,) without the intercept."""
    problem, penalty = objective.problem, objective.penalty
    explicit = n_intercepts(spec) * objective.scaling.explicit_intercept
    if spec.form == "l1" and spec.outputs == 1 and spec.solver in ("auto", "active_set"):
        # Pivoting never brings in a column that the others span.
        moving = objective.scaling.columns(_moving(penalty, coef) & (coef != 0))
        return moving.reshape(len(coef), -1).sum(1).astype(coef.dtype)

    def at(fit: tuple[Array, Array]) -> Array:
        root = _softness(penalty, *fit)
        if isinstance(problem, GramProblem) or len(problem.design.x) <= len(spec.y):
            return _by_columns(problem, fit[0], root)
        return _by_rows(problem, fit[0], root)

    return jnp.maximum(lax.map(at, (coef, lambdas)) - explicit, 0)
