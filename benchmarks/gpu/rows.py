"""The rows of the GPU table: workloads of the suites at other sizes. Run, this saves one's data."""

import dataclasses
import math
import sys

import numpy as np

from benchmarks.workload import all_workloads

SEED = 2027


@dataclasses.dataclass(frozen=True)
class Row:
    title: str
    workload: str
    target: float  # seconds for a warm call on one H100
    shape: tuple[int, ...]  # of X, with a leading axis for a batch
    shape_on_cpu: tuple[int, ...]

    def contestants(self) -> tuple[str, list[str]]:
        """Ours under `jit`, so that only the device's work is timed, and the peers."""
        names = list(all_workloads()[self.workload].contestants)
        if math.prod(self.shape) > 10**8:  # a copy of X for each fold at once could fill the host
            names = [name for name in names if "n_jobs" not in name]
        ours = next(name for name in names if name.startswith("jaxreg jit"))
        return ours, [name for name in names if not name.startswith("jaxreg")]


_LOGISTIC_NET = "logistic CV, `l1_ratio` 0.5"
ROWS = {
    "batch-lasso-cv": Row("lasso CVs", "batch-lasso-cv", 0.08, (10_000, 200, 50), (100, 200, 50)),
    "batch-logistic-cv": Row(
        "logistic lasso CVs", "batch-logistic-cv", 0.5, (5000, 200, 30), (20, 200, 30)
    ),
    "batch-ols": Row(
        "OLS fits with standard errors", "batch-ols", 0.004, (10_000, 200, 50), (100, 200, 50)
    ),
    "tall-lasso-cv": Row("lasso CV", "tall-lasso-cv", 0.005, (100_000, 200), (5000, 100)),
    "square-lasso-cv": Row("lasso CV", "square-lasso-cv", 0.025, (10_000, 1000), (2000, 200)),
    "wide-lasso-cv": Row("lasso CV", "wide-lasso-cv", 0.15, (500, 20_000), (100, 2000)),
    "tall-logistic-cv": Row(_LOGISTIC_NET, "tall-logistic-cv", 0.03, (20_000, 200), (2000, 50)),
    "huge-lasso-cv": Row("lasso CV", "tall-lasso-cv", 0.035, (1_000_000, 500), (50_000, 100)),
}


def _save(workload: str, file: str, *shape: str) -> None:
    sizes = dict(zip(["p", "n", "batch"], map(int, reversed(shape)), strict=False))
    np.savez(file, **all_workloads()[workload].data(SEED, **sizes))


if __name__ == "__main__":
    _save(*sys.argv[1:])
