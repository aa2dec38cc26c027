"""A column means to a model what it would mean had pandas read it."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import boxlab
from boxlab.criticism.files import loading
from boxlab.criticism.fitted import Diagnostics

pytestmark = [pytest.mark.pymc, pytest.mark.slow]

ARMS = ["drug", "placebo", "sham"]
SCALE = np.array([3.0, 5.0, 7.0])


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), 12
    arm = np.resize([2, 0, 1], rows)
    columns = {
        "hz": rng.integers(50_000, 900_000, rows),
        "site": np.resize([0, 1, 1, 2], rows),
        "arm": np.array(ARMS)[arm],
        "code": arm,
        "alive": np.resize([True, False], rows),
        "y": rng.normal(size=rows),
    }
    return pd.DataFrame(columns)


@pytest.fixture(autouse=True)
def unsampled(monkeypatch):
    def ones(model, draws, seed, progress):
        chains = {rv.name: np.ones((1, 2)) for rv in model.free_RVs}
        return chains, Diagnostics(1, 2, None, None, 0)

    monkeypatch.setattr(loading, "sample_posterior", ones)
    monkeypatch.setattr(loading, "sample_prior", lambda *arguments: {})


def assert_mean(term, expected, frame):
    def build(data):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("b") * term(data), 1, observed=data["y"])
        return model

    found = loading.fit_model(build, frame).sample.log_likelihood[0]
    np.testing.assert_allclose(found, stats.norm.logpdf(frame["y"], np.asarray(expected, float)))


def scale_of(index):
    return pm.math.constant(SCALE)[index]


NUMBERS = {
    "shared square": (lambda d: pm.Data("f", d["hz"]) ** 2 / 1e11, lambda f: f**2 / 1e11),
    "squared, then shared": (lambda d: pm.Data("f", d["hz"] ** 2) / 1e11, lambda f: f**2 / 1e11),
    "fourth power": (lambda d: d["hz"] ** 4 / 1e23, lambda f: f**4 / 1e23),
    "reciprocal": (lambda d: 1e5 * d["hz"] ** -1, lambda f: 1e5 / f),
    "converted": (lambda d: 1e5 * np.asarray(d["hz"]) ** -1, lambda f: 1e5 / f),
    "filled": (lambda d: np.full_like(d["hz"], 0.5), lambda f: 0.5 + 0 * f),
    "as a Series": (lambda d: d["hz"].values / d["hz"].median(), lambda f: f / np.median(f)),
}


@pytest.mark.parametrize("name", NUMBERS)
def test_whole_numbers_are_numbers_beside_a_column_that_indexes(name, frame):
    term, expected = NUMBERS[name]
    mean = expected(frame["hz"].to_numpy(float)) + SCALE[frame["site"]]
    assert_mean(lambda d: term(d) + scale_of(pm.Data("g", d["site"])), mean, frame)


@pytest.mark.parametrize("held", [lambda column: column, lambda column: pm.Data("f", column)])
def test_one_column_is_both_an_index_and_a_number(held, frame):
    def term(data):
        hz = held(data["hz"])
        return scale_of(hz % 3) + hz * hz / 1e11 + 1e5 * hz**-1 + hz**4 / 1e23

    hz = frame["hz"].to_numpy(float)
    assert_mean(term, SCALE[frame["hz"] % 3] + hz**2 / 1e11 + 1e5 / hz + hz**4 / 1e23, frame)


def test_a_count_of_trials_is_also_a_number(frame):
    def build(data):
        with pm.Model() as model:
            n = pm.Data("n", data["hz"])
            pm.Binomial("k", n, 1e9 * pm.Uniform("b", 0, 2) / n**2, observed=data["k"])
        return model

    hz = frame["hz"]
    frame = frame.assign(k=(1e9 / hz).round())
    found = loading.fit_model(build, frame).sample.log_likelihood[0]
    np.testing.assert_allclose(found, stats.binom.logpmf(frame["k"], hz, 1e9 / hz**2), rtol=1e-6)


def test_an_integer_placeholder_does_not_overflow(frame, tmp_path):
    (tmp_path / "model.py").write_text(
        "import numpy as np, pymc as pm\n"
        "outcome = 'y'\n"
        "with pm.Model() as model:\n"
        "    hz = pm.Data('hz', np.array([1, 2]))\n"
        "    pm.Normal('y', pm.Normal('b') * hz**2 / 1e11, 1)\n"
    )
    found = loading.fit_model(tmp_path / "model.py", frame).sample.log_likelihood[0]
    np.testing.assert_allclose(found, stats.norm.logpdf(frame["y"], frame["hz"] ** 2 / 1e11))


LABELS = {
    "equal": lambda c: c == "placebo",
    "unequal": lambda c: (c != "placebo").astype(int).values,
    "isin": lambda c: c.isin(["drug", "sham"]),
    "np.isin": lambda c: np.isin(c, ["drug", "sham"]),
    "map": lambda c: c.map({"drug": 2.0, "placebo": 0.0, "sham": -1.0}),
    "str": lambda c: c.str.startswith("s"),
    "loop": lambda c: np.array([label == "sham" for label in c]),
    "lookup": lambda c: np.array([{"drug": 4, "placebo": 5, "sham": 6}[label] for label in c]),
    "category": lambda c: c.astype("category").cat.codes,
    "text": lambda c: c.astype(str) == "drug",
    "slice": lambda c: np.r_[False, c.to_numpy()[1:] == "drug"],
}
CONVERTED = {
    "asarray": lambda c: np.asarray(c) == "placebo",
    "Series": lambda c: pd.Series(c) == "placebo",
    "Categorical": lambda c: pd.Categorical(c, categories=ARMS[::-1]).codes,
    "dummies": lambda c: pd.get_dummies(c)["sham"],
}


@pytest.mark.parametrize("name", LABELS | CONVERTED)
def test_labels_are_text(name, frame):
    use = (LABELS | CONVERTED)[name]
    mean = np.asarray(use(frame["arm"]), float) + SCALE[frame["site"]]
    assert_mean(lambda d: np.asarray(use(d["arm"]), float) + SCALE[d["site"]], mean, frame)


def test_labels_that_index_are_still_text(frame):
    def total(column):
        return sum(
            2.0**-k * np.asarray(use(column), float) for k, use in enumerate(LABELS.values())
        )

    mean = total(frame["arm"]) + SCALE[frame["code"]]
    assert_mean(lambda d: total(d["arm"]) + scale_of(d["arm"]), mean, frame)


@pytest.mark.parametrize(
    "use",
    [
        *(CONVERTED[name] for name in ("asarray", "Series", "Categorical")),
        lambda c: np.isin(np.array(c), ["drug"]),
        lambda c: [label != "drug" for label in np.asarray(c)],
        lambda c: pd.DataFrame({"arm": c})["arm"].isin(["drug"]),
    ],
)
def test_labels_that_index_and_lose_their_text_are_refused(use, frame):
    with pytest.raises(boxlab.InputError, match="uses 'arm' as an index"):
        assert_mean(lambda d: np.asarray(use(d["arm"]), float) + scale_of(d["arm"]), 0, frame)


def test_labels_may_be_converted_to_index(frame):
    assert_mean(lambda d: scale_of(np.asarray(d["arm"])), SCALE[frame["code"]], frame)


@pytest.mark.parametrize(
    "use",
    [
        lambda c: c == 1,
        lambda c: c > 0,
        lambda c: 2.0 * c,
        lambda c: pm.Data("arm", c),
        lambda c: np.where(c, 1.0, 3.0),
        lambda c: np.isin(c, [0, 2]),
        lambda c: c.astype(float),
        lambda c: np.eye(c.max() + 1)[c] @ SCALE,
    ],
)
def test_labels_are_their_positions(use, frame):
    with pm.Model():
        expected = pm.math.constant(0.0) + use(frame["code"].to_numpy())
    assert_mean(lambda d: use(d["arm"]), expected.eval(mode="FAST_COMPILE"), frame)


def test_true_and_false_can_be_negated(frame):
    assert_mean(lambda d: ~d["alive"], ~frame["alive"], frame)
