"""How a fit ended."""

import enum
import sys
import warnings
from pathlib import PurePath


class Status(enum.IntEnum):
    """The codes in a result's `status`. From `BAD_X` on, the result's numbers are NaN."""

    OK = 0
    NOT_CONVERGED = 1
    UNDEFINED_SCORE = 2
    SEPARATED = 3
    BAD_X = 10
    BAD_Y = 11
    BAD_WEIGHTS = 12
    BAD_OFFSET = 13
    BAD_LAMBDAS = 14
    BAD_L1_RATIO = 15
    BAD_PENALTY_FACTOR = 16
    BAD_BOUNDS = 17
    BAD_TOL = 18
    BAD_FOLDS = 19
    BAD_FAMILY = 20


class ConvergenceWarning(UserWarning):
    """A fit missed its tolerance, or a cross-validation score is undefined."""


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Issue a warning that points at the first caller outside this package."""
    package, frame, level = str(PurePath(__file__).parents[1]), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
