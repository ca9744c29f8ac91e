"""Have XLA compile a program for an H100 that is not there, and read what it made."""

import dataclasses
import functools
import itertools
import re
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import topologies
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from benchmarks.audit import control_flow, trips

_DESCRIPTION = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 29 }
gpu_device_info {
  cuda_compute_capability { major: 9 minor: 0 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  l2_cache_size: 52428800
  memory_bandwidth: 3352320000000
  device_memory_size: 84978434048
}
"""
_CONTROL = {"while", "conditional", "call"}
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}


@dataclasses.dataclass(frozen=True)
class Compiled:
    """A call of cuBLAS or cuSOLVER counts as one kernel, though it may launch several."""

    scratch: int  # bytes, beyond the arguments and the results
    computations: dict[str, list[str]]  # the lines of optimised HLO in each

    def kernels(self) -> int:
        return self._walk("ENTRY", 1, lambda line, runs, called: [1] * called)

    def launches(self, count: trips.Count) -> int:
        """Each kernel times its runs. `count` must be of the program that was compiled."""

        def runs_of_called(line: str, runs: int, called: int) -> list[int]:
            if _opcode(line) == "call":
                return [runs]
            if fixed := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
                return [runs * (int(fixed[1]) + 1), runs * int(fixed[1])]
            name = re.findall(rf"{control_flow.ROOT}(?:_\d+)+", line)[-1]
            counts = count.sites[name].counts
            return [sum(counts), counts[1]] if _opcode(line) == "while" else counts

        return self._walk("ENTRY", 1, runs_of_called)

    def _walk(self, name: str, runs: int, runs_of: Callable[[str, int, int], list[int]]) -> int:
        total = 0
        for line in self.computations[name]:
            opcode = _opcode(line)
            if opcode in _CONTROL:
                called = _called(line)
                for inner, times in zip(called, runs_of(line, runs, len(called)), strict=True):
                    total += self._walk(inner, times, runs_of)
            elif opcode not in _NO_KERNEL and not opcode.endswith("-done"):
                total += runs
        return total


def _opcode(line: str) -> str:
    return re.search(r" ([a-z][\w-]*)\(", line)[1]


def _called(line: str) -> list[str]:
    """A loop's predicate and body, or branches in JAX's order."""
    keys = ["condition", "body", "to_apply", "false_computation", "true_computation"]
    listed = [re.findall(rf"\b{key}=\S+", line) for key in keys]
    listed.append(re.findall(r"branch_computations=\{.*?\}", line))
    return re.findall(r"%([\w.-]+)", " ".join(itertools.chain(*listed)))


@functools.cache
def device() -> Any:
    """None without JAX's CUDA plugin."""
    try:
        options = {"platform": "cuda", "topology": "1x1x1", "target_config": _DESCRIPTION}
        return topologies.get_topology_desc(**options).devices[0]
    except (NotImplementedError, RuntimeError):
        return None


def compiled(program: ClosedJaxpr) -> Compiled:
    program = control_flow.with_scopes(program)
    place = jax.sharding.SingleDeviceSharding(device())
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place) for x in program.in_avals]
    with warnings.catch_warnings():  # what the cache holds cannot be loaded without a device
        warnings.filterwarnings("ignore", "Error reading persistent compilation cache")
        executable = jax.jit(jaxpr_as_fun(program)).lower(*shapes).compile()
    found = re.findall(r"^(ENTRY|%\S+) [^\n]*\{\n(.*?)\n\}", executable.as_text(), re.M | re.S)
    computations = {
        name.lstrip("%"): re.findall(r"^  (?:ROOT )?%.*", body, re.M) for name, body in found
    }
    return Compiled(executable.memory_analysis().temp_size_in_bytes, computations)
