"""Protocols, sample sizes, run sheets and the page, against closed forms."""

import csv
import html
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import boxlab
from boxlab.design.planning import Batch
from boxlab.design.protocols import read_protocol, rules_like
from boxlab.design.requests import planner_for
from boxlab.design.rules import Rules
from boxlab.reports.advice import gain_text


def covariance(xs):
    """Of the `line`'s a and b."""
    rows = np.c_[np.ones(len(xs)), xs]
    return np.linalg.inv(np.eye(2) + rows.T @ rows / 0.25)


def gain(xs):
    return -np.linalg.slogdet(covariance(xs))[1] / 2


def at_the_ends(runs):
    return ([-1] * low + [2] * (runs - low) for low in range(runs + 1))


def fewest(is_enough):
    return next(n for n in range(1000) if any(map(is_enough, at_the_ends(n))))


@pytest.fixture(scope="module")
def lab(line):
    return boxlab.Lab(line, tolerance=0.02)


@pytest.fixture(scope="module")
def product(model_file):
    return model_file("""
        design = {"x": (0, 2), "lot": ["=1+1", "<b>é"]}
        outcome = "y"

        def model(x, lot):
            a, b = sample("a", dist.LogNormal(0, 0.3)), sample("b", dist.LogNormal(0, 0.3))
            shift = sample("shift", dist.Normal(0, 1).expand([2]))
            sample("y", dist.Normal(a * b * x + shift[lot], 0.5))
    """)


def test_a_protocol_is_scored_beside_ours(command, line, tmp_path):
    (plan := tmp_path / "plan.csv").write_text("x,n\n0,4\n0.5,4\n1,4\n")
    xs, sheet, page = [0] * 4 + [0.5] * 4 + [1] * 4, tmp_path / "runs.csv", tmp_path / "plan.html"
    (offered := tmp_path / "offered.csv").write_text("x\n-1\n0\n2\n")
    files = "--evaluate", plan, "--candidates", offered, "--run-sheet", sheet, "--out", page
    result = command("design", line, "--json", *files)
    own, ours = result.json["plan"], result.json["batch"]
    assert own["eig"] == pytest.approx(gain(xs), abs=0.02)
    sds = np.sqrt([*np.diag(covariance(xs)), covariance(xs).sum()])
    assert own["sd"] == pytest.approx(dict(zip(["a", "b", "total"], sds, strict=True)), rel=0.02)
    assert ours["eig"] == pytest.approx(max(map(gain, at_the_ends(12))), abs=0.03)
    assert own["saves"] == 12 - fewest(lambda other: gain(other) >= gain(xs))
    assert own["unidentified"] == []
    assert sorted(pd.read_csv(sheet)["x"]) == sorted(run["x"] for run in ours["designs"])
    assert f"saves {own['saves']} of your 12 runs" in page.read_text()


def test_nothing_is_saved_on_the_best_protocol(lab):
    assert lab.evaluate([-1, 2] * 6, candidates=[-1, 2]).saves == 0


def test_repeats_of_one_setting_tell_only_a_sum(lab):
    (gap,) = lab.evaluate([2] * 5, compare=False).unidentified
    assert (gap.names, gap.cause, gap.combinations) == (["a", "b", "total"], "design", ["a + 2*b"])
    (gap,) = lab.evaluate([0, 0.001], compare=False).unidentified
    assert (gap.names, gap.cause) == (["b"], "weak")


@pytest.mark.parametrize("runs", [1, 37, pytest.param(401, marks=pytest.mark.slow)])
def test_the_runs_for_a_normal_mean_are_exactly_the_closed_form(lab, runs):
    sd = (1 + runs / 0.25) ** -0.5
    found = lab.needed({"a": sd}, candidates=[0])
    assert (found.runs, found.between, len(found.batch.designs)) == (runs, (runs, runs), runs)
    assert [p.sd["a"] for p in found.curve] == pytest.approx(
        [(1 + p.runs / 0.25) ** -0.5 for p in found.curve]
    )
    assert (
        lab.needed({"a": sd * (1 - 1e-6)}, candidates=[0], replicates=2).runs == runs // 2 * 2 + 2
    )


