"""Least squares and GLMs, with tests, intervals and diagnostics."""

from jaxreg._inference.comparison import anova, likelihood_ratio
from jaxreg._inference.distributions import ChiSquared, FisherF, StudentT
from jaxreg._inference.glm import glm
from jaxreg._inference.glm_fit import GLMFit
from jaxreg._inference.linear_fit import LinearFit
from jaxreg._inference.multiplicity import p_adjust
from jaxreg._inference.ols import ols
from jaxreg._inference.reports import Anova, HypothesisTest, Inflation, Influence, Interval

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
