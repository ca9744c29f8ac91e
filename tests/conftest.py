import jax
import pytest

from jaxreg._base import control

jax.config.update("jax_enable_x64", True)


@pytest.fixture
def lockstep(monkeypatch):
    """Run the code that accelerators get, on whatever device is here."""
    monkeypatch.setattr(control, "on_cpu", lambda: False)
    jax.clear_caches()
    yield
    jax.clear_caches()
