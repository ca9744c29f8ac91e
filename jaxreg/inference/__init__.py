"""Least squares and GLMs, with tests, intervals and diagnostics."""

from jaxreg._core.registry import publish
from jaxreg.inference.comparison import anova, likelihood_ratio, p_adjust
from jaxreg.inference.distributions import ChiSquared, FisherF, StudentT
from jaxreg.inference.glm import GLMFit, glm
from jaxreg.inference.ols import LinearFit, ols
from jaxreg.inference.results import Anova, HypothesisTest, Inflation, Influence, Interval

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
