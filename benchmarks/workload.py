"""What a benchmark consists of."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable

import numpy as np

from benchmarks import suites

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Call:
    """A contestant, ready to be timed."""

    run: Callable[[], object]
    fitted: Callable[[object], Arrays]  # what `Workload.error` needs from the result; not timed
    fits: int = 1  # the problems that one call solves
    failures: Callable[[object], int] = lambda _: 0  # the result's statuses that are not OK


@dataclasses.dataclass(frozen=True)
class RCall:
    """A contestant in R. The data's arrays are variables there."""

    package: str
    run: str
    fitted: str  # an expression in `result` that gives a named list of arrays
    fits: int = 1


@dataclasses.dataclass(frozen=True)
class Workload:
    """Contestants whose names start with "jaxreg" are ours, and the first sets the ratio."""

    name: str
    data: Callable[..., Arrays]  # from a seed
    contestants: dict[str, Callable[[Arrays], Call | RCall]]
    error: Callable[[Arrays, Arrays], float]  # of the fitted arrays, given the data
    target: float | None = None  # times faster than the fastest peer


def all_workloads() -> dict[str, Workload]:
    names = [f"{suites.__name__}.{module.name}" for module in pkgutil.iter_modules(suites.__path__)]
    return {each.name: each for name in names for each in importlib.import_module(name).WORKLOADS}
