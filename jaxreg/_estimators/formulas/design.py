"""`model_matrix`: a formula and a data frame as the arrays that a fit takes."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxreg._estimators import padding
from jaxreg._estimators.formulas.assembly import assemble
from jaxreg._estimators.formulas.coding import Term, code_terms
from jaxreg._estimators.formulas.encoder import Encoder, complete_rows, total_offset
from jaxreg._estimators.formulas.evaluation import Evaluator, Memory, callers_variables
from jaxreg._estimators.formulas.factors import interaction
from jaxreg._estimators.formulas.frames import Frame, aligned, refuse_doubtful_text
from jaxreg._estimators.formulas.response import Response, is_cox, read_response
from jaxreg._estimators.formulas.syntax import Name, names_in, normalised, spelling
from jaxreg._estimators.formulas.terms import expand
from jaxreg._estimators.formulas.values import Factor, Value, as_numbers, is_missing, listed


@dataclasses.dataclass(frozen=True, repr=False)
class Design:
    """The n rows that a model uses, as NumPy arrays in float64."""

    formula: str
    padded_X: np.ndarray  # X, then copies of a row up to a size that other data sets share
    names: tuple[str, ...]  # (p,) of the columns of X
    intercept: bool  # X has no column for it
    response: Response
    weights: np.ndarray | None  # (n,) times the numbers of trials, for cbind(yes, no)
    offset: np.ndarray | None  # (n,) or (n, outputs)
    rows: np.ndarray  # (n,) positions in the data
    data_index: pd.Index  # the labels of all rows of the data
    n_dropped: int  # for missing values
    extras: dict[str, Value]  # further arguments with one value per row, at `rows`
    sources: dict[str, Value | int]  # each column of the data that the terms use, or its place in X
    encoder: Encoder

    @property
    def X(self) -> np.ndarray:
        return self.padded_X[: len(self.rows)]

    @property
    def index(self) -> pd.Index:
        """(n,) the labels of `rows`."""
        is_whole = len(self.rows) == len(self.data_index)
        return self.data_index if is_whole else self.data_index[self.rows]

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
        return f"<Design {self.formula!r}: {len(self.rows):,} rows, {len(self.names):,} columns>"

    def source(self, name: str) -> Value:
        """A column of the data, at `rows`."""
        found = self.sources[name]
        return self.X[:, found] if isinstance(found, int) else found

    def sample(self, *, pad_columns: bool = False) -> padding.Sample:
        return padding.Sample.of(
            self.padded_X, self.y, self.weights, self.offset, self.family, pad_columns=pad_columns
        )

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
            sources={name: _copy(self.source(name)) for name in self.sources if name in read},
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
            value = aligned(values, self.data_index, what)[self.rows]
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


def _copy(value: Value) -> Value:
    return value.copy() if isinstance(value, np.ndarray) else value


def _chosen(subset: Value | None, n: int) -> np.ndarray:
    if subset is None:
        return np.ones(n, bool)
    if not isinstance(subset, Factor) or subset.origin != "logical":
        raise ValueError("subset must be true or false for each row.")
    return subset.codes == 1


def _usable_factor(label: str, factor: Factor) -> Factor:
    factor = factor if factor.origin == "logical" else factor.used()
    if factor.origin == "text":
        refuse_doubtful_text(label, factor)
    if len(factor.levels) < 2:
        raise ValueError(f"{label} has only the level {factor.labels[0]!r} in the rows of the fit.")
    return factor


def _refuse_no_rows(values: Mapping[str, Value], chosen: np.ndarray) -> None:
    if not chosen.any():
        raise ValueError("No rows are left to fit." if len(chosen) else "data has no rows.")
    counts = {label: int(is_missing(value)[chosen].sum()) for label, value in values.items()}
    worst = max(counts, key=counts.__getitem__)
    raise ValueError(
        f"Every row has a missing value: {worst} is missing in {counts[worst]:,} of "
        f"{chosen.sum():,}."
    )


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
        data: A pandas or polars DataFrame, or a dict of columns.
        family: It decides how the response is read.
        weights, offset, subset: Each an array with one value per row of `data`, the name of a
            column, or an expression such as "1 / x^2". A column named here is no part of `.`.
        extras: More such arguments by name, which come back in `Design.extras`.
    """
    frame = Frame(data)
    evaluate = Evaluator(frame, Memory(), callers_variables())
    given = {"weights": weights, "offset": offset, "subset": subset, **(extras or {})}
    given |= {"strata": family.strata} if is_cox(family) and not isinstance(family, str) else {}
    nodes = {name: frame.expression(x) for name, x in given.items() if x is not None}
    named = {node.name for node in nodes.values() if isinstance(node, Name)}
    model = expand(formula, [name for name in frame.names if name not in named])
    if not (model.terms or model.intercept):
        raise ValueError(f"The formula {formula!r} leaves nothing to estimate.")
    if model.response is None:
        raise ValueError(f"The formula {formula!r} has no response before its ~.")
    strata_columns = {(spelling(node),) for node in model.strata}  # which `.` brings in again
    products = [term for term in model.terms if term not in strata_columns]

    used = {label: model.variables[label] for product in products for label in product}
    for label in model.variables.keys() - used.keys():  # a misspelt name would remove nothing
        if isinstance(node := model.variables[label], Name):
            frame.require(node.name)
    values = {label: evaluate(node) for label, node in used.items()}
    arguments = {
        name: frame.aligned(given[name], name) if node is None else evaluate(node)
        for name, node in nodes.items()
    }
    offsets = {f"offset({spelling(node)})": evaluate(node) for node in model.offsets}
    offsets |= {"offset": arguments.pop("offset")} if "offset" in arguments else {}
    layers = [evaluate(node) for node in model.strata]
    layers += [arguments.pop("strata")] if "strata" in arguments else []
    arguments |= {"strata": interaction(*layers, sep=", ")} if layers else {}
    outcome = evaluate(model.response)

    chosen = _chosen(arguments.pop("subset", None), len(frame))
    needed = {spelling(model.response): outcome} | values | offsets | arguments
    rows = np.flatnonzero(chosen & complete_rows(needed.values(), len(frame)))
    if not len(rows):
        _refuse_no_rows(needed, chosen)
    arguments = {name: value[rows] for name, value in arguments.items()}
    levels = {}
    for label, value in values.items():
        if isinstance(value, Factor):
            levels[label] = _usable_factor(label, value[rows]).levels
            values[label] = value.recoded(levels[label])

    response = read_response(model.response, outcome[rows], family, arguments.pop("strata", None))
    has_intercept = model.intercept and not is_cox(family)
    terms, names = code_terms(products, values, model.intercept or is_cox(family), len(rows))
    row_weights = as_numbers(arguments.pop("weights"), "weights") if weights is not None else None
    if response.trials is not None:
        row_weights = response.trials * (1 if row_weights is None else row_weights)
    offset_nodes = [*model.offsets, *filter(None, [nodes.get("offset")])]
    places = {
        plain.name: term.columns.start
        for term in terms
        if isinstance(plain := used.get(term.label), Name)
        and isinstance(values[term.label], np.ndarray)
    }
    read = [name for node in (*used.values(), *offset_nodes) for name in evaluate.columns_in(node)]
    return Design(
        formula=" ".join(formula.split()),
        padded_X=assemble(terms, values, None if len(rows) == len(frame) else rows, len(rows)),
        names=names,
        intercept=has_intercept,
        response=response,
        weights=row_weights,
        offset=total_offset(list(offsets.values()), rows),
        rows=rows,
        data_index=frame.index,
        n_dropped=int(chosen.sum()) - len(rows),
        extras=arguments,
        sources={name: places[name] if name in places else frame[name][rows] for name in read},
        encoder=Encoder(
            terms,
            variables=used,
            levels=levels,
            widths={k: len(x.suffixes) for k, x in values.items() if hasattr(x, "suffixes")},
            offsets=tuple(offset_nodes),
            needs_offset=offset is not None and nodes["offset"] is None,
            memory=evaluate.memory,
        ),
    )
