"""`fit_path`, and its shorthands `lasso`, `ridge` and `elastic_net`."""

from typing import Any

from jaxreg._core.docstrings import with_args_of
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg.paths import driver
from jaxreg.paths.driver import make_path
from jaxreg.paths.result import Path
from jaxreg.paths.run import run
from jaxreg.paths.sharing import with_shared_gram
from jaxreg.paths.spec import FamilyLike, PathSpec, make_spec
from jaxreg.penalties import L1, L2, BasePenalty, ElasticNet
from jaxreg.solvers.base import Solver


def _fit(spec: PathSpec) -> Path:
    data, input_status = driver.load(spec)
    objective = driver.full_objective(spec, data)
    grid = driver.make_grid(spec, objective)
    fit = driver.fit(spec, objective, grid.lambdas)
    path = make_path(spec, data, objective, grid, fit, input_status)
    return path.at(0) if spec.single_lambda else path


def _share(batched: Any, spec: PathSpec) -> Any:
    shared = with_shared_gram(batched[0], spec)
    return shared and ([shared[0]], shared[1:])


_PROGRAM = Program(_fit, differentiable=True, share=_share)


def run_path(spec: PathSpec) -> Path:
    return run(_PROGRAM, spec)


def fit_path(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    penalty: BasePenalty = L1(),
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
    start: Path | ArrayLike | None = None,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> Path:
    """Minimise mean loss + penalty(c) at each lambda, where c_j = coef_j * sd(X[:, j]).

    The loss is half the family's deviance, and its mean is weighted.

    Args:
        X: (n, p) predictors, dense or sparse, without an intercept column. Beside an intercept,
            a constant column gets coefficient 0.
        y: (n,) response, or as the family says. In the Gaussian family, each column of an (n, m)
            matrix gets a fit of its own, on a last axis of the result.
        lambdas: (k,) penalties in any order, or a scalar for one fit without the k axis. By default
            `n_lambdas` values, evenly spaced in log, from the least that keeps every penalised
            coefficient at 0 down to `lambda_min_ratio` times that.
        penalty: `L1()`, `L2()` or `ElasticNet(l1_ratio)` of `jaxreg.penalties`, or a `BasePenalty`
            of your own.
        family: "gaussian", "binomial", "poisson", "multinomial", "mgaussian", "cox", "gamma" or
            "probit"; an object with options, such as `Cox(ties="breslow")`; or `loss(eta, y)`.
        weights: (n,) weights of the rows. Only their ratios affect the fit at a given lambda.
        offset: (n,) or (n, outputs): a known term of the linear predictor.
        penalty_factor: (p,) v, a factor on each column's lambda. 0 leaves a column unpenalised,
            and infinity excludes it.
        lower, upper: Bounds on the coefficients, scalar or (p,). They must enclose 0.
        standardize: If False, the penalty is on the coefficients themselves, as in scikit-learn.
        intercept: Whether to fit one. It is never penalised.
        n_lambdas: The length of the automatic grid.
        lambda_min_ratio: By default 1e-2 with fewer rows than columns, otherwise 1e-4.
        glmnet_scaling: Rescale v to a mean of 1, scale y and leave out constant columns as glmnet
            does.
        start: A warm start for the largest lambda: one fit, such as `path.at(0)`, or (p[, outputs])
            coefficients. One whose objective is worse than the null model's is ignored.
        solver: "auto", "active_set", "newton", "coordinate" or "proximal_gradient", or a `Solver`
            of `jaxreg.solvers`. Under a convex penalty all reach one optimum.
        tol: The largest `kkt` that counts as converged. The default depends on dtype and solver.
        max_iter: The most steps that the solver may take at one lambda.

    Returns:
        A `Path`; from ridge's closed form, a `RidgePath`. A lambda that did not converge and a bad
        value each set `status`. In a plain call, the first also warns and the second raises.
        Derivatives hold the active set fixed.
    """
    return run_path(make_spec(**locals(), matrix_y=True))


@with_args_of(fit_path)
def lasso(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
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
    start: Path | ArrayLike | None = None,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> Path:
    """`fit_path` with the penalty lambda * sum_j v_j |c_j|."""
    return fit_path(**locals(), penalty=L1())


@with_args_of(fit_path)
def ridge(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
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
    start: Path | ArrayLike | None = None,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> Path:
    """`fit_path` with the penalty lambda * sum_j v_j c_j^2 / 2."""
    return fit_path(**locals(), penalty=L2())


@with_args_of(fit_path, ElasticNet)
def elastic_net(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    l1_ratio: ArrayLike = 0.5,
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
    start: Path | ArrayLike | None = None,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> Path:
    """`fit_path` with the penalty lambda * sum_j v_j (l1_ratio |c_j| + (1 - l1_ratio) c_j^2 / 2s).

    In standardised least squares, s is the standard deviation of y, so that the fits do not depend
    on its units. Otherwise it is 1.
    """
    options = dict(locals())
    return fit_path(penalty=ElasticNet(options.pop("l1_ratio")), **options)
