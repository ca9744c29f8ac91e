"""Least squares and GLMs, with tests, intervals and diagnostics."""

from jaxreg._core.registry import publish
from jaxreg.inference.comparison import anova, likelihood_ratio
from jaxreg.inference.distributions import ChiSquared, FisherF, StudentT
from jaxreg.inference.glm import glm
from jaxreg.inference.glm_fit import GLMFit
from jaxreg.inference.linear_fit import LinearFit
from jaxreg.inference.multiplicity import p_adjust
from jaxreg.inference.ols import ols
from jaxreg.inference.reports import Anova, HypothesisTest, Inflation, Influence, Interval

__all__ = [
    "Anova",
    "ChiSquared",
    "FisherF",
    "GLMFit",
    "HypothesisTest",
    "Inflation",
    "Influence",
    "Interval",
    "LinearFit",
    "StudentT",
    "anova",
    "glm",
    "likelihood_ratio",
    "ols",
    "p_adjust",
]
publish(globals())
