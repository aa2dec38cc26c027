"""`boxlab design` on what `boxlab discover --out` wrote."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from linear_draws import COVARIANCE, INPUTS, ROWS, Linear, Logistic
from scipy import special, stats

import boxlab
from boxlab.core.data import Column, Dataset
from boxlab.data.dataset import Encoded
from boxlab.design.eig.draws import Gains
from boxlab.design.sheets import with_further_rows
from boxlab.discovery.folder import Stored
from boxlab.errors import InputError, Unsupported


def exact(values, covariance=COVARIANCE, noise=1.0):
    """The joint EIG of a line with normal noise."""
    rows = np.c_[np.ones(len(values)), values]
    return np.linalg.slogdet(np.eye(2) + covariance @ rows.T @ rows / noise**2)[1] / 2


def planner(model, data=None, **design):
    model.data = data or Dataset(INPUTS, (Column("y"),), ROWS, np.arange(9.0)[:, None] % 2)
    return boxlab.Lab(Stored([model], {}, {"x": (-2, 5), "lot": ["a", "b", "c"]} | design))


def unused(advice):
    return [note.split("'")[1] for note in advice.notes if "does not matter" in note]


@pytest.mark.parametrize(("outcomes", "strata", "within"), [(1, 32, 0.03), (2, 128, 0.12)])
def test_strata_give_the_linear_gaussian_gain(outcomes, strata, within):
    x = np.array([[-2.0], [1], [5], [30]])
    gains = Gains(Linear(outcomes=outcomes), x, np.random.default_rng(0), 2000, 8, strata)
    right = np.array([exact([each] * outcomes) for each in x[:, 0]])
    assert gains.value == pytest.approx(right, rel=within)
    assert (np.abs(gains.value - right) < 3 * gains.stderr).all()
    assert (gains.stderr < 0.1 * right).all()


def test_a_rare_yes_is_summed_exactly():
    model, x = Logistic(), np.array([[0.0], [5]])
    chances = special.expit(model.means(x, np.arange(2000))[..., 0] - 4)
    right = stats.bernoulli.entropy(chances.mean(0)) - stats.bernoulli.entropy(chances).mean(0)
    assert Gains(model, x, np.random.default_rng(0), 2000, 8, 32).value == pytest.approx(right)


@pytest.mark.slow
def test_the_best_design_and_batch_of_a_line_are_at_its_ends():
    advice = planner(Linear()).advise(4)
    assert advice.best.design["x"] == 5
    assert unused(advice) == ["lot"]
    assert len({each.design["lot"] for each in advice.candidates}) == 1
    values = sorted(design["x"] for design in advice.batch.designs)
    assert values == pytest.approx([-2, -2, 5, 5], abs=0.3)
    assert advice.batch.eig == pytest.approx(exact(values), rel=0.03)


@pytest.mark.parametrize("is_foreign", [False, True])
def test_the_best_corner_of_five_inputs_is_found(is_foreign):
    ends = np.array([[-1, 3], [-4, 2], [0, 2], [-3, 1], [1, 2]])

    class Plane(Linear):
        fits = (SimpleNamespace(sandboxed=is_foreign),)
        slopes = np.random.default_rng(2).normal(0, 0.25, (2000, 5))

        def means(self, x, draws):
            return (self.slopes[draws] @ x.T)[..., None]

    inputs = tuple(Column(name, "real", *each) for name, each in zip("abcde", ends, strict=True))
    x = np.random.default_rng(3).uniform(*ends.T, (9, 5))
    design = {column.name: (column.low, column.high) for column in inputs}
    best = planner(Plane(), Dataset(inputs, (Column("y"),), x, x[:, :1]), **design).advise().best
    found, most = np.array(list(best.design.values())), np.abs(ends).max(axis=1)
    assert np.log1p(found @ found / 16) > 0.97 * np.log1p(most @ most / 16)


def test_an_input_matters_even_if_only_at_one_rare_label():
    class Rare(Linear):
        def means(self, x, draws):
            return super().means(x * (x[:, 1:] == 17), draws)

    inputs = INPUTS[0], Column("lot", "category", levels=tuple(map(str, range(30))))
    x = np.c_[np.linspace(-2, 5, 900), np.where(np.arange(900) // 30 == 1, np.arange(900) % 30, 0)]
    data = Dataset(inputs, (Column("y"),), x, np.zeros((900, 1)))
    lab = planner(Rare(), data, lot=inputs[1].levels)
    assert lab.advise(candidates=[{"x": 1, "lot": "17"}]).notes == []


def test_a_model_that_uses_no_input_gains_the_same_anywhere():
    class Level(Linear):
        def means(self, x, draws):
            return super().means(0 * x, draws)

    advice = planner(Level()).advise(2)
    assert (unused(advice), len(advice.candidates)) == (["x", "lot"], 1)
    assert advice.batch.eig == pytest.approx(exact([0, 0]), rel=0.03)


def test_costs_rank_candidates_which_keep_their_order():
    designs = [{"x": x, "lot": "b"} for x in (5.0, -2.0, 1.0)]
    advice = planner(Linear()).advise(candidates=designs, costs=[9.0, 1.0, 1.0])
    assert [each.design for each in advice.candidates] == designs
    assert advice.best.design["x"] == -2


def test_a_gain_beyond_the_draws_has_no_ceiling():
    gain = planner(Linear()).eig([[x, "a"] for x in (150, 1e4, 1e9)])
    right = [np.log1p([1, x] @ COVARIANCE @ [1, x]) / 2 for x in (150, 1e4, 1e9)]
    assert (np.abs(gain.value - right) < 2.5 * gain.stderr).all()
    assert (gain.stderr < 0.04).all()


def test_several_outcomes_beyond_the_draws_get_bounds():
    data = Dataset(INPUTS, (Column("y"), Column("z")), ROWS, np.zeros((9, 2)))
    gain = planner(Linear(outcomes=2), data).eig([[1, "a"], [1e4, "a"]])
    low, high = gain.bounds_of(1)
    assert gain.bounds_of(0) is None
    assert 6.5 < low < exact([1e4] * 2) < high


@pytest.mark.parametrize(("runs", "scale"), [(24, 1), (384, 1e-2), (40, 1e4)])
def test_a_long_plan_gets_its_value_and_sds_or_else_bounds(runs, scale):
    class Named(Linear):
        def parameter_draws(self):
            return {"line": self.draws.reshape(4, 500, 2)}

    values, covariance = np.resize([-2.0, 5.0], runs), COVARIANCE * scale
    plan = [{"x": x, "lot": "a"} for x in values]
    found, right = (
        planner(Named(covariance))._inquiry.evaluate(plan, None),
        exact(values, covariance),
    )
    if scale > 1:
        assert (7 < found.bounds[0] < right < found.bounds[1] < np.inf, found.sd) == (True, {})
    else:
        rows = np.c_[np.ones(runs), values]
        sd = np.diag(np.linalg.inv(np.linalg.inv(covariance) + rows.T @ rows)) ** 0.5
        assert (found.bounds, found.stderr < 0.12) == (None, True)
        assert found.eig == pytest.approx(right, abs=2.5 * found.stderr)
        assert found.sd["line"] == pytest.approx(sd, rel=0.06)


def test_an_unknown_label_in_the_design_is_refused():
    with pytest.raises(InputError, match="no 'lot' labelled 'd'"):
        planner(Linear(), lot=["a", "d"])


def test_gaps_in_the_fitted_rows_do_not_change_the_advice():
    model, x = Linear(), np.where(np.arange(18).reshape(9, 2) % 3, ROWS, np.nan)
    model.inputs_used = ["x"]
    lab = planner(model, Dataset(INPUTS, (Column("y"),), x, np.zeros((9, 1))))
    best = lab.advise().best
    assert best.design["x"] == 5
    assert best.eig == pytest.approx(exact([5]), rel=0.03)
    assert len(lab.background().inquiry.measured) == 9


def test_a_numbered_group_must_have_been_measured():
    model, inputs = Linear(), (INPUTS[0], Column("id", "count", 10, 30))
    model.inputs_used, model.grouped = ["x", "id"], ["id"]
    data = Dataset(inputs, (Column("y"),), ROWS * [1, 10] + [0, 10], np.zeros((9, 1)))
    lab = planner(model, data, id=range(15, 31))
    assert lab.background().inquiry.space.fields["id"].values == (20, 30)
    assert "'id' that was measured" in lab.advise(candidates=[[1, 10]]).notes[0]
    with pytest.raises(InputError):
        lab.eig([[1, 25]])


def test_censored_rows_and_autoregressive_errors_are_refused():
    y = np.zeros((9, 1))
    with pytest.raises(Unsupported, match="how a new run would be censored"):
        planner(Linear(), Dataset(INPUTS, (Column("y"),), ROWS, y, censored=y + 1))
    serial = Linear()
    serial.has_serial_errors = True
    with pytest.raises(Unsupported, match="autoregressive"):
        planner(serial).ask()


def test_a_refusal_gives_the_reason_of_the_model_that_it_names():
    latent, serial = Linear(), Linear()
    latent.summary, latent.weight, latent.has_row_latents = "by row", 0.99, lambda: True
    serial.summary, serial.weight, serial.has_serial_errors = "serial", 0.01, True
    latent.data = serial.data = Dataset(INPUTS, (Column("y"),), ROWS, np.zeros((9, 1)))
    with pytest.raises(InputError, match="under by row: it has a latent for each row"):
        boxlab.Lab(Stored([latent, serial], {}, {"x": (-2, 5), "lot": ["a", "b", "c"]})).ask()


def further(model, fitted, given):
    fitted, given = (Dataset(INPUTS, (Column("y"),), r[:, :2], r[:, 2:]) for r in (fitted, given))
    return with_further_rows(fitted, Encoded(given, (), (), "t.csv", ()), model)[0]


def test_fitted_rows_count_once_in_any_order_and_a_replicate_counts_again():
    old = np.c_[ROWS, Linear().predict(ROWS)[0].round(3)]
    new = np.c_[ROWS, Linear().predict(ROWS)[1].round(3)]
    assert len(further(Linear(), old, old[::-1])) == 9
    assert len(further(Linear(), old, new)) == 18
    assert further(Linear(), old, np.vstack([old[:1], old[::-1]])).y[9:].tolist() == [[old[0, 2]]]
    with pytest.raises(InputError, match="holds 8 of the 9 rows"):
        further(Linear(), old, np.vstack([old[1:], new[:1]]))


def test_new_yes_or_no_rows_may_equal_old_ones():
    old = np.c_[ROWS, np.zeros(9)]
    assert len(further(Logistic(), old, old[:3])) == 12


LINE = """import pymc as pm

