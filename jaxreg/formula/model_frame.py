"""Evaluate all that a model needs of the data, and find the rows in which none of it is missing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxreg.formula.encoder import complete_rows, positions
from jaxreg.formula.evaluation import Evaluator, Memory, callers_variables
from jaxreg.formula.factors import interaction
from jaxreg.formula.frames import Frame
from jaxreg.formula.syntax import Name, spelling
from jaxreg.formula.terms import expand
from jaxreg.formula.text import refuse_doubtful_text, refuse_mixed_case
from jaxreg.formula.values import Factor, Value, is_missing


class ModelFrame:
    """`values`, `outcome`, `offsets` and `arguments` cover every row of the data, kept or not."""

    def __init__(self, formula: str, data: Any, arguments: Mapping[str, Any]) -> None:
        """Each of the `arguments` is None, an array, or text: a column or an expression."""
        if not isinstance(formula, str):
            raise TypeError(f"formula must be text like 'y ~ x', not {type(formula).__name__}.")
        self.frame = frame = Frame(data)
        self.evaluate = evaluate = Evaluator(frame, Memory(), callers_variables())
        nodes = {name: frame.expression(x) for name, x in arguments.items() if x is not None}
        named = {node.name for node in nodes.values() if isinstance(node, Name)}
        model = expand(formula, [name for name in frame.names if name not in named])
        self.response, self.intercept = model.response, model.intercept

        strata_columns = {(spelling(node),) for node in model.strata}  # which `.` brings in again
        self.terms = [term for term in model.terms if term not in strata_columns]
        self.variables = {label: model.variables[label] for term in self.terms for label in term}
        for label in model.variables.keys() - self.variables.keys():
            if isinstance(node := model.variables[label], Name):
                frame.require(node.name)  # misspelt, it would remove nothing
        frame.read_together([x.name for x in self.variables.values() if isinstance(x, Name)])
        self.values = {label: evaluate(node) for label, node in self.variables.items()}
        self.outcome = evaluate(model.response)

        self.arguments = {
            name: frame.aligned(arguments[name], name) if node is None else evaluate(node)
            for name, node in nodes.items()
        }
        self.offset_nodes = (*model.offsets, *filter(None, [nodes.get("offset")]))
        self.offsets = {f"offset({spelling(node)})": evaluate(node) for node in model.offsets}
        if "offset" in nodes:
            self.offsets["offset"] = self.arguments.pop("offset")
        layers = [evaluate(node) for node in model.strata]
        if layers := layers + ([self.arguments["strata"]] if "strata" in nodes else []):
            self.arguments["strata"] = interaction(*layers, sep=", ")

        self._choose_rows(self.arguments.pop("subset", None))
        for label, value in self.values.items():
            if isinstance(value, Factor):
                self.values[label] = value.recoded(_levels(label, value[self.kept]))
        if isinstance(self.outcome, Factor) and self.outcome.origin == "text":
            refuse_mixed_case(spelling(self.response), self.outcome[self.kept].used())

    def _choose_rows(self, subset: Value | None) -> None:
        if subset is not None and not (isinstance(subset, Factor) and subset.origin == "logical"):
            raise ValueError("subset must be true or false for each row.")
        chosen = np.ones(len(self.frame), bool) if subset is None else subset.codes == 1
        needed = {spelling(self.response): self.outcome} | self.values
        needed |= self.offsets | self.arguments
        usable = chosen & complete_rows(needed.values(), len(chosen))
        self.kept, self.n = positions(usable), int(np.count_nonzero(usable))
        self.n_dropped = int(np.count_nonzero(chosen)) - self.n
        if not self.n and not self.n_dropped:
            raise ValueError("subset leaves no rows." if len(chosen) else "data has no rows.")
        if not self.n:
            counts = {label: is_missing(value)[chosen].sum() for label, value in needed.items()}
            worst = max(counts, key=counts.__getitem__)
            raise ValueError(
                f"Every row has a missing value: {worst} is missing in {counts[worst]:,} of "
                f"{self.n_dropped:,}."
            )

    def taken(self, value: Any) -> Any:
        """A copy of the kept rows, which later changes to the data do not reach."""
        return value[self.kept].copy() if isinstance(self.kept, slice) else value[self.kept]


def _levels(label: str, factor: Factor) -> tuple[Any, ...]:
    """Those that the fit has rows at. As in R, truth values always have both."""
    factor = factor if factor.origin == "logical" else factor.used()
    if factor.origin == "text":
        refuse_doubtful_text(label, factor)
    if len(factor.levels) < 2:
        raise ValueError(f"{label} has only the level {factor.labels[0]!r} in the rows of the fit.")
    return factor.levels
