"""Find JAX's default device, from a process that then lets go of it."""

import dataclasses
import importlib.metadata
import json
import os
import platform

from benchmarks.processes import run_python

# Each process would otherwise take three quarters of a GPU's memory.
SHARED = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_PACKAGES = ["jax", "jaxlib", "numpy", "scikit-learn", "statsmodels", "statgpu"]


@dataclasses.dataclass(frozen=True)
class Device:
    kind: str
    platforms: list[str]  # the default first
    runtime: str
    memory: int | None  # bytes that JAX may use
    cores: int  # of the host

    @property
    def is_cpu(self) -> bool:
        return self.platforms[0] == "cpu"

    def __str__(self) -> str:
        name = "a CPU" if self.is_cpu else f"{self.kind} ({self.runtime})"
        versions = [f"Python {platform.python_version()}"]
        for package in _PACKAGES:
            found = importlib.metadata.distributions(name=package)
            versions += [f"{package} {each.version}" for each in found][:1]
        return f"{name} with {self.cores} host cores; {', '.join(versions)}"


def find(limit: float | None) -> Device:
    output = run_python(["-m", __name__], limit, env=os.environ | SHARED)
    return Device(**json.loads(output.splitlines()[-1]))


def _default() -> Device:
    import jax
    from jax.extend.backend import backends

    from jaxreg._core.host import cores

    device = jax.devices()[0]
    platforms = sorted(backends(), key=lambda name: backends()[name] is not device.client)
    runtime = " ".join(device.client.platform_version.split())
    memory = (device.memory_stats() or {}).get("bytes_limit")
    return Device(device.device_kind, platforms, runtime, memory, cores())


if __name__ == "__main__":
    print(json.dumps(dataclasses.asdict(_default())))
