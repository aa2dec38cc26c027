"""Whether this machine can confine code, and what may run where it cannot."""

import os
import platform
import warnings
from importlib import import_module

from boxlab.errors import Unsupported

SETTING = "BOXLAB_UNCONFINED"
KERNEL_REMEDY = (
    "Use Linux 5.13 or later on x86-64 or ARM64, with `landlock` in the `lsm=` boot parameter. "
    "A container's seccomp profile must allow the landlock and seccomp calls."
)


def why_unconfined() -> tuple[str, str] | None:
    """The cause and its remedy, or None where code can be confined."""
    if (system := platform.system()) != "Linux":
        return (
            f"Confinement needs Linux, and this is {'macOS' if system == 'Darwin' else system}.",
            "Run boxlab in a Linux container or virtual machine (on Windows, WSL 2).",
        )
    try:
        import_module("pyseccomp")
        landlock = import_module("py_landlock")
    except ImportError as error:
        return f"A package is missing ({error}).", "Run `pip install py-landlock pyseccomp`."
    except (RuntimeError, OSError, AttributeError) as error:
        return (
            f"The system library libseccomp cannot be loaded ({error}).",
            "Install it: `apt install libseccomp2` or `dnf install libseccomp`.",
        )
    try:
        landlock.get_abi_version()
    except landlock.LandlockError as error:
        return f"The kernel does not offer Landlock ({error}).", KERNEL_REMEDY
    return None


def unconfined_allowed() -> bool:
    return os.environ.get(SETTING, "").strip() == "1"


def refusal(cause: str, remedy: str) -> Unsupported:
    return Unsupported(
        f"Code from a model or a data set cannot be confined here. {cause} {remedy} "
        f"Or set {SETTING}=1 to run it anyway, with access to your files and the network."
    )


def warn_unconfined(cause: str) -> None:
    warnings.warn(f"Running foreign code unconfined, as {SETTING}=1 allows. {cause}", stacklevel=1)


def require_confinement() -> None:
    """Raise Unsupported unless foreign code may run. Call it before paying a model for code."""
    if fault := why_unconfined():
        if not unconfined_allowed():
            raise refusal(*fault)
        warn_unconfined(fault[0])
