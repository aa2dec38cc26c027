"""The loop, with a scripted proposer and critic."""

import sys

import numpy as np
import pytest
from commands import events_in

from boxlab.agents.apprentice.modeller import Apprentice
from boxlab.core.criticism import Critic, Criticism, Finding
from boxlab.core.data import Column, Dataset
from boxlab.core.modelling import Proposal, Proposer
from boxlab.errors import BoxlabError, InputError, Interrupted

X = np.linspace(-2, 2, 14)[:, None]
DATA = Dataset((Column("x"),), (Column("y"),), X, np.random.default_rng(0).normal(1 + 2 * X))
SOURCE = """
import pymc as pm

def build(data):
    with pm.Model() as model:
        x = pm.Data("x", data["x"])
        y = pm.Data("y", data["y"])
        level = pm.Normal("level", 0.0, 2.0)
        slope = pm.Normal("slope", 0.0, 2.0)
        pm.Normal("y_obs", level + slope * x, 1.0, observed=y, shape=y.shape)
    return model
"""
LINE = Proposal(SOURCE, "line", "Freed the slope.")
FLAT = Proposal(SOURCE.replace('"slope", 0.0, 2.0', '"slope", 0.0, 0.01'), "flat")
WIDE = Proposal(SOURCE.replace("x, 1.0", "x, 1.6"), "wide")
BROKEN = Proposal(SOURCE.replace("slope * x", "typo"), "broken")


class Scripted(Proposer):
    def __init__(self, *rounds):
        self.rounds, self.told = rounds, []

    def propose(self, round):
        self.told.append(round)
        return self.rounds[round.number] if round.number < len(self.rounds) else []


class Misfit(Critic):
    calls_per_round = 2

    def __init__(self, chat, limit=2.0):
        self.chat, self.limit, self.calls = chat, limit, 0

    def criticise(self, sample, seed):
        self.calls += 1
        miss = float((sample.replicates.mean(axis=0) - sample.data.y).std())
        return Criticism([Finding("residual_shape", 0.01, "", miss)] if miss > self.limit else [])


@pytest.mark.pymc
def test_each_round_hears_of_the_best_so_far_and_of_its_faults():
    proposer, critic = Scripted([BROKEN, FLAT, WIDE], [FLAT, LINE], [WIDE]), Misfit(None)
    apprentice = Apprentice(proposer, critic, rounds=9, finalists=1)
    models = apprentice.fit(DATA, seed=0)
    best, *others = own = [model for model in models if model.fits[0].sandboxed]
    assert best is models[0]
    assert [model.summary for model in own] == ["line", "wide", "flat"]
    references = [model.summary.split(", ")[1] for model in models if model not in own]
    assert references == ["regularised", "constant"]
    heard = [[each.proposal.summary for each in told.best] for told in proposer.told]
    assert heard == [[], ["flat"], ["line", "flat"], ["line", "wide", "flat"]]
    assert [len(told.criticism.findings) for told in proposer.told[1:]] == [1, 0, 0]
    assert critic.calls == 2
    changes = [(one.summary, one.change) for one in best.revisions]
    assert changes == [("flat", ""), ("line", LINE.change), ("line", "No new program did better.")]
    assert "typo" in best.details["dropped"][0]
    assert any("dropped: 1" in caution for caution in best.cautions)

    differences = others[0].elpd_by_row - best.elpd_by_row
    assert others[0].elpd_diff == pytest.approx(differences.sum())
    assert others[0].elpd_diff_se == pytest.approx(14**0.5 * differences.std(ddof=1))
    assert sum(model.weight for model in models) == pytest.approx(1)
    assert len(apprentice.pool(models).members) == 5
    # Two programs of one size have the same prior, and so differ as their elpds do.
    assert np.log(best.weight / others[0].weight) == pytest.approx(-others[0].elpd_diff, abs=0.1)
    assert best.validation.nlpd > -max(model.elpd_loo for model in models) / 14

    draws = best.parameter_draws()
    mean = draws["level"][..., None] + draws["slope"][..., None] * X[:, 0]
    terms = -np.square(DATA.y[:, 0] - mean) / 2 - np.log(2 * np.pi) / 2
    np.testing.assert_allclose(best.pointwise_log_likelihood(), terms, rtol=1e-6)


@pytest.mark.pymc
@pytest.mark.parametrize(
    ("step", "kept"),
    [
        ("Sampling flat", []),
        ("Sampling line", ["flat"]),
        ("Criticising line", ["line", "flat"]),
        ("Sampling wide", ["line", "flat"]),
    ],
)
def test_ctrl_c_hands_on_the_programs_fitted_so_far(step, kept):
    def progress(message):
        if message == step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        Apprentice(Scripted([FLAT, LINE], [WIDE]), Misfit(None)).fit(DATA, 0, progress)
    assert isinstance(caught.value, Interrupted) == bool(kept)
    if kept:
        models = caught.value.result
        assert [model.summary for model in models if model.fits[0].sandboxed] == kept
        assert [revision.summary for revision in models[0].revisions] == kept[:1]
        assert sum(model.weight for model in models) == pytest.approx(1)


class Impatient(Proposer):
    def propose(self, round):
        if round.number:
            raise KeyboardInterrupt
        (x,), (y,) = round.data.inputs, round.data.outcomes
        source = SOURCE.replace('["x"]', f'["{x.name}"]').replace('["y"]', f'["{y.name}"]')
        return [Proposal(source, "line")]


@pytest.mark.pymc
def test_ctrl_c_in_an_episode_stops_the_run_and_scores_nothing(
    command, tmp_path, monkeypatch, request
):
    monkeypatch.setitem(sys.modules, "impatient", request.module)
    result = command(
        *("run", "envs=dugongs_direct", "agents=apprentice", "agents.designer=random"),
        *("agents.proposer=impatient:Impatient", "agents.critic=null", "exp.num_experiments=[2]"),
        *("exp.regret=false", "envs.num_evals=2", "seed=1,2", "--out", tmp_path),
    )
    (events,) = map(events_in, tmp_path.glob("*.jsonl"))
    assert result.code == 130
    assert events[-1]["event"] == "experiment"
    assert not any("answers" in event for event in events)


def test_a_search_with_no_program_says_why():
    with pytest.raises(BoxlabError, match=r"No program could be fitted to 'y'\. None was proposed"):
        Apprentice(Scripted(), critic=None).fit(DATA, seed=0)


def test_parts_are_built_by_name_with_their_options_and_the_language_model():
    chat = object()
    apprentice = Apprentice(critic={"name": f"{__name__}:Misfit", "limit": 5}, rounds=4, chat=chat)
    assert (apprentice.critic.chat, apprentice.critic.limit) == (chat, 5)
    assert (apprentice.calls_per_fit, Apprentice(chat=chat).calls_per_fit) == (8, 0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"proposer": "gramar"}, "Did you mean 'grammar'"),
        ({"proposer": None}, "must be a name"),
        ({"proposer": f"{__name__}:Misfit"}, "is not a Proposer"),
        ({"critic": {"name": "predictive", "levle": 0.1}}, "Did you mean 'level'"),
        ({"critic": f"{__name__}:Misfit"}, "needs a language model"),
        ({"rounds": 0}, "rounds must be"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    with pytest.raises(InputError, match=words):
        Apprentice(**options)
