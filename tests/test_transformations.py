"""jit and vmap, on the CPU's code and on the accelerators'."""

import re
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
from problems import regression

import jaxreg
from jaxreg import Status
from jaxreg._core import program


def batch(count, n, p):
    problems = [regression(n, p, seed) for seed in range(count)]
    return [np.stack(arrays) for arrays in zip(*problems, strict=True)]


def assert_members_match(batched, function, Xs, ys, members):
    for k in members:
        member = jax.tree.map(lambda values, k=k: values[k], batched)
        chex.assert_trees_all_close(member, function(Xs[k], ys[k]), rtol=1e-4, atol=2e-6)


def assert_bad_member_spoils_no_other(transform, function, n, p):
    Xs, ys = batch(5, n, p)
    Xs[1, 3, 2] = np.nan
    result = transform(function)(Xs, ys)
    assert (result.status[1] == Status.BAD_X).all()
    floats = [leaf[1] for leaf in jax.tree.leaves(result) if leaf.dtype.kind == "f"]
    assert all(np.isnan(leaf).all() for leaf in floats)
    assert_members_match(result, function, Xs, ys, [0, 2, 3, 4])
    np.testing.assert_allclose(
        result.predict(Xs)[4], function(Xs[4], ys[4]).predict(Xs[4]), atol=1e-5
    )


@pytest.mark.parametrize(
    "transform", [jax.vmap, lambda f: jax.jit(jax.vmap(f))], ids=["vmap", "jit of vmap"]
)
def test_batch_equals_loop(transform):
    assert_bad_member_spoils_no_other(transform, jaxreg.lasso_cv, 40, 20)


@pytest.mark.parametrize(
    "function, p",
    [
        (jaxreg.lasso_cv, 20),
        (lambda X, y: jaxreg.elastic_net_cv(X, y, folds=jaxreg.KFold(6, 3), n_lambdas=20), 5),
        (lambda X, y: jaxreg.elastic_net(X, y, l1_ratio=0.05, n_lambdas=20), 300),
        (lambda X, y: jaxreg.lasso(X, y, solver="coordinate", n_lambdas=20), 20),
        (lambda X, y: jaxreg.lasso(X, y, solver="proximal_gradient", n_lambdas=20), 20),
    ],
    ids=["lasso_cv", "repeated", "wide", "coordinate", "proximal_gradient"],
)
@pytest.mark.slow
@pytest.mark.sampled("lasso_cv")
def test_lockstep_batch_equals_loop(function, p, request):
    Xs, ys = batch(1, 40, p)
    on_cpu = function(Xs[0], ys[0])
    request.getfixturevalue("lockstep")
    chex.assert_trees_all_close(function(Xs[0], ys[0]), on_cpu, rtol=1e-4, atol=2e-6)
    assert_bad_member_spoils_no_other(jax.vmap, function, 40, p)


@pytest.mark.parametrize("function, operand", [(jaxreg.lasso_cv, "5x4"), (jaxreg.ols, "26x40")])
@pytest.mark.slow
def test_responses_on_one_x_share_its_gram_matrix(function, operand):
    (X, *_), ys = batch(5, 40, 20)
    ys[1, 3], ys[2], ys[3] = np.nan, 0.1, 1e7 + ys[3]
    for_all = jax.vmap(function, (None, 0))
    result = for_all(X, ys)
    assert result.status.reshape(5, -1).max(1).tolist() == [0, Status.BAD_Y, 0, 0, 0]
    assert_members_match(result, function, [X] * 5, ys, [0, 2, 3, 4])
    # One product takes all five responses: on a fold's four rows, or beside the 21 columns.
    text = jax.jit(for_all).lower(X, ys).as_text()
    assert re.search(rf"dot_general.*tensor<{operand}xf64>", text)


