"""P-values from programs that all models share. Each takes a fifth of a second to compile."""

from typing import Any

import jax
import numpy as np

from jaxreg._adapter.scope import by_rows
from jaxreg.inference.comparison import deviance_test
from jaxreg.inference.results import HypothesisTest

_test, _deviance_test = jax.jit(HypothesisTest.of), jax.jit(deviance_test)


def _elementwise(function: Any, *arguments: Any) -> HypothesisTest:
    arrays = np.broadcast_arrays(*arguments)
    test = by_rows(function, *(x.ravel() for x in arrays))
    return jax.tree.map(lambda x: x.reshape(arrays[0].shape), test)


def p_value(statistic: Any, df: Any, df_denominator: Any) -> np.ndarray:
    """Of an F statistic; of a chi-squared one if `df_denominator` is infinite."""
    chi_squared = np.where(np.isinf(df_denominator), statistic, statistic * df)
    return np.asarray(_elementwise(_test, chi_squared, df, df_denominator).p_value)


def of_reduction(reduction: Any, df: Any, deviance: Any, fit: Any) -> HypothesisTest:
    """The tests of falls in deviance, with the dispersion of `fit`."""
    return _elementwise(_deviance_test, reduction, df, deviance, fit.dispersion, fit.df_test)
