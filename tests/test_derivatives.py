"""Derivatives against finite differences and closed forms."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import regression, response_for

import jaxreg

N, P = 40, 6
CONSTANT = 3.0


def scalar_of(function):
    """One number that depends on every finite entry of the result."""

    def scalar(arguments):
        leaves = [jnp.where(jnp.isnan(x), 0, x) for x in jax.tree.leaves(function(**arguments))]
        return sum(x.ravel() @ np.cos(k + np.arange(x.size)) for k, x in enumerate(leaves))

    return scalar


def directions(arguments):
    """Zeros, infinities and constant columns stay: fits are not smooth in them."""
    rng = np.random.default_rng(1)
    return {
        name: rng.normal(size=np.shape(x)) * np.where(np.isfinite(x) & (x != CONSTANT), x, 0)
        for name, x in arguments.items()
    }


def difference(function, arguments, direction, step=1e-6):
    ahead, behind = (
        function({name: x + h * direction.get(name, 0) for name, x in arguments.items()})
        for h in (step, -step)
    )
    return jax.tree.map(lambda a, b: (a - b) / (2 * step), ahead, behind)


def check_gradient(function, step=1e-6, **arguments):
    both = jax.jit(jax.value_and_grad(scalar_of(function)))
    gradient = both(arguments)[1]
    for name, direction in directions(arguments).items():
        expected = difference(both, arguments, {name: direction}, step)[0]
        assert abs(expected) > 1e-5, name
        np.testing.assert_allclose(np.sum(gradient[name] * direction), expected, rtol=2e-4)
    return both


def row_options(n=N, p=P, outputs=()):
    rng = np.random.default_rng(2)
    return {
        "weights": rng.uniform(0.5, 2, n) * (np.arange(n) > 1),
        "offset": rng.normal(size=(n, *outputs)) / 3,
        "penalty_factor": np.r_[0, np.inf, rng.uniform(0.5, 2, p - 2)],
    }


def of_path(path):
    return path.coef, path.intercept, path.lambdas, path.dev_ratio


@pytest.mark.slow
def test_path_to_second_order_with_every_option():
    X, y = regression(N, P)
    X[:, 4] = CONSTANT
    lower = -np.array([np.inf, 1, 0.05, 0.05, 1, np.inf])
    arguments = {"X": X, "y": y, "l1_ratio": np.array(0.6), "lower": lower, **row_options()}

    def fit(**arguments):
        return of_path(jaxreg.elastic_net(**arguments, n_lambdas=5, tol=1e-12))

    both, direction = check_gradient(fit, **arguments), directions(arguments)
    second = jax.jit(lambda at: jax.jvp(jax.grad(scalar_of(fit)), (at,), (direction,))[1])
    expected = difference(both, arguments, direction)[1]
    for name, values in second(arguments).items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-4, atol=1e-6)


def test_lasso_cv_curve():
    X, y = regression(N, P)

    def curve(**arguments):
        cv = jaxreg.lasso_cv(**arguments, folds=4)
        return cv.mean, cv.se, cv.lambda_min, cv.best().coef

    lambdas = np.array([0.02, 0.3, 0.1])
    check_gradient(curve, X=X, y=y, lambdas=lambdas, **row_options())


@pytest.mark.slow
@pytest.mark.sampled()
def test_logistic_cv_curve_in_forward_mode():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, P))
    arguments = {"X": X, "lambdas": np.array([0.1, 0.02]), "weights": row_options()["weights"]}
    y = response_for("binomial", rng, X)

    def curve(arguments):
        return jaxreg.lasso_cv(y=y, **arguments, family="binomial", folds=3, tol=1e-12).mean

    direction = directions(arguments)
    both = jax.jit(lambda at: jax.jvp(curve, (at,), (direction,)))
    expected = difference(both, arguments, direction)[0]
    np.testing.assert_allclose(both(arguments)[1], expected, rtol=1e-4)


@pytest.mark.parametrize(
    "family, solver", [("cox", "proximal_gradient"), ("multinomial", "auto"), ("mgaussian", "auto")]
)
@pytest.mark.slow
@pytest.mark.sampled("multinomial*")
def test_families(family, solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, P))
    y = response_for(family, rng, X)

    def fit(**arguments):
        options = {"family": family, "solver": solver, "tol": 1e-12}
        return of_path(jaxreg.elastic_net(y=y, **arguments, **options))

    options = row_options(outputs=() if family == "cox" else (3,))
    check_gradient(fit, X=X, lambdas=np.array([0.2, 0.03]), **options)


@pytest.mark.slow
def test_wide_lasso_has_no_derivative_off_its_support():
    X, y = regression(20, 200)
    arguments = {"X": X, "y": y, "lambdas": np.array([0.5, 0.05])}

    def fit(**arguments):
        return jaxreg.lasso(**arguments).coef

    gradient = check_gradient(fit, **arguments)(arguments)[1]["X"]
    support = (fit(**arguments) != 0).any(0)
    assert 5 < support.sum() < 30
    np.testing.assert_array_equal((gradient != 0).any(0), support)


@pytest.mark.parametrize("n, p", [(N, P), (20, 200)])
@pytest.mark.slow
@pytest.mark.sampled()
def test_ridge_leave_one_out_and_gcv(n, p):
    X, y = regression(n, p)

    def curves(**arguments):
        cv = jaxreg.ridge_cv(**arguments, folds=jaxreg.LeaveOneOut())
        return cv.mean, cv.path.gcv, cv.path.coef

    options = row_options(n, p)
    check_gradient(curves, 1e-5, X=X, y=y, lambdas=np.array([1, 5.0]), **options)


def test_ridge_jacobian_on_tied_and_singular_spectra():
    """A full set of balanced dummies, whose fit at lambda = 0 is the shortest of many."""
    X, y = np.eye(4)[np.arange(N) % 4], regression(N, P)[1]
    centred = X - X.mean(0)

    def coef(y, lam):
        return jaxreg.ridge(X, y, lam, standardize=False).coef

    jacobian = jax.jit(jax.jacrev(coef))
    for lam in [0.3, 0.0]:
        expected = np.linalg.pinv(centred.T @ centred + N * lam * np.eye(4)) @ centred.T
        np.testing.assert_allclose(jacobian(y, lam), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.sampled()
def test_nesting_with_vmap_and_a_bad_member(caplog):
    X, y = regression(N, P)
    ys = np.stack([y, np.where(np.arange(N) == 3, np.nan, y), y[::-1]])

    def loss(lam, y):
        return (jaxreg.lasso(X, y, lam).coef ** 2).sum()

    lambdas = np.array([0.1, 0.2, 0.05])
    one_by_one = [jax.grad(loss)(*member) for member in zip(lambdas, ys, strict=True)]
    assert np.isnan(one_by_one).tolist() == [False, True, False]
    with jax.log_compiles():
        jax.grad(loss)(lambdas[2] / 2, 2 * y)
    assert "Compiling" not in caplog.text
    inside = jax.jit(jax.vmap(jax.grad(loss)))(lambdas, ys)
    outside = jax.grad(lambda lambdas: jax.vmap(loss)(lambdas, ys).sum())(lambdas)
    np.testing.assert_allclose([inside, outside], [one_by_one] * 2, rtol=1e-8)


def test_ols_with_an_aliased_column():
    X, y = regression(N, P)
    X[:, 4] = CONSTANT

    def fit(**arguments):
        fit = jaxreg.ols(**arguments)
        return fit.params, fit.se, fit.r2, fit.residuals, fit.aic

    check_gradient(fit, X=X, y=y, weights=row_options()["weights"])


@pytest.mark.parametrize("family", ["gamma", "multinomial"])
@pytest.mark.slow
def test_glm(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 2))
    y, options = response_for(family, rng, X), row_options(outputs=(3,) * (family != "gamma"))

    def fit(**arguments):
        fit = jaxreg.glm(y=y, **arguments, family=family)
        return fit.params, fit.se, fit.deviance

    check_gradient(fit, 1e-4, X=X, weights=options["weights"], offset=options["offset"])


def test_float32_derivatives_stay_in_float32_at_full_precision(lockstep):
    X, y = (values.astype(np.float32) for values in regression(N, P))

    def loss(X):
        return jaxreg.elastic_net_cv(X, y, n_lambdas=3).mean.sum() + jaxreg.ols(X, y).se.sum()

    text = jax.jit(jax.grad(loss)).lower(X).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("HIGHEST" in line and "f64" not in line for line in products)


def test_ridge_with_somewhat_more_columns_than_rows():
    """Too wide for a Gram matrix in the fit, but not in its derivative."""
    X, y = regression(10, 25)

    def by_kernel(X):
        centred = X - X.mean(0)
        return centred.T @ jnp.linalg.solve(centred @ centred.T + 3 * jnp.eye(10), y - y.mean())

    got = jax.grad(lambda X: (jaxreg.ridge(X, y, 0.3, standardize=False).coef ** 2).sum())(X)
    want = jax.jit(jax.grad(lambda X: (by_kernel(X) ** 2).sum()))(X)
    np.testing.assert_allclose(got, want, atol=1e-9)
