"""How a fit ended."""

import enum


class Status(enum.IntEnum):
    """The codes in a result's `status`. From `BAD_X` on, the result's numbers are NaN."""

    OK = 0
    NOT_CONVERGED = 1
    UNDEFINED_SCORE = 2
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


class ConvergenceWarning(UserWarning):
    """A fit missed its tolerance, or a cross-validation score is undefined."""
