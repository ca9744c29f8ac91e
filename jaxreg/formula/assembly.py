"""Write the terms' columns into one matrix, in the layout that a fit takes without copying."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from jaxreg._adapter import padding
from jaxreg.formula.coding import Term, term_columns
from jaxreg.formula.values import Value

_SHORTEST_TO_VIEW = 5000  # rows
_MOST_IN_A_RUN = 2**19  # entries that are transposed together, and stay in the cache meanwhile


def as_matrix(columns: Sequence[np.ndarray]) -> np.ndarray | None:
    """A view of long columns that lie evenly spaced in memory, as those of one pandas block do."""
    first = columns[0]
    if len(first) < _SHORTEST_TO_VIEW or any(x.strides != first.strides for x in columns):
        return None
    steps = set(np.diff([x.ctypes.data for x in columns]).tolist())
    if len(steps) != 1:
        return None
    return as_strided(first, (len(first), len(columns)), (*first.strides, *steps), writeable=False)


def _runs(
    terms: Sequence[Term], values: Mapping[str, Any], most: int
) -> Iterator[tuple[slice, Any]]:
    """The place of each term; or of numeric variables, as a matrix or a list of `most` columns."""

    def is_plain(term: Term) -> bool:
        return len(term.variables) == 1 and isinstance(values[term.label], np.ndarray)

    for plain, group in itertools.groupby(terms, is_plain):
        alike = list(group)
        if not plain:
            yield from ((slice(term.columns.start, term.columns.stop), term) for term in alike)
            continue
        start, columns = alike[0].columns.start, [values[term.label] for term in alike]
        if (matrix := as_matrix(columns)) is not None:
            yield slice(start, start + len(columns)), matrix
            continue
        for k in range(0, len(columns), most):
            yield slice(start + k, start + min(k + most, len(columns))), columns[k : k + most]


def assemble(
    terms: Sequence[Term], values: Mapping[str, Value], rows: np.ndarray | slice, n: int
) -> np.ndarray:
    """The columns at these n `rows`, with padding below them. A slice is all rows."""
    X = padding.allocate(n, terms[-1].columns.stop if terms else 0)
    runs = list(_runs(terms, values, max(_MOST_IN_A_RUN // max(n, 1), 24)))

    def fill(block: slice) -> None:
        source = block if isinstance(rows, slice) else rows[block]
        for place, run in runs:
            if isinstance(run, list):
                X[block, place] = np.concatenate([x[None, source] for x in run]).T
            elif isinstance(run, np.ndarray):
                X[block, place] = run[source]
            else:
                with np.errstate(invalid="ignore", over="ignore"):  # the fit reports infinities
                    X[block, place] = term_columns(run, values, source)

    padding.in_blocks(fill, n, X.shape[1])
    return padding.repeat_row(X, n)
