import contextlib

import jax.monitoring
import pytest

_seen = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **details: _seen.append(details) if "backend_compile" in event else None
)


@contextlib.contextmanager
def compilations():
    """Gives a list that, once the block has ended, names each program compiled within it."""
    start, inside = len(_seen), []
    yield inside
    inside += _seen[start:]


@pytest.fixture(autouse=True, scope="module")
def quick_compiles():
    """Import this into a module whose data are so small that compiling is all of its time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
