"""Time one contestant in a process of its own, so that its first call really is the first."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.processes import run_python
from benchmarks.workload import Arrays, Call, RCall, all_workloads

SECONDS = 2  # of warm calls; at least one is made, and at most MOST_CALLS
MOST_CALLS = 9


class Unavailable(Exception):
    """A peer is not installed."""


def _resident_megabytes(field: str) -> float:
    """NaN where the system does not say."""
    status = Path("/proc/self/status")
    found = status.exists() and re.search(rf"{field}:\s*(\d+)", status.read_text())
    return int(found[1]) / 1000 if found else np.nan


def _time(call: Call) -> tuple[dict, Arrays]:
    start = time.perf_counter()
    result = call.run()
    figures = {"first": time.perf_counter() - start, "failures": call.failures(result)}
    fitted = call.fitted(result)
    del result

    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _resident_megabytes("VmRSS")
    except OSError:
        before = np.nan
    warm: list[float] = []
    while sum(warm) < SECONDS and len(warm) < MOST_CALLS:
        start = time.perf_counter()
        call.run()
        warm.append(time.perf_counter() - start)
    megabytes = _resident_megabytes("VmHWM") - before
    return figures | {"warm": statistics.median(warm), "megabytes": megabytes}, fitted


def time_in_r(call: RCall, data: Arrays, seconds: float = SECONDS) -> tuple[dict, Arrays]:
    if not shutil.which("Rscript"):
        raise Unavailable("Rscript is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        for name, array in data.items():
            header = [array.ndim, *array.shape]
            np.concatenate([header, array.ravel(order="F")], dtype=float).tofile(
                Path(folder, f"{name}.in")
            )
        script = Path(__file__).with_name("measure.R")
        settings = [folder, call.package, call.run, call.fitted, str(seconds), str(MOST_CALLS)]
        done = subprocess.run(["Rscript", script, *settings], check=False)
        if done.returncode == 3:
            raise Unavailable(f"R has no package {call.package}")
        done.check_returncode()
        arrays = {}
        for path in Path(folder).glob("*.out"):
            values = np.fromfile(path)
            end = 1 + int(values[0])
            arrays[path.stem] = values[end:].reshape(values[1:end].astype(int), order="F")
    return dict(zip(["first", "warm", "megabytes"], arrays.pop("figures"), strict=True)), arrays


def measure(workload: str, contestant: str, data_file: Path, limit: float | None = None) -> dict:
    """Seconds for the first and a warm call, peak memory and error.

    Raises `Unavailable`, or what `run_python` does.
    """
    # A peer that needs an environment of its own is run by the interpreter in <PEER>_PYTHON.
    python = os.environ.get(f"{contestant.split()[0].upper()}_PYTHON", sys.executable)
    arguments = ["-m", "benchmarks.measure", workload, contestant, data_file]
    figures = json.loads(run_python(arguments, limit, python=python).splitlines()[-1])
    if "unavailable" in figures:
        raise Unavailable(figures["unavailable"])
    return figures


def _main(name: str, contestant: str, data_file: str) -> dict:
    workload, data = all_workloads()[name], dict(np.load(data_file))
    try:
        call = workload.contestants[contestant](data)
        figures, fitted = time_in_r(call, data) if isinstance(call, RCall) else _time(call)
    except (ModuleNotFoundError, Unavailable) as error:
        return {"unavailable": str(error)}
    return figures | {"fits": call.fits, "error": float(workload.error(data, fitted))}


if __name__ == "__main__":
    print(json.dumps(_main(*sys.argv[1:])))