def test_nested_vmap_over_options():
    X, y = regression(40, 6)
    lambdas, ratios = np.array([0.5, 0.1, 0.0]), np.array([0.0, 1.0])

    def coef(lam, l1_ratio):
        return jaxreg.elastic_net(X, y, lam, l1_ratio=l1_ratio).coef

    grid = jax.vmap(jax.vmap(coef, (0, None)), (None, 0))(lambdas, ratios)
    np.testing.assert_allclose(grid[0], jaxreg.ridge(X, y, lambdas / y.std()).coef, atol=1e-6)
    np.testing.assert_allclose(grid[1], jaxreg.lasso(X, y, lambdas).coef, atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits mappings")
@pytest.mark.slow
def test_old_programs_are_dropped_before_mappings_run_out(monkeypatch):
    monkeypatch.setattr(program, "MOST_MAPPINGS", 0)
    counts = []
    for n in (11, 12, 13):
        jaxreg.lasso(*regression(n, 3))
        counts.append(program.mappings())
    program.make_room()
    one_program = counts[2] - program.mappings()
    assert one_program > 50 and counts[2] - counts[1] < one_program / 2


def test_families_with_like_fields_never_share_a_program():
    families = [jaxreg.Gaussian(), jaxreg.Binomial(), jaxreg.Poisson(), jaxreg.Gamma()]
    structures = [jax.tree.structure(family) for family in families]
    assert [structures.count(structure) for structure in structures] == [1] * 4


def test_new_values_do_not_recompile(caplog):
    def run(seed):
        X, y = regression(30, 4, seed)
        options = {"l1_ratio": 0.3 + seed / 10, "tol": 1e-7 / (seed + 1), "lower": -seed}
        jaxreg.elastic_net_cv(X, y, [seed + 1, 0.1], key=jax.random.key(seed), **options)

    with jax.log_compiles():
        run(0)
        assert "Compiling" in caplog.text
        caplog.clear()
        run(1)
    assert "Compiling" not in caplog.text


def test_jit_may_close_over_a_numpy_batch():
    (X, *_), ys = batch(3, 40, 5)
    params = jax.jit(lambda X: jax.vmap(lambda y: jaxreg.ols(X, y).params)(ys))(X)
    np.testing.assert_allclose(params.T, np.linalg.lstsq(np.c_[np.ones(40), X], ys.T)[0])


@pytest.mark.parametrize("p", [6, 300])
@pytest.mark.parametrize("l1_ratio, solver", [(0, "auto"), (1, "auto"), (0.5, "coordinate")])
def test_every_product_is_at_full_precision(lockstep, p, l1_ratio, solver):
    X, y = (values.astype(np.float32) for values in regression(40, p))

    def run(X, y):
        return jaxreg.elastic_net_cv(X, y, l1_ratio=l1_ratio, solver=solver).predict(X)

    text = jax.jit(run).lower(X, y).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("HIGHEST" in product for product in products)
    assert p == 6 or f"{p}x{p}x" not in text


def test_import_is_light_and_leaves_the_precision_of_jax():
    script = """
import sys, jax, numpy as np, jaxreg
assert not {"pandas", "sklearn", "matplotlib"} & set(sys.modules)
X = np.random.default_rng(0).normal(size=(4, 30, 3))
assert jaxreg.ridge(X[0], X[0].sum(1)).coef.dtype == np.float64
assert jax.vmap(jaxreg.ridge)(X, X.sum(2)).coef.dtype == np.float32
assert not jax.config.jax_enable_x64
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)


def test_export_with_a_symbolic_number_of_rows():
    (n,) = jax.export.symbolic_shape("n", constraints=["n >= 20"])

    def exported(fit, p):
        shapes = [jax.ShapeDtypeStruct(shape, float) for shape in [(n, p), (n,)]]
        return jax.export.export(jax.jit(lambda X, y: fit(X, y, 0.1).coef))(*shapes)

    X, y = regression(1500, 6)  # more than one chunk of rows
    Z = (X - X.mean(0)) / X.std(0)
    expected = np.linalg.solve(Z.T @ Z + 150 * np.eye(6), Z.T @ y) / X.std(0)
    np.testing.assert_allclose(exported(jaxreg.ridge, 6).call(X, y), expected)
    with pytest.raises(ValueError, match="constraint n >= 300"):
        exported(jaxreg.lasso, 300)
    with pytest.raises(ValueError, match="folds depend on the number of rows"):
        exported(jaxreg.lasso_cv, 6)
