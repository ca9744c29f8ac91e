"""The summary and the main table of any result, laid out and rounded as R does."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from jaxreg import selection as results
from jaxreg.cv import CrossValidation
from jaxreg.inference import GLMFit, LinearFit
from jaxreg.paths import Path
from jaxreg.summary import penalised, report, selection, unpenalised
from jaxreg.summary.report import Naming, Summary

# Results with a layout of their own. Any other gets its statistics and its tables listed.
_LAYOUTS: dict[type, Callable[[Any, Naming], Summary]] = {
    LinearFit: unpenalised.linear_summary,
    GLMFit: unpenalised.generalized_summary,
    Path: penalised.path_summary,
    CrossValidation: penalised.cv_summary,
    results.PathCriteria: penalised.criteria_summary,
    results.RelaxedCV: penalised.cv_summary,
    results.Subsets: selection.subsets_summary,
    results.SelectionFrequencies: selection.frequency_summary,
    results.Bootstrap: selection.bootstrap_summary,
    results.DebiasedLasso: selection.debiased_summary,
}


def summarise(result: Any, naming: Naming) -> Summary:
    layouts = (layout for cls, layout in _LAYOUTS.items() if isinstance(result, cls))
    return next(layouts, report.plain_summary)(result, naming)


def tabulate(result: Any, naming: Naming) -> pd.DataFrame:
    if isinstance(result, LinearFit | GLMFit):
        return unpenalised.coefficient_table(result, naming)
    if isinstance(result, results.Subsets):
        return selection.subsets_table(result, naming)
    return report.main_table(result, naming)
