import json
import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest

from boxlab.errors import InputError
from boxlab.model import kept, loader
from boxlab.model.world import program_of

pytestmark = pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="it keeps nothing")

MODEL = """
import os, pathlib
import jax, jax.numpy as jnp, numpy as np, numpyro, numpyro.distributions as dist
design, outcome = {{"x": (0, 1)}}, "y"
table = np.loadtxt(pathlib.Path(__file__).with_name("table.txt"))
{head}
def model(x):
    a = numpyro.sample("a", dist.Normal())
    numpyro.sample("y", dist.Normal(a * x, {noise}))
"""
traced = []


@kept.stored()
@partial(jax.jit, static_argnums=0)
def scale_of(program, x):
    traced.append(x)
    return program.outcomes({"a": x[0]}, x, 0)[0].scale


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Loads a model as a new process would, and gives its noise."""
    monkeypatch.setenv("BOXLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(kept, "_is_on", True)
    np.savetxt(tmp_path / "table.txt", np.ones(5000))

    def run(noise, head=""):
        (file := tmp_path / "model.py").write_text(MODEL.format(noise=noise, head=head))
        for module, name in (kept, "_folders"), (loader, "_loaded"), (loader, "_latest"):
            monkeypatch.setattr(module, name, {})
        program_of.cache_clear()
        traced.clear()
        return float(scale_of(program_of(loader.require_world(file, {})), np.ones(1)))

    return run


def test_a_later_command_traces_nothing(command):
    assert (command("2.0"), len(traced)) == (2, 1)
    assert (command("2.0"), len(traced)) == (2, 0)


def test_an_edit_is_seen_and_a_comment_costs_no_compiling(command, tmp_path):
    assert [command("2.0"), command("3.0"), command("3.0", "# a note")] == [2, 3, 3]
    assert (command("3.0", "# a note"), len(traced)) == (3, 0)
    assert len(list((tmp_path / "cache" / "code").iterdir())) == 2


def test_one_number_in_a_table_that_it_reads_is_seen(command, tmp_path):
    noise = "jnp.asarray(table)[(2500 * x).astype(int)]"
    assert command(noise) == 1
    np.savetxt(tmp_path / "table.txt", 1 + (np.arange(5000) == 2500))
    assert command(noise) == 2


def test_a_value_from_no_file_is_seen(command, monkeypatch):
    for value in 2.0, 3.0:
        monkeypatch.setattr(np, "from_elsewhere", value, raising=False)
        assert command("np.from_elsewhere") == value


def test_a_faulty_model_is_refused_every_time(command):
    for _ in range(2):
        with pytest.raises(InputError, match="invalid `scale`"):
            command("-1.0 - x")


def test_a_damaged_cache_is_rebuilt(command, tmp_path):
    command("2.0")
    for file in filter(os.path.isfile, (tmp_path / "cache").rglob("*")):
        file.write_bytes(file.read_bytes()[:-3])
    assert command("2.0") == 2
    assert (command("2.0"), len(traced)) == (2, 0)


def test_a_model_that_calls_python_is_compiled_each_time(command):
    shape = "jax.ShapeDtypeStruct((), float)"
    noise = f"jax.pure_callback(lambda x: 2 * x, {shape}, x, vmap_method='sequential') + 1"
    assert [command(noise), command(noise)] == [3, 3]


@pytest.mark.slow
def test_the_command_gives_the_same_from_its_cache(tmp_path):
    np.savetxt(tmp_path / "table.txt", [1.0])
    (tmp_path / "data.csv").write_text("x,y\n1,0.3\n")
    environment = {k: v for k, v in os.environ.items() if k != "XLA_FLAGS"}

    def best(head=""):
        (tmp_path / "model.py").write_text(MODEL.format(noise="table", head=head))
        arguments = "design", "model.py", "--data", "data.csv", "--json"
        done = subprocess.run(
            [sys.executable, "-c", "from boxlab.cli.main import main; main()", *arguments],
            cwd=tmp_path,
            env=environment | {"BOXLAB_CACHE": str(tmp_path / "cache")},
            capture_output=True,
            check=True,
        )
        return json.loads(done.stdout)["best"]

    assert best() == best("# a note") == best("# a note")
    environment["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"  # as PyMC sets it
    assert best() == best()
    assert any((tmp_path / "cache" / "code").iterdir())
    np.savetxt(tmp_path / "table.txt", [0.5])
    assert best("# a note")["eig"] == pytest.approx(np.log(1 + 0.2 / 0.25) / 2, abs=0.01)