def test_earlier_measurements_count_and_unequal_targets_share_the_runs(line):
    lab = boxlab.Lab(line, tolerance=0.02)
    for x, y in (0, 0.3), (1, 1.2):
        lab.tell(x, y)
    found = lab.needed({"a": 0.06, "b": 0.05}, candidates=[-1, 2])
    goal = np.array([0.06, 0.05]) ** 2
    assert found.runs == fewest(lambda xs: (np.diag(covariance([0, 1, *xs])) <= goal).all())
    now = covariance([0, 1])[0, 0] ** 0.5
    assert lab.needed({"a": 1.01 * now}).runs == 0
    assert lab.should_stop({"a": 1.05 * now})
    assert "not met yet" in lab.should_stop({"a": 0.95 * now}).reason
    best = gain([0, 1, 2]) - gain([0, 1])
    assert [bool(lab.should_stop(min_gain=best + step)) for step in (-0.1, 0.1)] == [False, True]


def test_a_precision_out_of_reach_names_its_cause(lab):
    with pytest.raises(boxlab.InputError, match=r"about 250,000 runs.*limit of 10,000"):
        lab.needed({"a": 0.001}, candidates=[0])
    with pytest.raises(boxlab.InputError, match="rules allow too few runs"):
        lab.needed({"b": 0.05}, candidates=[-1, 0, 2], repeats=False)
    with pytest.raises(boxlab.InputError, match=r"25 runs, which cost 50\. The budget is 10"):
        lab.needed({"a": 0.1}, candidates=[0], costs=[2], budget=10)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--precision a", "as NAME=SD"),
        ("--precision slope=1", "Unknown latent 'slope'"),
        ("--precision a=-1", "above 0"),
        ("--precision a=10%", "mean of a is about 0"),
        ("--replicates 2", "give its size"),
        ("--batch 4 --window x=1", "as NAME=LOW:HIGH:RUNS"),
        ("--batch 4 --spacing x", "as NAME=GAP"),
        ("--samples 3", "needs a number of subjects"),
        ("--evaluate filled.csv --run-sheet filled.csv", "is an input"),
        ("--run-sheet filled.csv", "may hold measurements"),
        ("--run-sheet nowhere/runs.csv", "no folder"),
        ("--out mine.html", "is no plan of boxlab's"),
        ("--out plan.pdf", "must end in"),
    ],
)
def test_a_mistake_gets_one_message(command, line, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    files = {"filled.csv": "run,x,y\n1,2.0,\n2,1.0,0.3\n", "mine.html": "<p>Mine"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = command("design", line, "--json", *options.split())
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
    assert words in result.err
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("x\n1\n2\n3\n6\n", [1, 2, 3, 6]),
        ("x,Replicates,y\n1,2,\n0,0,\n2,1,\n", [1, 1, 2]),
        ("x,replicate\n1,1\n1,2\n", [1, 1]),
        ("x,replicates\n1,1\n1,2\n", "may number the runs or count them"),
        ("x,n,count\n1,2,3\n", "could each count runs"),
        ("x,n\n1,2.5\n", "is not a number of runs"),
        ("x,n\n1,2\n,3\n", "incomplete row"),
        ("x\n", "not 0"),
    ],
)
def test_a_column_of_counts_is_honoured_only_if_it_is_plain(lab, tmp_path, text, read):
    (plan := tmp_path / "plan.csv").write_text(text)
    inquiry = lab.background().inquiry
    if isinstance(read, str):
        with pytest.raises(boxlab.InputError, match=read):
            read_protocol(plan, inquiry)
    else:
        assert [run["x"] for run in read_protocol(plan, inquiry).designs] == read


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_run_sheet_is_shuffled_safe_and_read_back(product, tmp_path, ending):
    lab, sheet = boxlab.Lab(product), tmp_path / f"runs.{ending}"
    runs = [{"x": x, "lot": lot} for x in (0, 1.229, 1.5, 150) for lot in ("=1+1", "<b>é")]
    orders = []
    for each in lab, lab, boxlab.Lab(product, seed=1):
        each.write_run_sheet(sheet, runs)
        orders.append(read_protocol(sheet, lab.background().inquiry).designs)
    assert runs != orders[0] == orders[1] != orders[2]
    assert sorted(orders[0], key=lambda run: (run["x"], run["lot"] != "=1+1")) == runs
    if ending == "csv":
        header, *rows = csv.reader(sheet.read_text("utf-8-sig").splitlines())
        assert header == ["run", "x", "lot", "y"]
        assert {(row[2], row[3]) for row in rows} == {("'=1+1", ""), ("<b>é", "")}
    else:
        assert set(pd.read_excel(sheet)["lot"]) == {"=1+1", "<b>é"}  # a formula would have no value


