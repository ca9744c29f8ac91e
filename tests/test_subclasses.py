"""A subclass of `Family`, or of a built-in family, is fitted with its own loss."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from inference_cases import data

import jaxreg

D = data()
X = D["X"]


def subclass(parent, **methods):
    cls = dataclasses.dataclass(frozen=True)(type("Own", (parent,), methods))
    static = [field.name for field in dataclasses.fields(cls) if field.metadata.get("static")]
    leaves = [field.name for field in dataclasses.fields(cls) if field.name not in static]
    return jax.tree_util.register_dataclass(cls, leaves, static)


@pytest.mark.parametrize("parent", [jaxreg.Gaussian, jaxreg.Binomial, jaxreg.Gamma])
@pytest.mark.slow
def test_own_loss(parent):
    y = 0.1 + 0.8 * D["proportion"]
    family = subclass(parent, loss=lambda _, eta, y: jnp.exp(eta) - y * eta)()
    own, known = (jaxreg.glm(X, y, family=f) for f in (family, "poisson"))
    for name in ("params", "se", "deviance"):
        np.testing.assert_allclose(getattr(own, name), getattr(known, name), rtol=1e-6)


def test_own_loss_in_a_path():
    family = subclass(jaxreg.Gaussian, loss=lambda _, eta, y: (y - eta) ** 2)()
    own, usual = (
        jaxreg.lasso(X, D["gaussian"], 0.2, family=family),
        jaxreg.lasso(X, D["gaussian"], 0.1),
    )
    np.testing.assert_allclose(own.coef, usual.coef, rtol=1e-4)


def test_own_mean_is_a_link():
    family = subclass(jaxreg.Binomial, mean=lambda _, eta: -jnp.expm1(-jnp.exp(eta)))()
    eta = np.asarray(jaxreg.glm(X, D["binary"], family=family).eta[0])
    score = np.exp(eta) * (D["binary"] / -np.expm1(-np.exp(eta)) - 1)
    np.testing.assert_allclose(score @ np.c_[np.ones(len(X)), X], 0, atol=1e-7)


def test_own_multinomial_loss():
    family = subclass(
        jaxreg.Multinomial, loss=lambda _, eta, y: jaxreg.Multinomial().loss(2 * eta, y)
    )()
    own, usual = (
        jaxreg.glm(X, D["classes"], family=f, weights=D["weights"]) for f in (family, "multinomial")
    )
    np.testing.assert_allclose([2 * own.params, 2 * own.se], [usual.params, usual.se], rtol=1e-6)


def test_a_subclass_that_keeps_the_loss_keeps_least_squares():
    fit = jaxreg.glm(X, D["gaussian"], family=subclass(jaxreg.Gaussian)())
    assert fit.n_iterations == 1
    np.testing.assert_allclose(fit.se, jaxreg.ols(X, D["gaussian"]).se)


@pytest.mark.parametrize(
    "parent, name", [(jaxreg.Cox, "total_loss"), (jaxreg.Gamma, "mean"), (jaxreg.Poisson, "link")]
)
def test_what_cannot_be_honoured_is_refused(parent, name):
    with pytest.raises(TypeError, match=f"Own, a subclass of {parent.__name__}"):
        jaxreg.lasso(X, D["amount"], family=subclass(parent, **{name: lambda _, x: x})())


@jaxreg.pytree
class Shifted(jaxreg.Family):
    """The logistic loss in eta - 1, which is not 0 at its least."""

    target = "binary"

    def loss(self, eta, y):
        return jnp.logaddexp(0, eta - 1) - y * (eta - 1) + 3 * y + 1


@jaxreg.pytree
class Counts(jaxreg.Family):
    target = "positive"

    def loss(self, eta, y):
        return jnp.exp(eta) - y * eta

    def mean(self, eta):
        return jnp.exp(eta)


def test_a_loss_and_a_target_make_a_family():
    frame = pd.DataFrame({"x": X[:, 0], "y": np.where(D["binary"], "yes", "no")})
    own, known = (jaxreg.glm("y ~ x", frame, family=f) for f in (Shifted(), "binomial"))
    for name in ("se", "deviance", "null_deviance", "fitted", "deviance_residuals"):
        np.testing.assert_allclose(getattr(own, name), getattr(known, name), rtol=1e-6)
    assert list(own.predict(frame, scale="class")) == list(known.predict(frame, scale="class"))
    assert "GLM (shifted)" in str(own.summary())
    with pytest.raises(ValueError, match="y must be finite and in the family's support"):
        jaxreg.glm(X, 2.0 * D["binary"], Shifted())


@pytest.mark.slow
def test_a_loss_that_is_not_half_the_deviance_in_cross_validation():
    y = np.round(3 * D["proportion"])
    own, known = (jaxreg.lasso_cv(X, y, [0.1, 0.01], family=f) for f in (Counts(), "poisson"))
    np.testing.assert_allclose(own.mean, known.mean, rtol=1e-4)
    np.testing.assert_allclose(own.path.dev_ratio, known.path.dev_ratio, rtol=1e-4, atol=1e-8)


def test_a_flag_with_an_unknown_value_is_refused():
    with pytest.raises(ValueError, match=r"Own\.target must be one of"):
        jaxreg.glm(X, D["binary"], subclass(Counts, target="counts")())
