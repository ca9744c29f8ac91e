"""Keep compiled programs between runs of Python."""

import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache


def enable_compilation_cache(directory: str | os.PathLike[str] | None = None) -> Path:
    """Turn on JAX's persistent cache for this process, and return its folder.

    The default is the folder that JAX is set to already, or else `jaxreg` in the user's cache
    folder. What is in it gets run, so nobody else may be able to write there.
    """
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    chosen = directory or jax.config.values["jax_compilation_cache_dir"] or Path(home, "jaxreg")
    folder = Path(chosen).expanduser().absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    # JAX skips programs that compile in under a second, and most of ours do.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
    compilation_cache.reset_cache()
    return folder
