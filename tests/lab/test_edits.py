"""After an edit to what a model reads, the EIG is that of the new value: ½ ln(1 + 1/noise²)."""

import importlib
import math
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import h5py
import pytest
from model_files import normal_at

import boxlab
from boxlab.model.loader import load, require_world

MODEL = """
import os, sqlite3, h5py, numpy as np, pandas as pd, numpyro, numpyro.distributions as dist
from pathlib import Path
HERE, design, outcome = Path(__file__).parent, {{"x": (0.0, 1.0)}}, "y"
{top}
def model(x):
    numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal(0, 1)) * x, {noise}))
"""
IN_TEXT = "float((HERE / 'data' / 'noise.txt').read_text())"


def write_model(folder, top="", noise="NOISE"):
    (folder / "data").mkdir(parents=True, exist_ok=True)
    (folder / "model.py").write_text(MODEL.format(top=top, noise=noise))
    return folder / "model.py"


def as_text(folder, noise):
    (folder / "data" / "noise.txt").write_text(str(noise))


def as_module(folder, noise):
    (folder / "constants.py").write_text(f"NOISE = {noise:.2f}")


def through_a_module(folder, noise):
    as_text(folder, noise)
    if not (helper := folder / "constants.py").exists():
        helper.write_text(f"import pathlib\nHERE = pathlib.Path(__file__).parent\nNOISE={IN_TEXT}")


def as_hdf5(folder, noise):
    with h5py.File(folder / "data" / "noise.h5", "w") as file:
        file["noise"] = noise


def as_database(folder, noise):
    with closing(sqlite3.connect(folder / "data" / "noise")) as database:
        database.executescript(f"drop table if exists t; create table t as select {noise}")


def as_new_file(folder, noise):
    if noise != 1:
        as_text(folder, noise)


def as_name(folder, noise):
    (folder / "data" / str(noise)).touch()


def as_folder(folder, noise):
    (folder / "data" / str(noise)).mkdir()


def gain(model):
    return boxlab.Lab(model).eig([1.0]).value[0]


def noise_of(model):
    return normal_at(require_world(model, {}), [1.0], a=0.0).expected[1]


def exact(noise):
    return pytest.approx(0.5 * math.log1p(noise**-2), abs=0.01)


