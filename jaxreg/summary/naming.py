"""What a result's numbers are called."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from jaxreg._core.status import Status
from jaxreg.families import Family

INTERCEPT = "(Intercept)"
Tabular = TypeVar("Tabular", pd.Series, pd.DataFrame)


@dataclasses.dataclass(frozen=True)
class Naming:
    columns: Sequence[str]
    intercept: bool
    n: int  # rows, without the padding
    formula: str | None = None
    n_dropped: int = 0
    classes: Sequence[Any] | None = None
    outputs: Sequence[Any] | None = None  # of several linear predictors
    covariance: str | None = None  # if it is a robust one

    @property
    def params(self) -> list[str]:
        return [INTERCEPT, *self.columns] if self.intercept else list(self.columns)

    def heading(self, model: str) -> list[str]:
        lines = [f"{model}: {self.formula}" if self.formula else model]
        if self.classes and not self.outputs and tuple(self.classes) != (0, 1):
            lines.append(
                f"The probability is that of {self.classes[1]}, against {self.classes[0]}."
            )
        return lines

    @property
    def dropped(self) -> list[str]:
        rows = "1 observation" if self.n_dropped == 1 else f"{self.n_dropped} observations"
        return [f"  ({rows} deleted due to missingness)"] if self.n_dropped else []


def family_name(family: Any) -> str:
    """After `load`, a `StandIn` may hold the place of a user's family."""
    return family.label if isinstance(family, Family) else family.__name__.lower()


def flat_labels(index: pd.Index) -> list[str]:
    """Of parameters, which in a multinomial model have a class as well as a name."""
    return [": ".join(map(str, x)) if isinstance(x, tuple) else x for x in index]


def marked(table: Tabular, status: Any) -> Tabular:
    """The name of an index is printed above it, so a failed fit says so wherever its numbers go."""
    worst = Status(int(np.max(status)))
    if not worst:
        return table
    return table.rename_axis([f"WARNING: {worst.name}"] + [None] * (table.index.nlevels - 1))
