"""`tune_penalty`: descend the held-out loss in lambda and the penalty factors."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program, evictable
from jaxreg._core.pytree import pytree, select
from jaxreg._core.status import Rule, Status, checked, finite
from jaxreg.cv.api import fit_path_cv, make_plan, run_cv
from jaxreg.cv.driver import cross_validate
from jaxreg.cv.measures import Measure
from jaxreg.cv.result import CrossValidation
from jaxreg.cv.schemes import Scheme, as_scheme, splits_of
from jaxreg.cv.scoring import Plan
from jaxreg.cv.splits import Splits
from jaxreg.paths.result import Path, Scale
from jaxreg.paths.spec import FamilyLike, PathSpec, make_spec, spec_options
from jaxreg.penalties import BasePenalty, ElasticNet
from jaxreg.solvers.base import Solver

_CROSS_VALIDATE = Program(cross_validate, differentiable=True)
_SPREAD = Rule("spread", Status.BAD_TOL, "be positive", lambda x: x > 0)
_RATE = Rule(
    "learning_rate", Status.BAD_TOL, "be positive and finite", lambda x: finite(x) & (x > 0)
)


@pytree
class Tuning:
    """The best penalty that the descent came upon, and the fit to all rows there."""

    fit: Path  # at one lambda
    penalty_factor: Array  # (p,)
    loss: Array  # () held out, but optimistic: the penalty was chosen by it
    losses: Array  # (steps + 1,) from the best lambda of the grid on
    status: Array  # () a `Status` code, over the fit and its splits

    @property
    def strength(self) -> Array:
        """() lambda."""
        return self.fit.lambdas

    def predict(
        self, X: ArrayLike, *, offset: ArrayLike | None = None, scale: Scale = "link"
    ) -> Array:
        """`Path.predict` for the tuned fit."""
        return self.fit.predict(X, offset=offset, scale=scale)


@dataclasses.dataclass(frozen=True, eq=False)
class _Validation(Scheme):
    """One split that holds out the given rows."""

    rows: Any

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        if inputs.is_traced(self.rows):
            raise TypeError("validation must be concrete, not traced by jit or vmap.")
        held = np.asarray(inputs.vector("validation", self.rows, n, "row"))
        if held.dtype != bool or held.all() or not held.any():
            raise ValueError("validation must be True for the held-out rows, and False for others.")
        size, order = int(held.sum()), np.argsort(~held, kind="stable")
        test, edges = np.array([[0, size]]), np.array([0, size, n])
        return splits_of(order, test, edges=edges, typical=size, held_out=(0, size))


class _Logs(NamedTuple):
    """Logarithms of the changes from the start."""

    strength: Array
    factors: Array  # one for each group of columns


class _Settings(NamedTuple):
    groups: Any  # (p,) from 0; p for a column whose factor stays
    spread: Array
    learning_rate: Array


@with_args_of(fit_path_cv)
def tune_penalty(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    factors: bool | ArrayLike = False,
    spread: ArrayLike = 2.0,
    folds: int | ArrayLike | Scheme | None = None,
    validation: ArrayLike | None = None,
    key: Array | None = None,
    measure: Measure | None = None,
    steps: int = 60,
    learning_rate: ArrayLike = 0.2,
    optimizer: Any = None,
    penalty: BasePenalty | None = None,
    l1_ratio: ArrayLike | None = None,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> Tuning:
    """Tune lambda, and perhaps the penalty factors, by the gradient of the held-out loss.

    The descent starts from the `lambda_min` of `fit_path_cv`, and from `penalty_factor`, whose
    zeros and infinities stay. See Bertrand et al. (2022).

    Args:
        penalty: As in `fit_path`; by default the elastic net.
        l1_ratio: Of that elastic net; by default 0.5.
        factors: True to learn a factor for each column, or a label for each column to learn one
            for each group. By default lambda alone is tuned.
        spread: The prior standard deviation of a log factor, which keeps many factors from
            fitting the held-out noise. Infinity leaves them free.
        folds: As in `fit_path_cv`; by default 10.
        validation: In place of folds, (n,) True for the rows of one validation set.
        steps: The number of gradient steps.
        learning_rate: Adam's first step in the logarithms, which decays to 0.
        optimizer: An optax optimiser to use instead.

    Returns:
        A `Tuning`, whose loss is never above that of the grid.
    """
    options = spec_options(locals())
    if penalty is not None and l1_ratio is not None:
        raise TypeError("Pass either penalty or l1_ratio, not both.")
    options["penalty"] = penalty or ElasticNet(0.5 if l1_ratio is None else l1_ratio)
    if folds is not None and validation is not None:
        raise TypeError("Pass either folds or validation, not both.")
    scheme = as_scheme(10 if folds is None else folds)
    scheme = scheme if validation is None else _Validation(validation)
    if measure is not None and not callable(measure):
        inputs.choice("To have a gradient, measure", measure, ["deviance", "mse", "mae"])
    spec, steps = make_spec(X, y, lambdas, **options), inputs.count("steps", steps)
    p, dtype = spec.X.shape[1], spec.X.dtype
    if isinstance(factors, bool | np.bool_):
        groups = np.arange(p) if factors else np.full(p, p)
    elif np.shape(factors) == (p,):
        groups = inputs.labels("factors", factors, p)[1]
    else:
        raise ValueError(f"factors must be True, False or a label for each of the {p} columns.")
    if spec.groups is not None and np.any(groups != groups[np.asarray(spec.groups)]):
        raise ValueError("factors must have one label for all columns of a group of the penalty.")
    settings = _Settings(
        groups,
        inputs.as_dtype(checked(_SPREAD, inputs.scalar("spread", spread)), dtype),
        inputs.as_dtype(checked(_RATE, inputs.scalar("learning_rate", learning_rate)), dtype),
    )

    grid = run_cv(spec.with_penalty, spec.penalty, scheme, key, measure, keep=False)
    plan = make_plan(spec, scheme, key, measure)
    spec = dataclasses.replace(spec, lambdas=grid.lambda_min)
    return _descend(spec, plan, settings, steps, optimizer)


@evictable
@functools.partial(jax.jit, static_argnums=(3, 4))
def _descend(spec: PathSpec, plan: Plan, settings: _Settings, steps: int, optimizer: Any) -> Tuning:
    import optax

    (n, p), groups = spec.X.shape, settings.groups
    zeros = jnp.zeros(p, spec.X.dtype)
    given = zeros + 1 if spec.penalty_factor is None else spec.penalty_factor
    n_held_out = (
        n if plan.splits is None else min(plan.splits.held_out[1] - plan.splits.held_out[0], n)
    )
    if optimizer is None:
        decay = optax.cosine_decay_schedule(1.0, steps)
        # Near an optimum gradients are tiny, in whatever units; Adam's eps must not stall them.
        optimizer = optax.adam(lambda count: settings.learning_rate * decay(count), eps=1e-12)

    def factors_at(logs: _Logs) -> Array:
        excluded, change = jnp.isinf(given), jnp.exp(jnp.append(logs.factors, 0)[groups])
        return jnp.where(excluded, given, jnp.where(excluded, 1, given) * change)

    def objective(logs: _Logs, unit: Array) -> tuple[Array, CrossValidation]:
        assert spec.lambdas is not None
        lambdas = spec.lambdas * jnp.exp(logs.strength)
        trial = dataclasses.replace(spec, lambdas=lambdas, penalty_factor=factors_at(logs))
        cv = _CROSS_VALIDATE(trial, plan)
        unit = jnp.where(unit > 0, unit, lax.stop_gradient(jnp.abs(cv.mean)))
        # Relative to the first loss, this is about -2 / n times a log posterior.
        prior = (logs.factors**2).sum() / settings.spread**2 / n_held_out
        return cv.mean / jnp.where(unit > 0, unit, 1) + prior, cv

    def step(carry: tuple[Any, ...], count: Array) -> tuple[tuple[Any, ...], Array]:
        logs, state, unit, least, best = carry
        (value, cv), gradient = jax.value_and_grad(objective, has_aux=True)(logs, unit)
        sound, first = (cv.status == Status.OK) & jnp.isfinite(value), count == 0
        better = first | (sound & (value < least))
        best = select(better, (logs, cv), best)
        least = jnp.where(better & sound, value, least)
        gradient = jax.tree.map(lambda x: jnp.where(sound & jnp.isfinite(x), x, 0), gradient)
        updates, state = optimizer.update(gradient, state, logs)
        # From where a fit fails, go back to the best point.
        logs = select(sound, optax.apply_updates(logs, updates), best[0])
        return (logs, state, jnp.where(first, jnp.abs(cv.mean), unit), least, best), cv.mean

    start = _Logs(zeros[0], zeros)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(objective, start, zeros[0])[1])
    carry = (start, optimizer.init(start), zeros[0], zeros[0] + jnp.inf, (start, blank))
    (*_, (logs, cv)), losses = lax.scan(step, carry, jnp.arange(steps + 1))
    return Tuning(cv.path, factors_at(logs), cv.mean, losses, cv.status)