def test_a_filled_in_run_sheet_is_data(command, line, lab, tmp_path):
    lab.write_run_sheet(sheet := tmp_path / "runs.csv", [-1, 0, 1, 2])
    sheet.write_text(sheet.read_text().replace(",\n", ",0.4\n"))
    result = command("design", line, "--data", sheet, "--precision", "a=0.5", "--json").json
    assert (result["rows"], result["needed"], result["batch"]) == (4, 0, None)


@pytest.mark.slow
def test_a_product_is_named_and_no_number_of_runs_parts_it(product, tmp_path):
    lab = boxlab.Lab(product, tolerance=0.05)
    plan = boxlab.plan_study(lab, evaluate={"x": [0.5, 2], "lot": ["<b>é"] * 2, "n": [3, 3]})
    found = [(gap.names, gap.cause, gap.combinations) for gap in plan.protocol.unidentified]
    assert found == [(["a", "b"], "model", ["a*b"]), (["shift[0]"], "design", [])]
    plan.save(page := tmp_path / "plan.html")
    assert "<b>" not in page.read_text()
    assert html.escape("<b>é") in page.read_text()
    with pytest.raises(boxlab.InputError, match=r"not identified.*tell only a\*b"):
        lab.needed({"a": "5%"})
    # All runs go to one lot, at x = 0.
    assert lab.needed({"shift[1]": 0.1}).runs == math.ceil((100 - 1) / 4)


@pytest.mark.slow
def test_the_runs_for_a_poisson_rate_against_a_sum_over_outcomes(model_file):
    model = model_file("""
        design = {"hours": (0.1, 1)}
        outcome = "y"

        def model(hours):
            sample("y", dist.Poisson(hours * sample("rate", dist.Gamma(2, 1))))
    """)

    def expected_sd(runs):
        totals = np.arange(20_000)
        return stats.nbinom(2, 1 / (1 + runs)).pmf(totals) @ np.sqrt(2 + totals) / (1 + runs)

    right = next(runs for runs in range(30, 60) if expected_sd(runs) <= 0.2)
    found = boxlab.Lab(model, tolerance=0.05).needed({"rate": "10%"}, candidates=[0.5, 1])
    assert found.between[0] <= right <= found.between[1]
    assert found.runs == pytest.approx(right, abs=1)


@pytest.fixture(scope="module")
def population(model_file):
    return model_file("""
        design = {"dose": [1, 2], "t": [0, 1, 2]}
        outcome = "y"
        per_group = {"subject": ["eta"]}
        cost = lambda dose, t: dose

        def model(dose, t):
            mu, eta = sample("mu", dist.Normal()), sample("eta", dist.Normal(0, 0.5))
            sample("y", dist.Normal(dose * mu + eta + t, 0.3))
    """)


