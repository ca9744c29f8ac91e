"""Write the terms' columns into one matrix, in the layout that a fit takes without copying."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxreg._estimators import padding
from jaxreg._estimators.formulas.coding import Term, term_columns
from jaxreg._estimators.formulas.values import Value

_MOST_IN_A_RUN = 64  # columns that are transposed together, and stay in the cache meanwhile


def _runs(terms: Sequence[Term], values: Mapping[str, Value]) -> Iterator[tuple[slice, Any]]:
    """The place of each term; or of a run of numeric variables, given as a list of them."""

    def is_plain(term: Term) -> bool:
        return len(term.variables) == 1 and isinstance(values[term.label], np.ndarray)

    for plain, group in itertools.groupby(terms, is_plain):
        alike, size = list(group), _MOST_IN_A_RUN if plain else 1
        for run in (alike[k : k + size] for k in range(0, len(alike), size)):
            place = slice(run[0].columns.start, run[-1].columns.stop)
            yield place, [values[term.label] for term in run] if plain else run[0]


def assemble(
    terms: Sequence[Term], values: Mapping[str, Value], rows: np.ndarray | None, n: int
) -> np.ndarray:
    """The columns at these `rows`, or at all n. The result has room for padding below them."""
    X = padding.allocate(n, terms[-1].columns.stop if terms else 0)
    runs = list(_runs(terms, values))

    def fill(block: slice) -> None:
        source = block if rows is None else rows[block]
        for place, run in runs:
            if isinstance(run, list):
                X[block, place] = np.array([column[source] for column in run]).T
            else:
                with np.errstate(invalid="ignore", over="ignore"):  # the fit reports infinities
                    X[block, place] = term_columns(run, values, source)

    padding.in_blocks(fill, n, X.shape[1])
    return padding.repeat_row(X, n)
