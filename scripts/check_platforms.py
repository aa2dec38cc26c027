"""Resolves boxlab for each platform and Python in docs/install.md, alone and with every extra.

It resolves as a plain install does, and then requires a wheel of each version that was chosen:
an installer prefers a newer source distribution to an older wheel, and then needs a compiler.
Nothing is installed or run.
"""

import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
PURE_SOURCE = "antlr4-python3-runtime"  # Hydra's parser has no wheel, and needs no compiler


class Platform(NamedTuple):
    name: str
    target: str  # as uv names it
    system: str
    machine: str
    has_operon: bool
    macos: int = 0
    no_jaxlib: tuple[str, ...] = ()  # the Pythons that it has no build for


PLATFORMS = (
    Platform("Linux, x86-64", "x86_64-manylinux_2_28", "linux", "x86_64", True),
    Platform("Linux, ARM", "aarch64-manylinux_2_28", "linux", "aarch64", False),
    Platform("macOS 14, ARM", "aarch64-apple-darwin", "darwin", "arm64", True, 14),
    Platform("macOS 12, ARM", "aarch64-apple-darwin", "darwin", "arm64", False, 12),
    Platform("macOS 12, Intel", "x86_64-apple-darwin", "darwin", "x86_64", False, 12, ("3.14",)),
    Platform("Windows, x86-64", "x86_64-pc-windows-msvc", "win32", "AMD64", True),
    Platform("Windows, ARM", "aarch64-pc-windows-msvc", "win32", "ARM64", True, 0, PYTHONS),
)


class Unresolved(Exception):
    pass


def requirements(platform: Platform, python: str, with_extras: bool) -> list[str]:
    """Our own markers are evaluated here, since uv leaves another platform's version empty."""
    kernel = f"Darwin Kernel Version {platform.macos + 9}.6.0: Mon Jul 29 21:13:04 PDT 2024"
    environment = {
        "sys_platform": platform.system,
        "platform_machine": platform.machine,
        "platform_version": kernel if platform.macos else "",
        "python_version": python,
    }
    extras = PROJECT["optional-dependencies"].values() if with_extras else ()
    return [
        line.partition(";")[0]
        for line in chain(PROJECT["dependencies"], *extras)
        if (marker := Requirement(line).marker) is None or marker.evaluate(environment)
    ]


def resolve(platform: Platform, python: str, wanted: list[str]) -> dict[str, str]:
    """The version of each package."""
    command = [str(ROOT / ".tools/bin/uv"), "pip", "compile", "-", "--format", "pylock.toml"]
    command += ["--python", sys.executable, "--python-version", python]
    done = subprocess.run(
        [*command, "--python-platform", platform.target, "--quiet"],
        input="\n".join(wanted),
        env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": f"{platform.macos or 14}.0"},
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode:
        raise Unresolved(done.stderr.strip())
    packages = tomllib.loads(done.stdout)["packages"]  # each with the wheels that suit the platform
    for package in packages:
        if not package.get("wheels") and package["name"] != PURE_SOURCE:
            raise Unresolved(f"{package['name']} {package['version']} has no wheel.")
    return {package["name"]: package["version"] for package in packages}


def check(platform: Platform, python: str) -> str:
    if python in platform.no_jaxlib:
        try:
            resolve(platform, python, ["jaxlib"])
        except Unresolved:
            return "no jaxlib"
        return "jaxlib has a build now: add this to docs/install.md"
    for with_extras in (True, False):
        versions = resolve(platform, python, requirements(platform, python, with_extras))
        if ("pyoperon" in versions) != platform.has_operon:
            raise Unresolved(f"pyoperon is {versions.get('pyoperon', 'left out')}.")
        if Version(versions["numba"]).is_prerelease:
            raise Unresolved(f"numba {versions['numba']} is a prerelease.")
    shown = ("jax", "numba", "numpy", "pymc", "pytensor", "pyoperon")
    return ", ".join(f"{name} {versions[name]}" for name in shown if name in versions)


def report(platform: Platform, python: str) -> bool:
    try:
        found, is_fine = check(platform, python), True
    except Unresolved as error:
        found, is_fine = f"FAILED\n{error}", False
    sys.stdout.write(f"{platform.name}, Python {python}: {found}\n")
    return is_fine


if __name__ == "__main__":
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda case: report(*case), product(PLATFORMS, PYTHONS)))
    sys.exit(not all(results))
