"""Print the trips to the host, the kernels and the scratch memory of fits on an H100.

Nothing here is a timing, and no GPU is used.
"""

import argparse
import collections
import fnmatch
import sys
from collections.abc import Callable

import jax
import numpy as np

from benchmarks.audit import h100, trips
from benchmarks.audit.cases import CASES, MEMBERS, Case
from benchmarks.tables import duration, print_header, print_row

COLUMNS = ["workload", "X", "trips", "budget", "fixed turns", "floor on waiting"]
COLUMNS += ["kernels", "launches", "scratch", "budget"]
ABSENT = "-"


def _size(size: float) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _against(
    figure: float | None, budget: float | None, show: Callable = "{:,}".format
) -> list[str]:
    text = ABSENT if figure is None else show(figure)
    if budget is None:
        return [text, ""]
    return [f"**{text}**" if (figure or 0) > budget else text, show(budget)]


def _on_h100(case: Case, count: trips.Count) -> list[str]:
    compiled = h100.compiled(count.program)
    kernels = [f"{compiled.kernels():,}", f"{compiled.launches(count):,}"]
    return kernels + _against(compiled.scratch, case.scratch, _size)


def _print_sites(name: str, count: trips.Count) -> None:
    print()
    print_header(name, "trips", "fixed turns")
    totals: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2, int))
    for site in count.sites.values():
        totals[site.source] += (site.trips, site.fixed_turns)
    for source in sorted(totals, key=lambda source: -trips.waiting(*totals[source])):
        if totals[source].any():
            print_row(source, *(f"{x:,}" for x in totals[source]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Workloads: {', '.join(CASES)}")
    parser.add_argument("patterns", nargs="*", default=["*"], help="workloads; * is a wildcard")
    parser.add_argument("--trips-only", action="store_true", help="do not compile for an H100")
    parser.add_argument("--loops", action="store_true", help="list the counts by line of source")
    parser.add_argument("--members", type=int, default=MEMBERS, help="to run, of each batch")
    arguments = parser.parse_args()
    for pattern in arguments.patterns:
        if not fnmatch.filter(CASES, pattern):
            parser.error(f"no workload matches {pattern}")
    if arguments.members < 1:
        parser.error("--members must be at least 1")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    compiling = not arguments.trips_only and h100.device() is not None

    print_header(*COLUMNS)
    counts = {}
    for name, case in CASES.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns):
            count = counts[name] = case.count(arguments.members)
            floor = trips.waiting(count.trips, count.fixed_turns)
            cells = [f"`{name}`", " x ".join(f"{size:,}" for size in case.shape)]
            cells += _against(count.trips, case.trips)
            cells += [f"{count.fixed_turns:,}", duration(floor)]
            absent = [ABSENT, ABSENT, *_against(None, case.scratch, _size)]
            print_row(*cells, *(_on_h100(case, count) if compiling else absent))

    print(
        f"\nJAX {jax.__version__}. Figures in bold miss their budget. The floor is "
        f"{1e6 * trips.TRIP_SECONDS:.0f} µs a trip and {1e6 * trips.FIXED_TURN_SECONDS:.0f} µs a "
        f"fixed turn, as measured on an H100 with other code. {arguments.members} members of a "
        "batch stand for each of its chunks."
    )
    if not compiling and not arguments.trips_only:
        print('For kernels and scratch, `pip install "jax[cuda13]==0.11.2"`. That needs no GPU.')
    for name, count in counts.items() if arguments.loops else ():
        _print_sites(name, count)
    if failed := [name for name, count in counts.items() if np.any(count.result.status)]:
        sys.exit(f"A status is not OK, so the counts mean little, in: {', '.join(failed)}")


main()
