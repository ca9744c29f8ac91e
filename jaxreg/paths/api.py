"""`lasso`, `ridge` and `elastic_net`."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg.families import Family
from jaxreg.paths import driver
from jaxreg.paths.report import make_path
from jaxreg.paths.result import Path
from jaxreg.paths.run import run
from jaxreg.paths.sharing import with_shared_gram
from jaxreg.paths.spec import RIDGE, PathSpec, make_spec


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


def elastic_net(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    l1_ratio: ArrayLike = 0.5,
    family: str | Family | Callable[[Array, Array], Array] = "gaussian",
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
    solver: str = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> Path:
    """Minimise mean loss + lambda * sum_j v_j (l1_ratio |c_j| + (1 - l1_ratio) c_j^2 / (2 s)).

    The loss is half the family's deviance, its mean is weighted, and c_j is coefficient j times
    its column's standard deviation. In least squares, s is the standard deviation of y, so that
    the fits do not depend on its units. In other families it is 1.

    Args:
        X: (n, p) predictors, dense or sparse, without an intercept column. Beside an intercept,
            a constant column gets coefficient 0.
        y: (n,) response, or as the family says. In the Gaussian family, each column of an (n, m)
            matrix gets a fit of its own, on a last axis of the result.
        lambdas: (k,) penalties in any order, or a scalar for one fit without the k axis. By default
            `n_lambdas` values, evenly spaced in log, from the least that keeps every penalised
            coefficient at 0 down to `lambda_min_ratio` times that.
        l1_ratio: 1 is the lasso, and 0 is `ridge` at lambda / s. glmnet calls it alpha.
        family: "gaussian", "binomial", "poisson", "multinomial", "mgaussian", "cox", "gamma" or
            "probit"; an object with options, such as `Cox(ties="breslow")`; or `loss(eta, y)`.
        weights: (n,) weights of the rows. Only their ratios affect the fit at a given lambda.
        offset: (n,) or (n, outputs): a known term of the linear predictor.
        penalty_factor: (p,) v above. 0 leaves a column unpenalised, and infinity excludes it.
        lower, upper: Bounds on the coefficients, scalar or (p,). They must enclose 0.
        standardize: If False, c_j is the coefficient itself and s is 1, as in scikit-learn.
        intercept: Whether to fit one. It is never penalised.
        n_lambdas: The length of the automatic grid.
        lambda_min_ratio: By default 1e-2 with fewer rows than columns, otherwise 1e-4.
        glmnet_scaling: Rescale v to a mean of 1, choose s and leave out constant columns as glmnet
            does.
        solver: "auto", "active_set", "coordinate" or "proximal_gradient". All reach one optimum.
        tol: The largest `kkt` that counts as converged. The default depends on dtype and solver.
        max_iter: The most steps that the solver may take at one lambda.

    Returns:
        A `Path`; from ridge's closed form, a `RidgePath`. A lambda that did not converge and a bad
        value each set `status`. In a plain call, the first also warns and the second raises.
        Derivatives hold the active set fixed.
    """
    return run(_PROGRAM, make_spec(**locals(), _matrix_y=True))


def spec_with_defaults(
    X: ArrayLike, y: ArrayLike, lambdas: ArrayLike | None, options: dict[str, Any]
) -> PathSpec:
    """The spec that `elastic_net` would make of these arguments."""
    defaults = (elastic_net.__kwdefaults__ or {}) | (make_spec.__kwdefaults__ or {})
    for name in options.keys() - defaults.keys():
        hint = " glmnet's alpha is l1_ratio; scikit-learn's is lambdas." if name == "alpha" else ""
        raise TypeError(f"There is no option called {name!r}.{hint}")
    return make_spec(X, y, lambdas, **(defaults | options))


def path_with(X: ArrayLike, y: ArrayLike, lambdas: ArrayLike | None = None, **options: Any) -> Path:
    """`elastic_net`, which here also takes the private options of `make_spec`."""
    return run(_PROGRAM, spec_with_defaults(X, y, lambdas, options | {"_matrix_y": True}))


def lasso(X: ArrayLike, y: ArrayLike, lambdas: ArrayLike | None = None, **options: Any) -> Path:
    """`elastic_net` with `l1_ratio=1`."""
    return elastic_net(X, y, lambdas, l1_ratio=1.0, **options)


def ridge(X: ArrayLike, y: ArrayLike, lambdas: ArrayLike | None = None, **options: Any) -> Path:
    """`elastic_net` with `l1_ratio=0` and s = 1: the penalty is lambda * sum_j v_j c_j^2 / 2."""
    return path_with(X, y, lambdas, **RIDGE, **options)
