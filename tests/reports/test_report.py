import base64
import csv
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from known_models import Level, Line

from boxlab.core.data import Column, Dataset
from boxlab.data.dataset import to_dataset
from boxlab.data.reader import read_table
from boxlab.discovery.wording import to_precision
from boxlab.errors import InputError
from boxlab.reports.fit import FitPlots, moved
from boxlab.reports.folder import OutputFolder

X, GROUP, Y = "=cost $a^$ <script>", "-site/\\", '@y """'
ROWS = [[0.5 * i, ["_north", "=1+1", "長さ"][i % 3], 0.25 * i] for i in range(9)]
AGENTS = ["--with", "known_models.Bayesian", "--with", "known_models.Formula"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def words_in(address):
    svg = ElementTree.fromstring(base64.b64decode(address.partition(",")[2]))
    return [node.text for node in svg.iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    from boxlab.cli.discover import discover

    folder = tmp_path_factory.mktemp("report")
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([[X, GROUP, Y], *ROWS[:4], [1, "_north", ""], *ROWS[4:]])
    table = folder / "table.csv"
    discover(table, [Y], test=table, out=folder, agents=AGENTS[1::2], description="<b>Ours</b>")
    return folder


def test_the_page_needs_nothing_else_and_keeps_names_as_text(out):
    page = Page((out / "report.html").read_text(encoding="utf-8"))
    assert not {"script", "link", "b"} & {tag for tag, _ in page.tags}
    links = [given.get("src") or given.get("href") for _, given in page.tags]
    assert all(link.startswith(("data:", "#")) for link in filter(None, links))
    for part in [X, Y, "<b>Ours</b>", f"Heavy tails along {X}.", "p = 0.004", "1 of 2"]:
        assert part in page.text
    assert "9 used, 1 left out" in page.text
    assert re.search(r'Lowered the level.*-.*"level", 3\.0.*\+.*"level", 1\.0', page.text, re.S)
    fit = next(given["src"] for tag, given in page.tags if tag == "img")
    assert {X, Y, "_north", "=1+1", "formula", "held-out rows"} <= set(words_in(fit))
    assert json.loads((out / "results.json").read_text())["rows"] == 9


def test_the_cleaned_rows_hold_no_formula_and_read_back_the_same(out):
    with (out / "cleaned.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not [c for row in csv.reader(file) for c in row if c.startswith(tuple("=-+@"))]
    ours, theirs = (to_dataset(read_table(out / n), Y).data for n in ("cleaned.csv", "table.csv"))
    assert (ours.inputs, ours.x.tolist()) == (theirs.inputs, theirs.x.tolist())


@pytest.mark.pymc
def test_the_script_reads_what_was_fitted_without_boxlab(out):
    text, names = (out / "model.py").read_text(encoding="utf-8"), {"__name__": "model"}
    assert not re.search(r"(import|from) boxlab", text)
    exec(text, names := names | {"__file__": str(out / "model.py")})
    data, fitted = names["read_data"](), to_dataset(read_table(out / "table.csv"), Y).data
    assert np.column_stack([data[X], data[GROUP]]).tolist() == fitted.x.tolist()
    assert names["design"] == {X: (0, 4), GROUP: ["=1+1", "_north", "長さ"]}
    model = names["build"](data)
    assert model.rvs_to_values[model["y_obs"]].data.tolist() == fitted.y[:, 0].tolist()


@pytest.mark.pymc
def test_arviz_opens_the_posterior(out):
    import boxlab.compat  # noqa: F401, I001  (it loads ArviZ safely)
    import arviz as az

    saved = az.from_netcdf(str(out / "posterior.nc"))
    assert saved.posterior["a_b"].shape == (2, 100, 2)
    (observed,) = saved.observed_data.data_vars.values()
    assert (observed.attrs["column"], observed.line.values[3:5].tolist()) == (Y, [5, 7])
    # With a level known to 0.1, leaving a row out costs little.
    plug_in = -0.5 * np.sum((observed.values - 1) ** 2) - 4.5 * np.log(2 * np.pi)
    loo = az.loo(saved)
    assert (loo.elpd_loo if hasattr(loo, "elpd_loo") else loo.elpd) == pytest.approx(
        plug_in, abs=0.2
    )


@pytest.mark.parametrize(
    ("outcome", "label"),
    [
        (Column("y", "binary", 0, 1, ("dead", "alive")), "P(y = alive)"),
        (Column("y", "count", 0, 1, ("mild", "bad")), "mild"),
    ],
)
def test_graded_outcomes_are_drawn_as_probabilities(outcome, label):
    x = np.geomspace(0.001, 10, 30)[:, None]
    data = Dataset((Column("dose", "real", 0.001, 10),), (outcome,), x, (x > 1) * 1.0)
    gallery = next(FitPlots(Level(data, 0.5, 1), Line("y", 0.5), data, None).galleries(0))
    assert {label, "0.001", "10"} <= set(words_in(gallery.pictures[0].address))


def test_many_groups_get_a_curve_each():
    x = np.column_stack([np.repeat(np.arange(8.0), 3), np.tile([1.0, 2, 3], 8)])
    inputs = Column("rat", "category", levels=tuple("abcdefgh")), Column("day", "count", 1, 3)
    data = Dataset(inputs, (Column("y"),), x, x[:, 1:])
    gallery = next(FitPlots(Level(data, 2.0, 1), None, data, None).galleries(0))
    assert "for each rat" in gallery.caption
    assert {"day", "y"} <= set(words_in(gallery.pictures[0].address))


def test_a_large_table_is_drawn_lightly():
    x = np.random.default_rng(0).normal(size=(100_000, 1))
    data = Dataset((Column("x"),), (Column("y"),), x, x)
    gallery = next(FitPlots(Level(data, 0.0, 1), None, data, None).galleries(0))
    assert "1,000 of the 100,000 rows" in gallery.caption
    assert len(gallery.pictures[0].address) < 150_000


def test_a_row_moved_under_constant_noise_is_its_partial_residual():
    noise = np.random.default_rng(0).normal(size=(20_000, 1))
    y = np.array([0.3, -1.2, 40.0])
    shifted = moved(y, noise + np.zeros(3), noise + np.arange(3), np.random.default_rng(0))
    assert shifted == pytest.approx(y + np.arange(3), abs=0.01)


@pytest.mark.parametrize(
    ("value", "sd", "text"),
    [(161.74, 7.4, "161.7"), (123456, 2300, "123,500"), (1.23456e-9, 2e-12, "1.2346e-09")],
)
def test_a_parameter_is_shown_to_its_precision(value, sd, text):
    assert to_precision(value, sd) == text


def writing(**texts):
    return {name: lambda path, text=text: path.write_text(text) for name, text in texts.items()}


def contents(folder):
    return {p.name: p.read_text() for p in folder.iterdir() if p.name != ".boxlab-files.json"}


def test_a_rerun_replaces_only_its_own_files(tmp_path):
    (tmp_path / "notes").write_text("mine")
    OutputFolder(tmp_path, "ab").write(writing(a="1", b="1"))
    OutputFolder(tmp_path, "ab").write(writing(a="2"))
    assert contents(tmp_path) == {"a": "2", "notes": "mine"}
    with pytest.raises(InputError, match="is an input"):
        OutputFolder(tmp_path, "ab", [tmp_path / "a"])
    folder = OutputFolder(tmp_path, "ab")
    (tmp_path / "a").write_text("edited during the fit")
    with pytest.raises(InputError, match="has been edited"):
        folder.write(writing(a="3", b="3"))
    assert contents(tmp_path) == {"a": "edited during the fit", "notes": "mine"}


def test_a_failure_midway_leaves_the_earlier_files(tmp_path):
    def full(path):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    OutputFolder(tmp_path, "ab").write(writing(a="1", b="1"))
    with pytest.raises(InputError, match="No space left"):
        OutputFolder(tmp_path, "ab").write(writing(a="2") | {"b": full})
    assert contents(tmp_path) == {"a": "1", "b": "1"}


@pytest.mark.parametrize(
    ("name", "message"), [("", "not written by boxlab"), ("model.py", "a file")]
)
def test_a_clash_is_refused_before_the_fit(command, out, tmp_path, name, message):
    (tmp_path / "model.py").write_text("mine")
    result = command(
        "discover", out / "table.csv", "--target", Y, "--out", tmp_path / name, *AGENTS
    )
    assert (result.code, result.out, contents(tmp_path)) == (2, "", {"model.py": "mine"})
    assert message in result.err