WAYS = {
    "text": (as_text, f"NOISE = {IN_TEXT}", "NOISE"),
    "in the function": (as_text, "", "np.loadtxt(f'{HERE}/data/noise.txt')"),
    "module": (as_module, "from constants import NOISE", "NOISE"),
    "a module's file": (through_a_module, "", "__import__('constants').NOISE"),
    "hdf5": (
        as_hdf5,
        "with h5py.File(f'{HERE}/data/noise.h5') as f: NOISE = f['noise'][()]",
        "NOISE",
    ),
    "sqlite": (
        as_database,
        "(NOISE,), = sqlite3.connect(f'{HERE}/data/noise').execute('select * from t')",
        "NOISE",
    ),
    "optional": (
        as_new_file,
        f"NOISE = {IN_TEXT} if (HERE/'data/noise.txt').exists() else 1.",
        "NOISE",
    ),
    "glob": (as_new_file, "NOISE = min([1., *map(np.loadtxt, HERE.glob('*/*.txt'))])", "NOISE"),
    "listing": (as_name, "NOISE = min(map(float, os.listdir(HERE / 'data')))", "NOISE"),
    "listed folders": (as_folder, "", "min(map(float, os.listdir(HERE / 'data')))"),
    "globbed folders": (as_folder, "", "min(float(p.name) for p in HERE.glob('data/*'))"),
    "walk": (as_name, "", "min(map(float, next(os.walk(HERE / 'data'))[2]))"),
    "sqlite by URI": (
        as_database,
        "db = sqlite3.connect((HERE / 'data').as_uri() + '/noise?mode=ro', uri=True)\n"
        "(NOISE,), = db.execute('select * from t')",
        "NOISE",
    ),
    "thread": (
        as_text,
        "from concurrent.futures import ThreadPoolExecutor\n"
        f"with ThreadPoolExecutor() as pool: NOISE = pool.submit(lambda: {IN_TEXT}).result()",
        "NOISE",
    ),
    "shell": (
        as_text,
        "with os.popen(f'sort {HERE}/data/noise.txt') as out: NOISE = float(out.read())",
        "NOISE",
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_new_lab_has_the_new_value(tmp_path, monkeypatch, way):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    store, top, noise = WAYS[way]
    model, worlds = write_model(tmp_path, top, noise), []
    for value in (1.0, 0.25):
        store(tmp_path, value)
        worlds.append(require_world(model, {}))
        if way == "text":  # so that the old value has been compiled
            assert gain(model) == exact(value)
    assert worlds[0] != worlds[1]
    assert noise_of(model) == 0.25


def test_a_database_that_another_program_keeps_open(tmp_path):
    model = write_model(tmp_path, *WAYS["sqlite"][1:])
    with closing(sqlite3.connect(tmp_path / "data" / "noise")) as database:
        database.executescript("pragma journal_mode=wal; create table t as select 1.0 as noise")
        load(model)
        database.executescript("update t set noise = 0.25")
        assert noise_of(model) == 0.25


def test_a_marker_counts_and_a_runs_own_output_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    top = "os.listdir('.'), list(os.walk('.')), list(HERE.glob('*'))"
    before = load(model := write_model(tmp_path, top, "1.0"))[0]
    Path("runs").mkdir()
    Path("runs/record.jsonl").touch()
    assert load(model)[0] == before
    load(write_model(tmp_path, noise="0.25 if os.path.exists('PRECISE') else 1.0"))
    Path("PRECISE").touch()
    assert noise_of(model) == 0.25


def test_a_module_that_the_notebook_imported_from_elsewhere(tmp_path, monkeypatch, request):
    model = write_model(tmp_path / "models", "from constants import NOISE")
    as_module(tmp_path, 10.0)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("constants"))
    constants = importlib.import_module("constants")
    load(model)
    as_module(tmp_path, 0.25)
    with pytest.raises(boxlab.InputError, match="Reload it"):
        load(model)
    importlib.reload(constants)
    assert noise_of(model) == 0.25


def test_a_variable_of_the_environment_counts_too(tmp_path, monkeypatch):
    model = write_model(tmp_path, "NOISE = float(os.getenv('ASSAY_NOISE', 1))")
    before = load(model)[0]
    monkeypatch.setenv("ASSAY_NOISE", "0.25")
    assert load(model)[0] != before
    assert noise_of(model) == 0.25


def test_two_models_each_have_the_module_beside_them(tmp_path):
    for name, noise in (("a", 1.0), ("b", 0.25)):
        model = write_model(tmp_path / name, "from constants import NOISE")
        as_module(tmp_path / name, noise)
        assert noise_of(model) == noise
    assert "constants" not in sys.modules


def test_what_a_model_writes_or_never_reads_is_no_change(tmp_path):
    top = f"""NOISE = {IN_TEXT}
with open(HERE / "log.txt", "a") as log: log.write("ran")
if not (HERE / "cache.npy").exists(): np.save(HERE / "cache.npy", 1)
np.load(HERE / "cache.npy")
if __name__ == "__main__":
    print(open("{(tmp_path / "other.txt").as_posix()}").read())"""
    model = write_model(tmp_path, top)
    as_text(tmp_path, 1.0)
    version, reads = load(model)
    assert [file.name for file in reads.files()] == ["noise.txt", "cache.npy"]
    (tmp_path / "other.txt").write_text("1")
    as_text(tmp_path, 1.0)
    assert load(model)[0] == version


def test_an_old_lab_never_mixes_old_data_with_new(tmp_path):
    model = write_model(tmp_path, noise=IN_TEXT)
    as_text(tmp_path, 1.0)
    lab = boxlab.Lab(model)
    lab.save(tmp_path / "lab.json")
    as_text(tmp_path, 0.25)
    with pytest.raises(boxlab.InputError, match="changed since it was loaded"):
        lab.tell(1.0, 0.3)
    with pytest.warns(boxlab.InferenceWarning, match=r"What model\.py reads has changed"):
        assert boxlab.Lab.open(tmp_path / "lab.json").eig([1.0]).value[0] == exact(0.25)


AGENT = """
import boxlab
from pathlib import Path
GUESS = float(Path('data', 'guess').read_text())
class Reader(boxlab.Agent):
    def propose(self, *_):
        return 1.0
    def answer(self, _, questions):
        notes = Path("notes.txt")
        notes.write_text((notes.read_text() if notes.exists() else "") + "played ")
        return [GUESS] * len(questions)
"""


@pytest.fixture
def play(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("boxlab.runner.modules._in_use", {})

    def play(agent):
        options = "envs=model.py", f"agents={agent}", "exp.num_experiments=1", "exp.regret=false"
        return boxlab.run(*options, out="runs").episodes.iloc[0]

    yield play
    sys.modules.pop("reader", None)


@pytest.mark.slow
def test_run_plays_again_after_an_edit_to_the_models_data_or_the_agents(tmp_path, play):
    write_model(tmp_path, f"NOISE = {IN_TEXT}")
    as_text(tmp_path, 1.0)
    Path("data/guess").write_text("0")
    Path("reader.py").write_text(AGENT)
    first = play("reader.Reader")
    assert (first["eig"], play("reader.Reader")["error"]) == (exact(1.0), first["error"])
    assert Path("notes.txt").read_text() == "played "

    Path("data/guess").write_text("1000")
    assert play("reader.Reader")["error"] == pytest.approx(1e6, rel=0.01)
    as_text(tmp_path, 0.25)
    assert play("reader.Reader")["eig"] == exact(0.25)
    assert Path("notes.txt").read_text() == "played " * 3
