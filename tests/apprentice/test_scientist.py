import sys

import numpy as np
import pytest
from commands import events_in
from players import answer, last, observe
from scipy import stats
from scipy.integrate import quad
from scripted_server import ScriptedServer

from boxlab import Box, Briefing, Column, Index, Real
from boxlab.agents.designers import PoolDesigner
from boxlab.agents.scientist import Scientist
from boxlab.core.metrics import SquaredError
from boxlab.core.modelling import FittedModel, Modeller
from boxlab.core.reading import count_words
from boxlab.core.space import Observation
from boxlab.design.eig.draws import pool_gain
from boxlab.inference.average import Pool


class Line(FittedModel):
    """y = slope * x + unit noise, with the given draws of the slope."""

    summary = source = "a line"
    details = {}  # noqa: RUF012
    weight = 0.5

    def __init__(self, slopes):
        self.slopes, self.draw_count = slopes, len(slopes)

    def predict(self, x):
        return self.slopes[:, None, None] * x

    def simulate(self, x, draws, seed):
        means = self.predict(x)[draws]
        return means + np.random.default_rng(seed).normal(size=means.shape)

    def log_likelihood(self, x, y, draws):
        return stats.norm.logpdf(y[:, None], self.predict(x)[draws]).sum(axis=-1)


class Lines(Modeller):
    def fit(self, data, seed, progress=None):
        return [Line(2 + stats.norm.ppf((np.arange(256) + 0.5) / 256))]


def scientist(space, designer="pool", **more):
    agent = Scientist(f"{__name__}:Lines", designer)
    agent.begin(Briefing("", 9, 0, space, space.columns, (Column("y"),), SquaredError(), **more))
    return agent


@pytest.fixture(autouse=True)
def importable(monkeypatch, request):
    monkeypatch.setitem(sys.modules, __name__, request.module)


def test_the_gain_about_parameters_is_the_linear_gaussian_one():
    x, line = np.array([[0.0], [0.5], [3.0]]), Line(stats.norm.ppf((np.arange(512) + 0.5) / 512))
    rng = np.random.default_rng(0)
    gain = np.mean([pool_gain(line, x, rng, 512) for _ in range(8)], axis=0)  # each is ± 0.02
    assert gain == pytest.approx(0.5 * np.log1p(x[:, 0] ** 2), abs=0.02)


def test_the_gain_counts_which_model_is_true():
    def mixture(y):
        return (stats.norm.pdf(y, -1) + stats.norm.pdf(y, 1)) / 2

    exact = quad(lambda y: -mixture(y) * np.log(mixture(y)), -9, 9)[0] - stats.norm.entropy()
    pool = Pool([Line(np.full(1024, slope)) for slope in (-1.0, 1.0)])
    gain = pool_gain(pool, np.ones((1, 1)), np.random.default_rng(0), 1024)
    assert gain == pytest.approx(exact, abs=0.02)


def test_the_designer_spreads_out_and_then_goes_where_it_learns_most():
    agent, seen = scientist(Box(x=Real(0, 4))), []
    for _ in range(6):
        x = agent.propose(seen, None)
        seen.append(Observation(x, 0.0, (x,), (0.0,)))
    assert sorted(s.design for s in seen[:5]) == pytest.approx([0, 1, 2, 3, 4], abs=0.2)
    assert seen[-1].design > 3
    assert isinstance(agent.designer, PoolDesigner)
    assert not agent.model_informed


def test_a_fixed_outcome_is_not_asked_for_twice():
    agent = scientist(Box(case=Index(5)), {"name": "pool", "opening": 0}, fixed_outcomes=True)
    assert agent.propose([Observation(4, 1.0, (4.0,), (1.0,))], None) == 3


@pytest.mark.parametrize("limit", [14, 200])
def test_an_explanation_holds_as_many_predictions_as_fit(limit):
    text = scientist(Box(x=Real(0, 4))).explain([], "", limit)
    assert count_words(text) <= limit
    assert "0.0: 0\n" in text
    assert text.endswith("4.0: 8")


PROGRAM = """Here it is.
```python
# Model: binomial with a constant hazard
import pymc as pm

def build(data):
    with pm.Model() as model:
        t = pm.MutableData("t", data["time"])
        infection = pm.TruncatedNormal("infection", 1, 1, lower=0, upper=2)
        pm.Binomial("y_obs", 50, 1 - pm.math.exp(-infection * t), observed=data["infected"])
    return model
```"""


@pytest.mark.pymc
@pytest.mark.slow
def test_a_language_model_writes_repairs_designs_and_explains(command, tmp_path):
    def script(body):
        if "statistician" in body["messages"][0]["content"]:
            return PROGRAM if "corrected" in last(body) else PROGRAM.replace("math.exp", "expo")
        if "<observe>" in last(body):
            return observe(1)
        return answer(1) if "<answer>" in last(body) else "The rate is near 1."

    with ScriptedServer(script) as server:
        result = command(
            *("run", "envs=death_process_infection", "agents=apprentice", "exp=oed,discovery"),
            *("agents.proposer={name: llm, programs: 1}", "agents.designer=llm", "agents.rounds=1"),
            *(f"llms.base_url={server.url}", "exp.num_experiments=[0,2]", "exp.regret=false"),
            *("--parallel=1", "--out", tmp_path, "--json"),
        )
    estimated, explained = result.json["episodes"]
    assert estimated["status"] == explained["status"] == "ok", estimated["reason"]
    assert estimated["model"] == "binomial with a constant hazard"
    assert explained["explanation"] == "The rate is near 1."
    asked = list(map(last, server.requests))
    assert 'named "infection"' in asked[0]
    assert "expo" in asked[1]
    assert any("posterior means" in text and "<observe>" in text for text in asked)
    assert any("posterior means" in text and "A novice" in text for text in asked)

    (events,) = (
        e for e in map(events_in, tmp_path.iterdir()) if e[0]["config"] == estimated["config"]
    )
    counts = [event["outcome"] for event in events if event["event"] == "experiment"]
    rates = np.linspace(1e-6, 2, 4000)
    weights = stats.norm.pdf(rates, 1) * np.prod(
        [stats.binom.pmf(count, 50, -np.expm1(-rates)) for count in counts], axis=0
    )
    assert events[-2]["answers"][0] == pytest.approx([weights @ rates / weights.sum()], abs=0.03)
