"""Run workloads beside their peers, and print a Markdown table for each."""

import argparse
import fnmatch
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import Unavailable, measure
from benchmarks.processes import OutOfTime
from benchmarks.tables import duration, print_header, print_row
from benchmarks.workload import Workload, all_workloads


def report(workload: Workload, seed: int, contestants: list[str], patience: float) -> None:
    data = workload.data(seed)
    shape = data["shape"] if "shape" in data else data["X"].shape
    print(f"\n### {workload.name}: X is {' x '.join(map(str, shape))}\n")
    print_header("contestant", "warm, per fit", "first call adds", "peak memory", "error")
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), **data)
        for name in workload.contestants:
            if not any(fnmatch.fnmatch(name, pattern) for pattern in contestants):
                continue
            # glmnet is the reference, and is always waited for.
            limit = None if name.startswith(("jaxreg", "glmnet")) else patience
            try:
                figures = measure(workload.name, name, Path(folder, "data.npz"), limit)
            except (OutOfTime, Unavailable) as reason:
                print_row(name, f"skipped: {reason}", "", "", "")
                continue
            times[name] = figures["warm"] / figures["fits"]
            extra = max(figures["first"] - figures["warm"], 0)
            cells = [duration(times[name]), f"{extra:.2f} s", f"{figures['megabytes']:.0f} MB"]
            failed = f"; statuses not OK: {figures['failures']}" if figures.get("failures") else ""
            print_row(name, *cells, f"{figures['error']:.1e}{failed}")

    ours = [name for name in times if name.startswith("jaxreg")]
    peers = [name for name in times if name not in ours]
    if ours and peers:
        fastest = min(peers, key=times.get)
        target = f" (target {workload.target:g})" if workload.target else ""
        print(f"\n{times[fastest] / times[ours[0]]:.1f} times as fast as {fastest}{target}")


def main() -> None:
    workloads = all_workloads()
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"Workloads: {', '.join(workloads)}"
    )
    parser.add_argument(
        "patterns", nargs="*", default=["*"], help="workloads, with * as a wildcard"
    )
    parser.add_argument("--contestants", nargs="+", default=["*"], help="for example 'jaxreg*'")
    parser.add_argument("--patience", type=float, default=60, help="seconds allowed for a peer")
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    chosen = [
        workload
        for name, workload in workloads.items()
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns)
    ]
    if not chosen:
        parser.error(f"no workload matches {' '.join(arguments.patterns)}")
    for workload in chosen:
        report(workload, arguments.seed, arguments.contestants, arguments.patience)


main()