def test_subjects_are_read_from_schedules_and_stay_together(population, tmp_path):
    lab = boxlab.Lab(population)
    inquiry = lab.background().inquiry
    table = {"subject": [*"aabb"], "dose": [1, 1, 2, 2], "t": [0, 2, 1, 2]}
    protocol = read_protocol(table | {"subjects": [3, 3, 2, 2]}, inquiry)
    assert rules_like(protocol, inquiry.space, {}) == {"subjects": 5, "per_subject": ["dose"]}
    assert sum(map(planner_for(inquiry, None, Rules()).cost, protocol.designs)) == 14
    lab.write_run_sheet(tmp_path / "runs.csv", protocol)
    rows = pd.read_csv(tmp_path / "runs.csv")
    assert list(rows["subject"][::2]) == list(rows["subject"][1::2])
    assert sorted(rows.groupby("subject")["t"].agg(tuple)) == [(0, 2)] * 3 + [(1, 2)] * 2
    with pytest.raises(boxlab.InputError, match="Name it 'replicates' or 'subjects'"):
        read_protocol(table | {"n": [3, 3, 2, 2]}, inquiry)


def test_a_plan_names_the_subject_of_every_row_or_of_none(population, tmp_path):
    inquiry = boxlab.Lab(population).background().inquiry
    (plan := tmp_path / "plan.csv").write_text("subject,dose,t\na,1,0\n,1,2\nb,2,1\n")
    with pytest.raises(boxlab.InputError, match="Some rows have no subject"):
        read_protocol(plan, inquiry)
    plan.write_text("subject,dose,t\n,1,0\n,1,2\n")
    assert read_protocol(plan, inquiry).designs == [{"dose": 1, "t": 0}, {"dose": 1, "t": 2}]


@pytest.mark.slow
def test_measured_subjects_count_towards_the_subjects_needed(population):
    lab, run = boxlab.Lab(population, tolerance=0.02, num_particles=2048), {"dose": 1, "t": 0}
    for subject, y in zip("aabbcc", [0.3, 0.6, -0.2, 0.1, 0.9, 0.7], strict=True):
        lab.tell(run | {"subject": subject}, y)

    def sd(new):
        return (1 + (3 + new) / (0.5**2 + 0.3**2 / 2)) ** -0.5

    found = lab.needed({"mu": sd(2.5)}, samples=2, candidates=[run])
    assert (found.subjects, found.runs) == (3, 6)
    exact = [sd(point.runs / 2) for point in found.curve]
    assert [point.sd["mu"] for point in found.curve] == pytest.approx(exact, rel=0.03)


@pytest.mark.slow
def test_the_mean_of_a_few_groups_is_narrowed_and_not_called_unidentifiable(model_file):
    hierarchy = model_file("""
        design = {"site": range(3)}
        outcome = "y"

        def model(site):
            effects = sample("effects", dist.Normal(sample("mu", dist.Normal()), 1).expand([3]))
            sample("y", dist.Normal(effects[site], 0.5))
    """)
    found = boxlab.Lab(hierarchy, tolerance=0.05).evaluate([0, 1, 2] * 2, compare=False)
    assert found.sd["mu"] == pytest.approx((1 + 3 / (1 + 0.5**2 / 2)) ** -0.5, rel=0.03)
    (gap,) = found.unidentified
    assert gap.names == ["mu"]
    assert "can fully pin down mu: runs narrow it, but only so far" in gap.sentence


def test_a_gain_that_cannot_be_known_is_given_as_bounds():
    assert gain_text(Batch([], 3.1, 0.2, (2.7, 3.6)), True) == "between 2.70 and 3.60 nats"
    assert gain_text(Batch([], 3.1, 0.2, (2.7, math.inf)), True) == "at least 2.70 nats"
    assert gain_text(Batch([], 1234.5, 21.0), False) == "1234 ± 21"
