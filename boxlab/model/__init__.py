"""Models: worlds, users' NumPyro and PyMC programs, and their design spaces."""

import jax

from boxlab.cache import cache_folder, is_writable

# Single precision loses the small differences between entropies that EIG is made of.
jax.config.update("jax_enable_x64", True)

if jax.config.values["jax_compilation_cache_dir"] is None and is_writable(cache_folder("jax")):
    jax.config.update("jax_compilation_cache_dir", str(cache_folder("jax")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
