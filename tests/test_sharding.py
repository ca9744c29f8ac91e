import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def run_together(*argument_lists, script="on_devices.py"):
    environment = os.environ | {"PYTHONPATH": str(HERE.parent), "no_grpc_proxy": "127.0.0.1"}
    command = [sys.executable, HERE / script]
    started = [subprocess.Popen([*command, *args], env=environment) for args in argument_lists]
    try:
        assert [process.wait(timeout=400) for process in started] == [0] * len(started)
    finally:
        for process in started:
            process.kill()


@pytest.mark.parametrize("check", ["rows", "batches"])
@pytest.mark.slow
def test_on_four_devices(check, tmp_path):
    run_together([check, tmp_path])


@pytest.mark.slow
def test_devices_share_the_work():
    run_together([], script="on_own_rows.py")


@pytest.mark.slow
def test_under_default_meshes():
    run_together([], script="on_meshes.py")


@pytest.mark.slow
def test_in_two_processes(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    run_together(*(["processes", tmp_path, process, port] for process in "01"))
