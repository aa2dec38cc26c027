import sys

import numpy as np
import pytest
from commands import events_in
from players import answer, last, observe
from scipy import stats
from scripted_server import ScriptedServer

import boxlab
from boxlab import Box, Briefing, Column, Index, Real
from boxlab.agents.designers import PoolDesigner
from boxlab.agents.explaining import model_notes
from boxlab.agents.notebook import Entry
from boxlab.agents.scientist import Scientist
from boxlab.core.agent import Question
from boxlab.core.data import Dataset
from boxlab.core.metrics import SquaredError
from boxlab.core.modelling import FittedModel, Modeller, ParameterSummary
from boxlab.core.reading import count_words
from boxlab.core.space import Observation
from boxlab.goals import Predict


class Line(FittedModel):
    """y = slope * x + unit noise, with the given draws of the slope."""

    summary = source = "a line"
    details = {}  # noqa: RUF012
    weight = 0.5

    def __init__(self, slopes, data):
        self.slopes, self.draw_count, self.data = slopes, len(slopes), data

    def predict(self, x):
        return self.slopes[:, None, None] * x

    def simulate(self, x, draws, seed):
        means = self.predict(x)[draws]
        return means + np.random.default_rng(seed).normal(size=means.shape)

    def log_likelihood(self, x, y, draws):
        return stats.norm.logpdf(y[:, None], self.predict(x)[draws]).sum(axis=-1)


class Lines(Modeller):
    def fit(self, data, seed, progress=None):
        return [Line(2 + stats.norm.ppf((np.arange(256) + 0.5) / 256), data)]

    def update(self, earlier, data, seed, rough=False):
        (model,) = self.fit(data, seed)
        model.history = [*(earlier[0].history if earlier else ()), (len(data), rough)]
        return [model]


class Steps(Line):
    """A level of its own in each unit interval."""

    def predict(self, x):
        return self.slopes[:, x[:, 0].astype(int).clip(0, 3), None]


class Stairs(Modeller):
    def fit(self, data, seed, progress=None):
        return [Steps(np.random.default_rng(0).normal(size=(256, 4)) * [9, 1, 1, 1], data)]


def scientist(space, designer="pool", modeller="Lines", **more):
    agent = Scientist(f"{__name__}:{modeller}", designer)
    agent.begin(Briefing("", 9, 0, space, space.columns, (Column("y"),), SquaredError(), **more))
    return agent


@pytest.fixture(autouse=True)
def importable(monkeypatch, request):
    monkeypatch.setitem(sys.modules, __name__, request.module)


def test_the_designer_spreads_out_and_then_goes_where_it_learns_most():
    agent, seen = scientist(Box(x=Real(0, 4))), []
    for _ in range(6):
        x = agent.propose(seen, None)
        seen.append(Observation(x, 0.0, (x,), (0.0,)))
    gaps = np.diff([0, *sorted(s.design for s in seen[:5]), 4])
    assert 0.15 < gaps.min() < gaps.max() < 1.5
    assert seen[-1].design > 3
    assert isinstance(agent.designer, PoolDesigner)
    assert not agent.model_informed


def test_a_fixed_outcome_is_not_asked_for_twice():
    agent = scientist(Box(case=Index(5)), {"name": "pool", "opening": 0}, fixed_outcomes=True)
    assert agent.propose([Observation(4, 1.0, (4.0,), (1.0,))], None) == 3


def test_a_line_is_not_measured_only_at_its_end():
    agent, seen = scientist(Box(x=Real(0, 4)), {"name": "pool", "opening": 0}), []
    for _ in range(20):
        x = agent.propose(seen, None)
        seen.append(Observation(x, 0.0, (x,), (0.0,)))
    designs = np.array([each.design for each in seen])
    assert designs.mean() > 2.4  # the EIG alone would put all at 4
    assert np.histogram(designs, [1.5, 2.5, 3.3, 4])[0].min() >= 2


@pytest.mark.parametrize("asked", [1, 2, 3])
def test_the_designer_measures_what_will_be_asked_and_not_what_it_knows_least(asked):
    designer = {"name": "pool", "opening": 0}
    agent = scientist(Box(x=Real(0, 4)), designer, "Stairs", predict_at=[(asked + 0.5,)])
    assert asked <= agent.propose([], None) <= asked + 1


def test_the_briefing_has_inputs_like_the_questions_but_not_those():
    goal = Predict(boxlab.make("location_finding", seed=3))
    asked = np.array([question.inputs for question, _ in goal.questions(100)])
    likely = np.array(goal.briefing(9, False).predict_at)
    assert stats.kstest(likely.ravel(), "norm").pvalue > 0.01  # the design box is uniform
    assert len(set(map(tuple, asked)) & set(map(tuple, likely))) <= 2


def test_each_fit_goes_on_from_the_last_and_a_fixed_outcome_counts_once():
    agent = scientist(Box(case=Index(5)), {"name": "pool", "opening": 1}, fixed_outcomes=True)
    seen = []
    for _ in range(7):
        case = agent.propose(seen, None)
        seen.append(Observation(case, 1.0, (float(case),), (1.0,)))
    agent.answer(seen, [Question("", (1.0,))])
    assert sorted(each.design for each in seen[:5]) == [0, 1, 2, 3, 4]
    history = [(1, True), (2, True), (3, True), (4, True), (5, False)]
    assert agent._notebook.latest.models[0].history == history


@pytest.mark.parametrize(
    ("draws", "seen", "mean"),
    [
        (np.r_[np.linspace(9, 11, 997), [1e12] * 3], 10, 10),
        (stats.lognorm.ppf((np.arange(4000) + 0.5) / 4000, 0.8), 1, np.exp(0.32)),
        (np.r_[np.zeros(97), [50] * 3], 50, 1.5),
    ],
    ids=["wild", "skewed", "rare but seen"],
)
def test_only_wild_draws_are_kept_from_the_mean(draws, seen, mean):
    data = Dataset((Column("x"),), (Column("y"),), np.ones((1, 1)), np.full((1, 1), seen, float))
    (found,) = Entry(data, [], Line(draws, data)).answers(np.ones((1, 1)), SquaredError())
    assert found == pytest.approx([mean], rel=0.005)


def test_an_equation_is_explained_with_its_estimates(monkeypatch):
    monkeypatch.setattr(Line, "equation", "y = slope * x")
    monkeypatch.setattr(Line, "estimates", [ParameterSummary("slope", 2.0, 1.0, 0.04, 3.96)])
    agent = scientist(Box(x=Real(0, 4)))
    assert "y = slope * x\nwhere slope = 2\n" in agent.explain([], "", 200)
    assert "a line" in agent.explain([], "", 20)
    notes = model_notes(agent._notebook.latest)
    assert "y = slope * x" in notes
    assert "slope: 2 (0.04 to 3.96)" in notes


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
