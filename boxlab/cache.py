"""Where boxlab, and the libraries that it loads, keep what they can rebuild."""

import atexit
import os
import shlex
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path, user_config_path


def cache_folder(name: str) -> Path:
    """A folder under `BOXLAB_CACHE`, or else under the user's cache. It may not exist yet."""
    return Path(os.environ.get("BOXLAB_CACHE") or user_cache_path("boxlab")) / name


def is_writable(folder: Path) -> bool:
    """Whether files could be made in it, once it has been made itself."""
    nearest = next((each for each in (folder, *folder.parents) if os.access(each, os.F_OK)), folder)
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def move_library_caches() -> None:
    """Out of a read-only home folder, in which importing PyTensor or ArviZ 0.x would raise.

    Libraries read these variables as they load. One whose usual place is writable is left alone.
    """
    try:
        home, caches = Path.home(), user_cache_path()
    except RuntimeError:  # this user has no home folder
        return
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    if not ("compiledir=" in flags or is_writable(home / ".pytensor")):
        folder = shlex.quote(str(_spare_folder() / "pytensor"))
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder},{flags}"

    plots = [home / ".matplotlib"]
    if sys.platform == "linux":
        plots = [user_config_path("matplotlib"), caches / "matplotlib"]
    for variable, name, usual in (
        ("MPLCONFIGDIR", "matplotlib", plots),
        ("NUMBA_CACHE_DIR", "numba", [caches / "numba"]),
    ):
        if not (os.environ.get(variable) or all(map(is_writable, usual))):
            os.environ[variable] = str(_spare_folder() / name)

    if not is_writable(caches / "arviz"):
        from importlib.metadata import version

        if version("arviz").startswith("0."):  # it has no variable of its own
            os.environ["BOXLAB_CACHE"] = str(cache_folder(""))  # which may hold things to read
            os.environ["XDG_CACHE_HOME"] = str(_spare_folder())


@cache
def _spare_folder() -> Path:
    """In boxlab's cache or, if that is read-only too, private to this process and its children."""
    if is_writable(folder := cache_folder("libraries").absolute()):
        return folder
    folder = Path(tempfile.mkdtemp(prefix="boxlab-cache-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
