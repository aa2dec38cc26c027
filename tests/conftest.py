import gc
import os
import sys
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest
from commands import run_command
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure():
    """Compiling rules the tests' time. With `XLA_FLAGS=` they run on XLA's defaults, as users do.

    Another version of XLA would abort at a flag that it lacks, so it always runs on its defaults.
    """
    gc.set_threshold(20_000, 20, 20)  # tracing makes many lasting objects, and little garbage
    if version("jaxlib").startswith("0.10."):
        os.environ.setdefault(
            "XLA_FLAGS",
            "--xla_backend_optimization_level=1 --xla_cpu_use_fusion_emitters=false "
            "--xla_cpu_parallel_codegen_split_count=1",
        )


def pytest_runtest_setup(item):
    if item.get_closest_marker("operon") and not find_spec("pyoperon"):
        pytest.skip("it needs pyoperon, which has no build for some platforms")


@pytest.fixture(scope="module", autouse=True)
def _room_to_compile():
    """Each compiled function holds memory maps, and Linux gives a process only 65,530."""
    maps = Path("/proc/self/maps")
    if "jax" in sys.modules and maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture(scope="session", autouse=True)
def _no_real_keys():
    """No test, nor any process that it starts, sees a developer's keys or .env file."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("OPENAI_") or name.endswith("_API_KEY"):
                patch.delenv(name)
        patch.setenv("BOXLAB_DOTENV", "")
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_julia_download():
    """The pysr extra is installed, and importing it would fetch Julia."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHON_JULIAPKG_OFFLINE", "yes")
        yield


@pytest.fixture(scope="session", autouse=True)
def _in_this_process():
    """Worker processes would miss a test's patches, and compile everything again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BOXLAB_WORKERS", "1")
        yield


@pytest.fixture(scope="session")
def outside_data():
    """The folder of outside data, which is not part of the project."""
    folder = os.environ.get("BOXLAB_TEST_DATA")
    if not folder:
        pytest.skip("set BOXLAB_TEST_DATA to the folder of outside test data")
    return Path(folder)


@pytest.fixture
def command(capsys):
    """Runs `boxlab` with the given arguments."""
    return partial(run_command, capsys)


@pytest.fixture(autouse=True, scope="session")
def _no_outside_download():
    from boxlab.suites.pinned import PinnedFile

    download = PinnedFile._download

    def on_loopback(pinned, url):
        assert url.startswith("http://127.0.0.1:")
        return download(pinned, url)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PinnedFile, "_download", on_loopback)
        yield
