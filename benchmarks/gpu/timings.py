"""One row's data, its timings, and its line in the table."""

import dataclasses
import math
import subprocess
from pathlib import Path

from benchmarks.gpu import rows
from benchmarks.measure import Unavailable, measure
from benchmarks.processes import OutOfTime, run_python
from benchmarks.tables import duration

COLUMNS = ["workload", "jaxreg", "H100 target", "first call", "error", "peers (error)", "ratio"]
MOST_ERROR = 1e-4  # a KKT violation over lambda, or in standard errors
FAILURES = (OutOfTime, subprocess.CalledProcessError, Unavailable)


def explain(failure: Exception) -> str:
    crashed = isinstance(failure, subprocess.CalledProcessError)
    return f"exit status {failure.returncode}" if crashed else str(failure)


@dataclasses.dataclass
class Timings:
    row: rows.Row
    on_cpu: bool
    data_file: Path
    ours: dict | None = None
    fault: str | None = None
    peers: dict[str, dict | str] = dataclasses.field(default_factory=dict)  # figures, or why none

    @property
    def shape(self) -> tuple[int, ...]:
        return self.row.shape_on_cpu if self.on_cpu else self.row.shape

    @property
    def title(self) -> str:
        *batch, n, p = (f"{size:,}" for size in self.shape)
        return " ".join([*batch, f"{self.row.title}, {n} \N{MULTIPLICATION SIGN} {p}"])

    def make_data(self, limit: float | None) -> None:
        try:
            run_python(["-m", rows.__name__, self.row.workload, self.data_file, *self.shape], limit)
        except FAILURES as failure:
            self.fault = f"no data: {explain(failure)}"

    def time_ours(self, limit: float | None) -> None:
        if self.fault:
            return
        try:
            self.ours = measure(self.row.workload, self.row.contestants()[0], self.data_file, limit)
        except FAILURES as failure:
            self.fault = explain(failure)
            return
        if self.ours["failures"]:
            self.fault = f"statuses not OK: {self.ours['failures']:,}"
        elif not self.ours["error"] <= MOST_ERROR:
            self.fault = f"the error is above {MOST_ERROR:g}"

    def time_peer(self, name: str, limit: float | None) -> None:
        """Raises `Unavailable` if the peer is not installed."""
        try:
            self.peers[name] = measure(self.row.workload, name, self.data_file, limit)
        except (OutOfTime, subprocess.CalledProcessError) as failure:
            self.peers[name] = explain(failure)

    def peer_text(self, name: str) -> str:
        figures = self.peers[name]
        if isinstance(figures, str):
            return f"{name}: {figures}"
        seconds = self._for_all(figures)
        scaled = f", scaled from {figures['fits']} fits" if seconds > figures["warm"] else ""
        return f"{name} {duration(seconds)}{scaled} ({figures['error']:.0e})"

    def _for_all(self, figures: dict) -> float:
        return figures["warm"] * (math.prod(self.shape[:-2]) / figures["fits"])

    def cells(self) -> list[str]:
        """Under `COLUMNS`. The targets say nothing of a CPU's sizes."""
        target = "" if self.on_cpu else duration(self.row.target)
        peers = "; ".join(map(self.peer_text, self.peers))
        if not self.ours:
            return [self.title, f"FAILED: {self.fault}", target, "", "", peers, ""]
        warm = duration(self.ours["warm"])
        if self.fault:
            warm = f"FAILED in {warm}: {self.fault}"
        elif target and self.ours["warm"] > self.row.target:
            warm = f"**{warm}**"
        times = [self._for_all(each) for each in self.peers.values() if isinstance(each, dict)]
        ratio = f"{min(times) / self.ours['warm']:,.1f}" if times and not self.fault else ""
        first, error = duration(self.ours["first"]), f"{self.ours['error']:.0e}"
        return [self.title, warm, target, first, error, peers, ratio]
