import os
import shutil

import numpy as np
import pytest

import boxlab


@pytest.mark.slow
def test_a_lab_loop_finds_the_truth(line):
    truth, lab = boxlab.make(line, seed=3), boxlab.Lab(line)
    for _ in range(20):
        design = lab.ask()
        assert design["x"] in (-1, 2)
        lab.tell(design, truth.step(design))
    draws = lab._inquiry.first.sampler.draws()
    assert draws["b"].mean() == pytest.approx(truth.latents["b"], abs=3 * 0.075)


@pytest.mark.pymc
def test_the_posterior_is_arviz_data(line):
    import arviz

    lab = boxlab.Lab(line)
    lab.tell(7.0, 3.0)  # outside the design range, as past measurements may be
    data = lab.posterior()
    assert data.posterior["b"].shape == (4, 2000)
    assert float(data.posterior["b"].mean()) == pytest.approx(21 / 50.25, abs=0.01)
    assert data.observed_data["y"].values.tolist() == [3]
    assert arviz.summary(data)["r_hat"].astype(float).max() < 1.01


def test_a_saved_lab_reopens_after_a_move(line, tmp_path):
    (tmp_path / "here").mkdir()
    lab = boxlab.Lab(shutil.copy(line, tmp_path / "here"), seed=4, num_particles=8192)
    lab.tell({"x": 0.5}, np.float64(1.25))
    lab.save(tmp_path / "here" / "lab.json")
    moved = (tmp_path / "here").rename(tmp_path / "there")
    reopened = boxlab.Lab.open(moved / "lab.json")
    assert reopened.data == [({"x": 0.5}, 1.25)]
    assert reopened.eig([1.0]).value == lab.eig([1.0]).value

    with (moved / "model.py").open("a") as file:
        file.write("# edited\n")
    with pytest.warns(boxlab.InferenceWarning, match="has changed"):
        boxlab.Lab.open(moved / "lab.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    lab, path = boxlab.Lab("death_process", N=50), tmp_path / "lab.json"
    lab.save(path)
    before = path.read_bytes()
    lab.tell(1.0, 30)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(boxlab.InputError, match="No space left"):
        lab.save(path)
    assert [(p, p.read_bytes()) for p in tmp_path.iterdir()] == [(path, before)]


@pytest.mark.parametrize(
    ("content", "message"), [("{", "not a saved lab"), ('{"format_version": 7}', "Upgrade")]
)
def test_opening_something_else(tmp_path, content, message):
    (tmp_path / "lab.json").write_text(content)
    with pytest.raises(boxlab.InputError, match=message):
        boxlab.Lab.open(tmp_path / "lab.json")


def test_the_command_scores_candidates_in_the_files_order(command, line, tmp_path):
    (tmp_path / "data.csv").write_text("Y;X (mm)\n0,7;1\n;2\n")
    (tmp_path / "options.csv").write_text("x,cost\n0,1\n-1,5\n1,1\n")
    files = "--data", tmp_path / "data.csv", "--candidates", tmp_path / "options.csv"
    result = command("design", line, *files, "--json")
    assert [c["design"] for c in result.json["candidates"]] == [{"x": 0}, {"x": -1}, {"x": 1}]
    exact = 0.5 * np.log1p(4 * np.array([5 / 9, 2, 2 / 9]))
    assert [c["eig"] for c in result.json["candidates"]] == pytest.approx(exact, abs=0.005)
    assert result.json["best"] == result.json["candidates"][0]
    assert "left out 1 incomplete row(s), on line 3" in result.err


def test_the_command_takes_a_world_and_draws_a_plot(command, tmp_path):
    (tmp_path / "data.csv").write_text("time,infected\n0.5,20\n1,32\n1.5,39\n")
    options = "--data", tmp_path / "data.csv", "--plot", tmp_path / "eig.svg", "--set", "N=50"
    result = command("design", "death_process", *options)
    assert "Next experiment: time = 1." in result.out
    assert "gain: 0.16" in result.out
    assert "expected information gain" in (tmp_path / "eig.svg").read_text()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("time,infcted\n1,3\n", [], "Did you mean 'infcted'"),
        ("time,infected\n1,3\n1,51\n", [], "line 3: Impossible observation"),
        ("time,infected\n9,3\n", [], "line 2: The input must be"),
        ("time,infected\n", ["--about", "tehta"], "Did you mean 'theta'"),
        ("time,infected\n", ["--batch", "385"], "from 1 to 384"),
        ("time,infected\n", ["--set", "N"], "KEY=VALUE"),
        ("time,infected\n", ["--plot", "a.txt"], ".png"),
        ("time,infected\n", ["--tolerance", "0"], "above 0"),
    ],
)
def test_a_mistake_is_named(command, tmp_path, table, options, message):
    (tmp_path / "data.csv").write_text(table)
    result = command("design", "death_process", "--data", tmp_path / "data.csv", *options)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_a_model_file_is_a_world(command, line, tmp_path):
    assert boxlab.check_env(boxlab.make(line)) is None
    overrides = f"envs={line}", "agents=oracle", "exp.num_experiments=2"
    (episode,) = command("run", *overrides, "--out", tmp_path, "--json").json["episodes"]
    assert episode["env"] == "model"
    assert episode["eig"] == pytest.approx(0.5 * np.log(21 * 9 - 16), abs=0.01)


START = 'design = {"x": (0, 1)}\noutcome = "y"\n'


def model(prior="dist.Normal()", mean="a"):
    return (
        START
        + f"def model(x):\n    a = sample('a', {prior})\n    sample('y', dist.Normal({mean}, 1))\n"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def model(x:\n", r"model.py, line 3: SyntaxError"),
        ("import nothing_here\n", r"line 3: ModuleNotFoundError"),
        (START, r"does not define `model`"),
        (model(mean="a * slope"), r"line 7: NameError: name 'slope'"),
        (model(mean="np.exp(a)"), r"line 7: .* Use jax.numpy"),
        (
            model(prior="dist.ImproperUniform(dist.constraints.real, (), ())"),
            r"'a' has an improper",
        ),
        (model().replace("'y', dist", "'yy', dist"), r"'y'. Did you mean 'yy'"),
        (model().replace("model(x)", "model(dose)"), r"take the design by name \(x\)"),
        (model().replace("(0, 1)", "(1, 0)"), r"design\['x'\]: A range must be finite and rising"),
        (model().replace("(0, 1)", "3"), r"design\['x'\] must be \(low, high\)"),
    ],
    ids=range(10),
)
def test_a_faulty_model_file_is_named_by_line_or_site(model_file, text, message):
    with pytest.raises(boxlab.InputError, match=message):
        boxlab.Lab(model_file(text))
