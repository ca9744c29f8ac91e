import gc
import os

import jax
import pytest

from jaxreg._base import code_memory, control

jax.config.update("jax_enable_x64", True)
if jax.__version_info__ < (0, 11):
    # The tests are nearly all compilation, which the older emitters do in 60% of the time.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")


@pytest.fixture(autouse=True)
def room_to_compile():
    """jaxreg frees its own programs, but the tests compile many around them."""
    if code_memory.mappings() > code_memory.MOST_MAPPINGS:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="module")
def x64_off():
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", True)


@pytest.fixture
def lockstep(monkeypatch):
    """Run the code that accelerators get, on whatever device is here."""
    monkeypatch.setattr(control, "on_cpu", lambda: False)
    jax.clear_caches()
    yield
    jax.clear_caches()
