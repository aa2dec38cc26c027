"""Where boxlab keeps what it can rebuild."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(name: str) -> Path:
    """A folder under `BOXLAB_CACHE`, or else under the user's cache. It may not exist yet."""
    return Path(os.environ.get("BOXLAB_CACHE") or user_cache_path("boxlab")) / name
