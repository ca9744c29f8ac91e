"""Tails and quantiles against SciPy, and the adjustment of p-values."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import jaxreg

DF = np.array([1, 2, 5.5, 30, 1e3, 1e5])
PAIRS = {
    "t": (jaxreg.StudentT(np.append(DF, [1e7, np.inf])), stats.t(np.append(DF, [1e7, np.inf]))),
    "F": (jaxreg.FisherF(DF[:, None], DF * 3), stats.f(DF[:, None], DF * 3)),
    "chi-squared": (jaxreg.ChiSquared(DF), stats.chi2(DF)),
}


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize(
    "dtype, least, rtol", [(np.float64, 1e-140, 2e-9), (np.float32, 1e-15, 1e-4)]
)
@pytest.mark.slow
def test_tails_and_quantiles(name, dtype, least, rtol):
    ours, peer = PAIRS[name]
    chances = np.append(np.geomspace(least, 0.01, 12), np.linspace(0.05, 0.95, 10))
    chances = chances.astype(dtype)[:, None, None]
    for tail, quantile in [("sf", "isf"), ("cdf", "ppf")]:
        x = getattr(ours, quantile)(chances)
        assert x.dtype == dtype
        exact = getattr(peer, tail)(np.asarray(x, float))
        np.testing.assert_allclose(getattr(ours, tail)(x), exact, rtol=rtol)
        # At 1e5 degrees of freedom, rounding x to float32 moves its tail by 3e-4.
        np.testing.assert_allclose(exact / chances, 1, rtol=10 * rtol)


def test_lower_tail_at_huge_degrees_of_freedom():
    # SciPy has three digits here, so the reference is R.
    expected = np.load(Path(__file__).parent / "reference" / "inference.npz")["tails/chi_squared"]
    x = 1e7 + np.sqrt(2e7) * np.array([-30, -8, -5, -1])
    np.testing.assert_allclose(jaxreg.ChiSquared(1e7).cdf(x), expected, rtol=1e-10)


def test_edges_and_bad_degrees_of_freedom():
    x = np.array([-np.inf, 0, np.inf, np.nan])
    np.testing.assert_array_equal(jaxreg.ChiSquared(2).sf(x), [1, 1, 0, np.nan])
    ends = jaxreg.StudentT(3).ppf([0, 0.5, 1, 1.5])
    np.testing.assert_array_equal(ends, [-np.inf, 0, np.inf, np.nan])
    with pytest.raises(ValueError, match="df2 must be positive, but it is 0"):
        jaxreg.FisherF(1, 0).sf(1.0)
    traced = jax.jit(lambda df: jaxreg.StudentT(df).sf(x))
    np.testing.assert_array_equal(traced(3.0), [1, 0.5, 0, np.nan])
    assert np.isnan(traced(-1.0)).all()


def test_derivative_of_a_tail_is_the_density():
    slope = jax.jit(jax.grad(jaxreg.StudentT(7).cdf))(1.3)
    np.testing.assert_allclose(slope, stats.t.pdf(1.3, 7), rtol=1e-8)


def test_p_adjust_works_along_the_last_axis():
    p_values = np.array([[0.01, 0.04, np.nan, 0.03], [0.5, 0.9, 0.001, 0.5]])
    holm = [[0.03, 0.06, np.nan, 0.06], [1, 1, 0.004, 1]]
    np.testing.assert_allclose(jaxreg.p_adjust(p_values), holm)
    expected = stats.false_discovery_control(p_values[1])
    np.testing.assert_allclose(jaxreg.p_adjust(p_values, "BH")[1], expected)
    with pytest.raises(ValueError, match=r"p_values\[1\] is 1.5"):
        jaxreg.p_adjust([0.1, 1.5])
