"""Run Python in a process that, with all that it starts, ends on time."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


class OutOfTime(Exception):
    """A process was stopped at its limit."""


def run_python(
    arguments: Sequence[object],
    limit: float | None = None,
    *,
    python: str = sys.executable,
    grace: float = 0,
    **options: Any,
) -> str | None:
    """What the process prints, unless `stdout` says where that goes. Raises `OutOfTime`.

    Args:
        grace: Ctrl-C comes this many seconds before the `limit`, for a process to report in.
        options: For `subprocess.Popen`.
    """
    if limit is not None and limit < grace + 1:
        raise OutOfTime("no time was left")
    command = [python, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "text": True, "cwd": ROOT} | options
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        output, _ = process.communicate(timeout=limit and limit - grace)
    except subprocess.TimeoutExpired:
        if grace and os.name == "posix":
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(grace)
        raise OutOfTime(f"not done after {limit:.0f} s") from None
    finally:
        _end(process)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return output


def _end(process: subprocess.Popen) -> None:
    """Its own children go too, or they would disturb the next timing."""
    if os.name == "posix":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    with contextlib.suppress(subprocess.TimeoutExpired):  # a GPU's driver can hold on to it
        process.wait(5)