def build(data):
    with pm.Model() as model:
        x = pm.Data("x", data["dose (mg)"])
        y = pm.Data("y", data["effect"])
        a, b = pm.Normal("a", 0.0, 5.0), pm.Normal("b", 0.0, 5.0)
        pm.Normal("y_obs", a + b * x, 0.5, observed=y, shape=y.shape)
    return model
"""
DOSES = np.array([1, 2, 3, 3, 4, 4, 5, 5, 6, 6, 6, 9, 9, 9, 9])


class Line(boxlab.Proposer):
    def propose(self, round):
        return [] if round.number else [boxlab.Proposal(LINE, "a line")]


def write_rows(path, rows, shift=0.0):
    effects = 1 + 0.5 * DOSES + np.random.default_rng(1).normal(0, 0.5, len(DOSES))
    effects[11:] += shift
    lines = [f"{DOSES[i]},{'abc'[i % 3]},{effects[i]:.3f}\n" for i in rows]
    path.write_text("dose (mg),lot,effect\n" + "".join(lines))
    return path


def exact_after(rows, doses):
    x = np.c_[np.ones(rows), DOSES[:rows]]
    return exact(doses, np.linalg.inv(x.T @ x / 0.25 + np.eye(2) / 25), 0.5)


@pytest.fixture(scope="module")
def discovered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("discovered")
    table, settings = write_rows(folder / "table.csv", range(11)), {"proposer": Line()}
    return folder, boxlab.discover(
        table, settings, target="effect", agents="apprentice", out=folder
    )


@pytest.fixture
def found(discovered, tmp_path):
    """With the line alone, whose gains have a closed form."""
    folder = shutil.copytree(discovered[0], tmp_path / "found")
    content = json.loads((folder / "fits.json").read_text())
    content["models"] = [each for each in content["models"] if each["summary"] == "a line"]
    (folder / "fits.json").write_text(json.dumps(content))
    return folder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.pymc
@pytest.mark.slow
def test_the_fitted_rows_count_once_however_they_are_named(command, found, tmp_path):
    alone = command("design", found, "--json").json
    assert set(alone) == {
        *("best", "candidates", "batch", "findings", "rows", "models", "warnings", "notes"),
        *("interrupted", "units"),
    }
    assert (alone["best"]["design"]["dose (mg)"], alone["rows"]) == (1, 11)
    assert isinstance(alone["best"]["design"]["dose (mg)"], int)
    assert alone["best"]["eig"] == pytest.approx(exact_after(11, [1]), rel=0.1)
    assert "'lot' does not matter" in alone["notes"][-1]
    same = write_rows(tmp_path / "same.csv", range(10, -1, -1))
    for given in (
        [found, "--data", same],
        [found / "model.py", "--data", same],
        [found / "model.py"],
    ):
        again = command("design", *given, "--json").json
        assert (again["candidates"], again["rows"]) == (alone["candidates"], 11)


@pytest.mark.pymc
@pytest.mark.slow
@pytest.mark.parametrize("rows", [range(15), range(11, 15)], ids=["grown", "only new"])
def test_new_rows_are_added(command, found, tmp_path, rows):
    (tmp_path / "c.csv").write_text("dose,lot\n12,a\n1,c\n")
    options = "--data", write_rows(tmp_path / "new.csv", rows), "--candidates", tmp_path / "c.csv"
    result = command("design", found, *options, "--json").json
    assert (result["rows"], result["findings"]) == (15, [])
    right = [exact_after(15, [dose]) for dose in (12, 1)]
    assert [each["eig"] for each in result["candidates"]] == pytest.approx(right, rel=0.1)


@pytest.mark.pymc
@pytest.mark.slow
def test_the_command_designs_for_predictions(command, found, tmp_path):
    (tmp_path / "at.csv").write_text("dose,lot\n9,a\n")
    best = command("design", found, "--predict-at", tmp_path / "at.csv", "--json").json["best"]
    assert best["design"]["dose (mg)"] == 6
    right = exact_after(11, [6]) + exact_after(11, [9]) - exact_after(11, [6, 9])
    assert best["eig"] == pytest.approx(right, abs=3 * best["stderr"])


@pytest.mark.pymc
@pytest.mark.slow
def test_new_rows_that_contradict_the_model_come_before_the_advice(command, found, tmp_path):
    out = command("design", found, "--data", write_rows(tmp_path / "t.csv", range(15), shift=9)).out
    assert out.index("The data contradict") < out.index("Next experiment")
    assert "It should show best at dose (mg) =" in " ".join(out.split())


@pytest.mark.pymc
@pytest.mark.slow
def test_what_discover_returns_gives_the_advice_of_its_folder(discovered):
    from_folder, live = (boxlab.Lab(each).advise() for each in discovered)
    assert live == from_folder


@pytest.mark.pymc
@pytest.mark.slow
def test_a_lab_of_the_script_has_the_fitted_rows_once(found):
    lab = boxlab.Lab(found / "model.py")
    alone = lab.eig([[1, "a"]]).value
    assert alone == pytest.approx([exact_after(11, [1])], rel=0.1)
    for line in (found / "table.csv").read_text().splitlines()[1:]:
        *design, effect = line.split(",")
        lab.tell(design, effect)
    assert lab.eig([[1, "a"]]).value == alone


@pytest.mark.pymc
@pytest.mark.slow
def test_a_lab_goes_on_from_a_folder_and_is_saved(found, tmp_path):
    lab = boxlab.Lab(found)
    assert (lab.ask()["dose (mg)"], lab.model_probabilities()) == (1, {"a line": 1})
    for wrong in ([9, "z"], 5.5), ([2.5, "a"], 2.0), ([9, "a"], np.nan):
        with pytest.raises(InputError):
            lab.tell(*wrong)
    for effect in (5.2, 5.9, 5.4, 5.6):
        lab.tell({"dose (mg)": 9, "lot": "a"}, effect)
    lab.save(tmp_path / "lab.json")
    again = boxlab.Lab.open(tmp_path / "lab.json")
    assert again.data == lab.data
    assert again.eig([[12, "a"]]).value == pytest.approx([exact_after(15, [12])], rel=0.1)
    assert again.posterior().observed_data["effect"].size == 15


@pytest.mark.pymc
@pytest.mark.slow
def test_edited_ranges_are_used_and_drawn(command, found, tmp_path):
    edit(found / "model.py", "range(1, 7)", "(0, 20.5)")
    edit(found / "model.py", '["a", "b", "c"]', '["c"]')
    for name in (found, found / "model.py"):
        result = command("design", name, "--json", "--plot", tmp_path / "eig.svg").json
        assert (result["best"]["design"], result["rows"]) == ({"dose (mg)": 20.5, "lot": "c"}, 11)
    assert "dose (mg)" in (tmp_path / "eig.svg").read_text()


@pytest.mark.pymc
@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--about a", "with --about"),
        ("--tolerance 0.1", "with --tolerance"),
        ("--set num_particles=64", "with --set"),
        ("--predict-at label.csv", "Choose from: a, b, c"),
        ("death_process", "with a second model"),
        ("--batch 0", "A batch holds"),
        ("--candidates half.csv", "must be a whole number"),
        ("--candidates label.csv", "Choose from: a, b, c"),
        ("--data grams.csv", "is in 'mg'"),
        ("--data some.csv", "holds 7 of the 11 rows"),
    ],
)
def test_what_does_not_apply_is_refused(command, found, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    Path("half.csv").write_text("dose,lot\n2.5,a\n")
    Path("label.csv").write_text("dose,lot\n2,z\n")
    Path("grams.csv").write_text("dose,lot,effect\n2 g,a,1.9\n3 g,b,2.4\n")
    write_rows(Path("some.csv"), range(4, 15))
    result = command("design", "found", *options.split())
    assert (result.code, result.out) == (2, "")
    assert words in " ".join(result.err.split())


@pytest.mark.pymc
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("fits.json", '"chains"', '"links"', "is not as `boxlab discover` wrote it"),
        ("fits.json", '"format": 2', '"format": 3', "a later boxlab"),
        ("model.py", "outcome =", "cost = lambda lot: 1\noutcome =", "defines `cost`"),
        ("model.py", "range(1, 7)", "np.arange(7)", "only plain numbers"),
    ],
)
def test_a_changed_folder_gets_a_message(command, found, name, old, new, words):
    edit(found / name, old, new)
    result = command("design", found)
    assert result.code == 2
    assert words in " ".join(result.err.split())


def test_a_folder_without_programs_gets_a_message(command, tmp_path):
    assert "has no results.json" in " ".join(command("design", tmp_path).err.split())
    results = {"models": [{"weight": None}], "targets": ["y"], "inputs": ["x"], "llm": None}
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert "only formulas" in " ".join(command("design", tmp_path).err.split())


@pytest.mark.pymc
@pytest.mark.slow
def test_a_folder_of_the_first_format_is_sampled_again(command):
    folder = Path(__file__).parents[1] / "release" / "format-1" / "found"
    result = command("design", folder, "--data", folder.with_name("rates.csv"), "--json").json
    stored = json.loads((folder / "results.json").read_text())["models"]
    weights = {each["summary"]: each["weight"] for each in stored}
    assert result["models"] == pytest.approx(weights, abs=0.06)
    assert (result["rows"], result["best"]["design"]) == (7, {"conc": 1.6})
    assert any("sampled again" in note for note in result["notes"])
