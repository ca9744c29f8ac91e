import gc

import jax
import pytest

from jaxreg._base import code_memory, control

jax.config.update("jax_enable_x64", True)


@pytest.fixture(autouse=True)
def room_to_compile():
    """jaxreg frees its own programs, but the tests compile many around them."""
    if code_memory.mappings() > code_memory.MOST_MAPPINGS:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="module")
def x64_off():
    """JAX as a new user has it. The other modules transform float64 fits, which needs x64."""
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
