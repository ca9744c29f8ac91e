import gc
from pathlib import Path

import jax
import pytest

from jaxreg._base import control

jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True)
def room_to_compile():
    """Each compiled kernel maps memory, and XLA crashes at Linux's default of 65,530 mappings."""
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def lockstep(monkeypatch):
    """Run the code that accelerators get, on whatever device is here."""
    monkeypatch.setattr(control, "on_cpu", lambda: False)
    jax.clear_caches()
    yield
    jax.clear_caches()
