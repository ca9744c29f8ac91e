"""Run the tests on a GPU, time fits there beside the installed peers, and print a Markdown table.

Without a GPU it runs on the CPU, at smaller sizes. The exit status is 1 if a test or one of
jaxreg's fits fails or is not done in time. A missed target is no failure, nor is a peer's.
"""

import argparse
import fnmatch
import math
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.gpu import device as devices, testing
from benchmarks.gpu.rows import ROWS
from benchmarks.gpu.timings import COLUMNS, FAILURES, Timings, explain
from benchmarks.measure import Unavailable
from benchmarks.tables import print_header, print_row

QUICK_MINUTES = 8
RESERVE = 15  # seconds, to stop a process and to delete the data
TESTS_SHARE = 0.45  # of the time, at most
MOST_SECONDS = 600  # for one of our rows or its data, even without a deadline


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def limit(self, share: float = 1, most: float = math.inf) -> float | None:
        """The seconds that the next process may take, out of those that are left."""
        seconds = min(min(share, 1) * (self._end - time.monotonic()), most)
        return seconds if math.isfinite(seconds) else None


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Rows: {', '.join(ROWS)}")
    parser.add_argument("patterns", nargs="*", default=["*"], help="rows; * is a wildcard")
    parser.add_argument(
        "--quick", action="store_true", help=f"a few of the tests; {QUICK_MINUTES} minutes in all"
    )
    parser.add_argument("--minutes", type=float, help="end within this time")
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--patience", type=float, help="seconds for a peer: 120, or 30 if quick")
    arguments = parser.parse_args()
    for pattern in arguments.patterns:
        if not fnmatch.filter(ROWS, pattern):
            parser.error(f"no row matches {pattern}")
    if arguments.minutes is None:
        arguments.minutes = QUICK_MINUTES if arguments.quick else math.inf
    if not arguments.minutes >= 1:
        parser.error("--minutes must be at least 1")
    if arguments.patience is None:
        arguments.patience = 30 if arguments.quick else 120
    return arguments


def _time_ours(table: list[Timings], deadline: Deadline) -> None:
    print()
    print_header(*COLUMNS)
    for done, timings in enumerate(table):
        # Twice an equal share lets a slow row finish, and one that hangs leaves time for the rest.
        timings.time_ours(deadline.limit(2 / (len(table) - done + 1), MOST_SECONDS))
        print_row(*timings.cells())


def _time_peers(table: list[Timings], deadline: Deadline, patience: float) -> list[str]:
    """Time them, and name those that are not installed."""
    print()
    waiting = {k: each.row.contestants()[1] for k, each in enumerate(table) if each.ours}
    absent: list[str] = []
    while any(waiting.values()):  # in rounds, so that all rows get one peer before any gets two
        for k, names in waiting.items():
            while names:
                name = names.pop(0)
                if name.split()[0] in absent:
                    continue
                try:
                    table[k].time_peer(name, deadline.limit(most=patience))
                except Unavailable:
                    absent.append(name.split()[0])
                    continue
                print(f"{table[k].title}: {table[k].peer_text(name)}", flush=True)
                break
    return absent


def main() -> None:
    arguments, start = _arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the processes end with it
    seconds = 60 * arguments.minutes - RESERVE
    deadline, before_timings = Deadline(seconds), Deadline(TESTS_SHARE * seconds)
    try:
        device = devices.find(before_timings.limit(most=MOST_SECONDS))
    except FAILURES as failure:
        sys.exit(f"JAX did not start: {explain(failure)}.")
    where = f"Measured on {device}."
    if device.is_cpu:
        where = f"**JAX found no GPU: these are CPU times, at sizes scaled down.** {where}"
    print(where, flush=True)
    if device.is_cpu:
        print('For an NVIDIA GPU, `pip install ".[cuda]"`.', flush=True)
    # A process that cannot start the GPU must fail, not turn to the CPU.
    os.environ["JAX_PLATFORMS"] = ",".join(device.platforms)

    with tempfile.TemporaryDirectory() as folder:
        table = [
            Timings(row, device.is_cpu, Path(folder, f"{name}.npz"))
            for name, row in ROWS.items()
            if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns)
        ]
        # The data are made while the tests run, and both are done before anything is timed.
        with ThreadPoolExecutor(max(device.cores // 4, 1)) as pool:
            for timings in table:
                pool.submit(lambda x: x.make_data(before_timings.limit(most=MOST_SECONDS)), timings)
            tests_fault = None
            try:
                if not arguments.no_tests:
                    testing.run_tests(device, arguments.quick, before_timings.limit())
            except FAILURES as failure:
                tests_fault = explain(failure)
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # a first call is to compile
        _time_ours(table, deadline)
        absent = _time_peers(table, deadline, arguments.patience)

    print(f"\n{where}\n")
    print_header(*COLUMNS)
    for timings in table:
        print_row(*timings.cells())
    print(
        "\njaxreg is warm, under `jit` and in float64, with the data on the device; peers start "
        "from the host's. The ratio is to the fastest peer. Times in bold miss their target."
    )
    if absent:
        print(f"Not installed: {', '.join(absent)}.")
    tests = f"FAILED ({tests_fault})" if tests_fault else "passed"
    failed = sum(bool(timings.fault) for timings in table)
    print(
        f"\nTests: {'not run' if arguments.no_tests else tests}. "
        f"Rows that failed: {failed} of {len(table)}. Took {time.monotonic() - start:.0f} s."
    )
    sys.exit(1 if tests_fault or failed else 0)


main()
