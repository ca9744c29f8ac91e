import gc
from fnmatch import fnmatchcase

import jax
import pytest

from jaxreg._core import control, program

jax.config.update("jax_enable_x64", True)


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run every case of the sampled tests")
    parser.addoption("--lockstep", action="store_true", help="run the code that accelerators get")


def pytest_configure(config):
    if config.getoption("--lockstep"):
        control.on_cpu = lambda: False


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        sample = item.get_closest_marker("sampled")
        return not sample or any(fnmatchcase(item.callspec.id, ids) for ids in sample.args)

    if not config.getoption("--all-cases"):
        config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
        items[:] = filter(is_wanted, items)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu_only") and not control.on_cpu():
        pytest.skip("for CPUs only")


@pytest.fixture(autouse=True)
def room_to_compile():
    """jaxreg frees its own programs, but the tests compile many around them."""
    if program.mappings() > program.MOST_MAPPINGS:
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
