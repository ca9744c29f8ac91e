"""Run the tests on JAX's default device."""

import importlib.util
import os

from benchmarks.gpu.device import SHARED, Device
from benchmarks.processes import run_python

# What a GPU could get wrong: each family against R, its own factorisations, float32 products,
# batches with a bad member, scatters and derivatives. Compiling is nearly all of their time.
_QUICK = {
    "glmnet": [
        "test_path and plain",
        "test_family_path",
        "test_cross_validation",
        "test_family_cross_validation and binomial",
    ],
    "transformations": ["test_batch_equals_loop and jit"],
    "inference_batches": ["test_each_member_is_its_own_fit and lockstep"],
    "ols": ["test_polynomials", "test_float32_with_large_means"],
    "factorisations": ["test_a_bad_matrix"],
    "solvers": ["test_float32_converges"],
    "sparse": ["test_cross_validation"],
    "derivatives": ["test_lasso_cv_curve"],
}
_BYTES_PER_WORKER = 2**31  # a CUDA context, its libraries and small arrays


def _selection(quick: bool) -> list[str]:
    if quick:
        wanted = (f"(test_{file}.py and {test})" for file in _QUICK for test in _QUICK[file])
        return [*(f"tests/test_{file}.py" for file in _QUICK), "-k", " or ".join(wanted)]
    left_out = {"sharding": "it is for CPU devices of its own"}
    if not all(map(importlib.util.find_spec, ["polars", "pyarrow"])):
        left_out["formulas"] = "it needs polars and pyarrow"
    for file, reason in left_out.items():
        print(f"Leaving out test_{file}.py: {reason}.", flush=True)
    return [f"--ignore=tests/test_{file}.py" for file in left_out]


def run_tests(device: Device, quick: bool, limit: float | None) -> None:
    """Raises as `run_python` does, unless all pass."""
    workers = min(3 * device.cores // 4, 12, (device.memory or 2**40) // _BYTES_PER_WORKER)
    options = ["-m", "", "-q", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"]
    options += ["--continue-on-collection-errors", "--dist=worksteal", "--maxprocesses=12"]
    arguments = ["-m", "pytest", *options, f"-n{workers if workers > 1 else 0}", *_selection(quick)]
    run_python(arguments, limit, grace=12, stdout=None, env=os.environ | SHARED)
