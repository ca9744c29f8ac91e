"""Which columns each term becomes, by R's rules and under R's names, and their matrix."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms.contrasts import ContrastsRegistry
from numpy.lib.stride_tricks import as_strided

from jaxreg._adapter import padding
from jaxreg._core.inputs import MAX_ENTRIES
from jaxreg.formula.terms import Product
from jaxreg.formula.values import Factor, Matrix, Value


@dataclasses.dataclass(frozen=True)
class Coding:
    """The columns of one factor within one term."""

    suffixes: tuple[str, ...]
    first: int = 0  # for dummies, the level of the first
    matrix: np.ndarray | None = None  # (levels, columns) for other contrasts

    @staticmethod
    def of(factor: Factor, by_contrasts: bool) -> "Coding":
        labels = tuple(factor.labels)
        if not by_contrasts:
            return Coding(labels)
        if factor.contrast in ("treatment", "SAS"):
            return Coding(labels[1:], 1) if factor.contrast == "treatment" else Coding(labels[:-1])
        contrast = getattr(ContrastsRegistry, factor.contrast)()
        matrix = contrast.get_coding_matrix(range(len(labels)))
        names = matrix.columns if factor.contrast == "poly" else range(1, len(labels))
        return Coding(tuple(map(str, names)), matrix=matrix.to_numpy(float))

    def columns(self, codes: np.ndarray) -> np.ndarray:
        if self.matrix is not None:
            return self.matrix[codes]
        return codes[:, None] == np.arange(self.first, self.first + len(self.suffixes))


class Term(NamedTuple):
    """One term of a formula, such as `a:b`."""

    label: str
    variables: Product  # a term is marginal to those whose variables include its own
    columns: range  # of X, which has no column for the intercept
    codings: tuple[Coding | None, ...]  # for each variable; None unless it is a factor


def code_terms(
    products: list[Product], values: Mapping[str, Value], intercept: bool, n: int
) -> tuple[tuple[Term, ...], tuple[str, ...]]:
    """The terms, and the names of their columns.

    A factor takes contrasts if an earlier term contains the rest of its term, and otherwise a dummy
    for each level. Without an intercept, the first factor takes its place.
    """
    terms, names = list[Term](), list[str]()
    earlier: dict[str, list[Product]] = {}
    for product in products:
        label, start = ":".join(product), len(names)
        if len(product) == 1 and isinstance(values[label], np.ndarray):
            codings: list[Coding | None] = [None]
            names.append(label)
        else:
            codings = []
            for variable in product:
                if not isinstance(value := values[variable], Factor):
                    codings.append(None)
                    continue
                rest = {other for other in product if other != variable}
                spanned = not rest or any(map(rest.issubset, earlier.get(min(rest), [])))
                codings.append(Coding.of(value, spanned and intercept))
                intercept = True
            names += _names(product, codings, values, MAX_ENTRIES // n - start)
        terms.append(Term(label, product, range(start, len(names)), tuple(codings)))
        for variable in product:
            earlier.setdefault(variable, []).append(product)
    return tuple(terms), tuple(names if len(set(names)) == len(names) else _distinct(names, terms))


def _distinct(names: list[str], terms: list[Term]) -> list[str]:
    """Level "b" of `a` has the name of a column `ab`, and becomes "ab.1".

    A name stays with the term that it spells, or else with the first column that has it.
    """
    owners = {name: k for k, name in reversed(list(enumerate(names)))}
    owners |= {x.label: x.columns.start for x in terms if names[x.columns.start] == x.label}
    result = []
    for k, name in enumerate(names):
        if owners[name] != k:
            numbered = (f"{name}.{count}" for count in itertools.count(1))
            owners[name := next(x for x in numbered if x not in owners)] = k
        result.append(name)
    return result


def _names(
    product: Product, codings: list[Coding | None], values: Mapping[str, Value], room: int
) -> list[str]:
    parts = []
    for variable, coding in zip(product, codings, strict=True):
        source: Any = coding or values[variable]
        is_single = coding is None and not (isinstance(source, Matrix) and source.suffixes[1:])
        parts.append([variable] if is_single else [variable + each for each in source.suffixes])
    if (count := math.prod(map(len, parts))) > room:
        raise ValueError(
            f"{':'.join(product)} makes {count:,} columns, which takes the design past the limit "
            f"of {MAX_ENTRIES:,} entries."
        )
    # The first variable varies fastest.
    return [":".join(reversed(each)) for each in itertools.product(*reversed(parts))]


def term_columns(term: Term, values: Mapping[str, Value], rows: Any) -> np.ndarray:
    """(rows, columns) the products of the columns of a term's variables."""
    result: Any = None
    for variable, coding in zip(term.variables, term.codings, strict=True):
        value: Any = values[variable][rows]
        if coding is not None:
            own = coding.columns(value.codes)
        else:
            own = value.values if isinstance(value, Matrix) else value[:, None]
        result = (
            own if result is None else (own[:, :, None] * result[:, None]).reshape(len(own), -1)
        )
    return result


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
