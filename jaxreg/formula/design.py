"""`model_matrix`: a formula and a data frame as the arrays that a fit takes."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jaxreg._adapter import padding
from jaxreg.formula.coding import Term, assemble, code_terms
from jaxreg.formula.encoder import Encoder, Response, is_cox, read_response, total_offset
from jaxreg.formula.frames import aligned
from jaxreg.formula.model_frame import ModelFrame
from jaxreg.formula.syntax import Name, names_in, normalised, spelling
from jaxreg.formula.values import Factor, Matrix, Value, as_numbers, is_missing, listed


@dataclasses.dataclass(frozen=True, repr=False)
class Design:
    """The n rows that a model uses, as NumPy arrays in float64."""

    is_saved_by_description: ClassVar[bool] = True  # see `saving`
    formula: str
    padded_X: np.ndarray  # X, then copies of a row up to a size that other data sets share
    names: tuple[str, ...]  # (p,) of the columns of X
    intercept: bool  # X has no column for it
    response: Response
    weights: np.ndarray | None  # (n,) times the numbers of trials, for cbind(yes, no)
    offset: np.ndarray | None  # (n,) or (n, outputs)
    kept: np.ndarray | slice  # picks the rows out of the data
    data_index: pd.Index  # the labels of all rows of the data
    n_dropped: int  # for missing values
    extras: dict[str, Value]  # further arguments with one value per row, at `rows`
    sources: dict[str, Value | int]  # each column of the data that the terms use, or its place in X
    encoder: Encoder

    @property
    def X(self) -> np.ndarray:
        return self.padded_X[: len(self.y)]

    @property
    def index(self) -> pd.Index:
        """(n,) the labels of `rows`."""
        return self.data_index[self.kept]

    @property
    def rows(self) -> np.ndarray:
        """(n,) positions in the data."""
        return np.arange(len(self.data_index))[self.kept]

    @property
    def y(self) -> np.ndarray:
        return self.response.y

    @property
    def family(self) -> Any:
        return self.response.family

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.encoder.terms

    @property
    def term_of_column(self) -> np.ndarray:
        """(p,) positions in `terms`."""
        return np.repeat(np.arange(len(self.terms)), [len(term.columns) for term in self.terms])

    def __repr__(self) -> str:
        return f"<Design {self.formula!r}: {len(self.y):,} rows, {len(self.names):,} columns>"

    def source(self, name: str) -> Value:
        """A column of the data, at `rows`."""
        found = self.sources[name]
        return self.X[:, found] if isinstance(found, int) else found

    def sample(self) -> padding.Sample:
        return padding.Sample.of(self.padded_X, self.y, self.weights, self.offset, self.family)

    def select(self, labels: Iterable[str]) -> "Design":
        """The same rows with only these terms, each coded as it is here."""
        wanted, terms, columns = set(labels), list[Term](), list[int]()
        if unknown := wanted - {term.label for term in self.terms}:
            raise ValueError(f"The formula has no term {listed(sorted(unknown))}.")
        for term in (term for term in self.terms if term.label in wanted):
            start = len(columns)
            columns += term.columns
            terms.append(term._replace(columns=range(start, len(columns))))
        variables = {x: self.encoder.variables[x] for term in terms for x in term.variables}
        read = {name for x in (*variables.values(), *self.encoder.offsets) for name in names_in(x)}
        right = [term.label for term in terms] + [
            f"offset({spelling(x)})" for x in self.encoder.offsets
        ]
        right = right or ["1"] if self.intercept or is_cox(self.family) else ["0", *right]
        return dataclasses.replace(
            self,
            formula=f"{self.response.name} ~ {' + '.join(right)}",
            padded_X=padding.padded(self.X[:, columns]),
            names=tuple(self.names[k] for k in columns),
            sources={name: self.source(name).copy() for name in self.sources if name in read},
            encoder=dataclasses.replace(self.encoder, terms=tuple(terms), variables=variables),
        )

    def per_row(self, values: Any, what: str) -> Value:
        """An argument at `rows`, from a value for each row of the data or of the fit."""
        if isinstance(values, str):
            if values not in self.sources:
                raise ValueError(
                    f"The model keeps only its own columns. Pass data[{values!r}] as {what}."
                )
            return self.source(values)
        if np.ndim(values) and len(values) == len(self.data_index):
            value = aligned(values, self.data_index, what)[self.kept]
        else:
            value = aligned(values, self.index, what)
        if (missing := is_missing(value)).any():
            raise ValueError(f"{what} is missing in row {self.index[missing.argmax()]} of data.")
        return value

    def per_column(self, name: str, value: Any, default: float) -> Any:
        """An option with one value per column, which may be a mapping from terms or columns."""
        if not isinstance(value, Mapping | pd.Series):
            return value
        places: dict[str, Any] = {label: [k] for k, label in enumerate(self.names)}
        places |= {term.label: term.columns for term in self.terms}
        values = np.full(len(self.names), default)
        for key, each in value.items():
            label = key if key in places else spelling(Name(normalised(str(key))))
            if label not in places:
                raise ValueError(f"{name} names {key!r}, but the model has {listed(places)}.")
            values[places[label]] = each
        return values

    @contextlib.contextmanager
    def naming_positions(self) -> Iterator[None]:
        """Reword an error about a position in X, y, weights or offset in terms of the data."""
        try:
            yield
        except ValueError as error:
            found = re.search(
                r"but (X|y|weights|offset)\[(\d+)(?:, (\d+))?\] is (\S*\w)", str(error)
            )
            if not found:
                raise
            what = {"y": self.response.name}.get(found[1], found[1])
            what = self.names[int(found[3])] if found[1] == "X" else what
            rule = what + str(error)[len(found[1]) : found.start()]
            row = self.index[int(found[2])]
            raise ValueError(f"{rule}but is {found[4]} in row {row} of data.") from None


def model_matrix(
    formula: str,
    data: Any,
    *,
    family: Any = "gaussian",
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    extras: Mapping[str, Any] | None = None,
) -> Design:
    """The arrays that a formula makes of a data frame, without the rows that have missing values.

    A formula is code: it can call any function that its caller can.

    Args:
        formula: As in R, such as "y ~ a * b + log(x)".
        data: A pandas or polars DataFrame, a pyarrow Table, or a dict of columns.
        family: It decides how the response is read.
        weights, offset, subset: Each an array with one value per row of `data`, the name of a
            column, or an expression such as "1 / x^2". A column named here is no part of `.`.
        extras: More such arguments by name, which come back in `Design.extras`.
    """
    cox = is_cox(family)
    arguments = {"weights": weights, "offset": offset, "subset": subset, **(extras or {})}
    try:
        model = ModelFrame(formula, data, arguments | {"strata": getattr(family, "strata", None)})
    except RecursionError:
        raise ValueError(
            "The formula nests too many brackets or calls. Make a part of it a column of data."
        ) from None
    kept = {name: model.taken(value) for name, value in model.arguments.items()}
    outcome = model.taken(model.outcome)
    response = read_response(model.response, outcome, family, kept.pop("strata", None))
    row_weights = None if weights is None else as_numbers(kept.pop("weights"), "weights")
    if response.trials is not None:
        row_weights = response.trials * (1 if row_weights is None else row_weights)

    # A Cox model has no intercept, but its baseline hazard stands in for one.
    values = model.values
    terms, names = code_terms(model.terms, values, model.intercept or cox, model.n)
    return Design(
        formula=" ".join(formula.split()),
        padded_X=assemble(terms, values, model.kept, model.n),
        names=names,
        intercept=model.intercept and not cox,
        response=response,
        weights=row_weights,
        offset=total_offset(list(model.offsets.values()), model.kept),
        kept=model.kept,
        data_index=model.frame.index,
        n_dropped=model.n_dropped,
        extras=kept,
        sources=_sources(model, terms),
        encoder=Encoder(
            terms,
            variables=model.variables,
            levels={label: x.levels for label, x in values.items() if isinstance(x, Factor)},
            widths={label: len(x.suffixes) for label, x in values.items() if isinstance(x, Matrix)},
            offsets=model.offset_nodes,
            needs_offset=offset is not None and not isinstance(offset, str),
            memory=model.evaluate.memory,
        ),
    )


def _sources(model: ModelFrame, terms: tuple[Term, ...]) -> dict[str, Value | int]:
    """X has the numeric main effects already, and most of a large design is those."""
    sources: dict[str, Value | int] = {}
    others = dict(model.variables)
    for term in terms:
        node = others.get(term.label)
        if isinstance(node, Name) and isinstance(model.values[term.label], np.ndarray):
            sources[node.name] = term.columns.start
            del others[term.label]
    for node in (*others.values(), *model.offset_nodes):
        for name in model.evaluate.columns_in(node):
            if name not in sources:
                sources[name] = model.taken(model.frame[name])
    return sources
