import numpy as np
import pytest
from scipy import stats

from boxlab.core.criticism import Critic, Criticism, Finding
from boxlab.criticism.planted import FAMILIES, FAULTS, MODELS, make_case, score_critics
from boxlab.criticism.predictive import PredictiveCritic
from boxlab.errors import InputError


@pytest.mark.parametrize("fault", FAULTS)
def test_each_kind_of_fault_is_named_first(fault):
    sample = make_case(1, fault, FAULTS[fault].models[0], rows=100, layout="shuffled").sample
    first = PredictiveCritic().criticise(sample, 0).findings[0]
    assert first.name == FAULTS[fault].name
    assert set(first.inputs) == set(FAULTS[fault].inputs)


def test_sound_tables_of_every_model_seldom_raise_an_alarm():
    samples = [make_case(seed, None, model, 30).sample for model in MODELS for seed in (1, 2)]
    assert sum(bool(PredictiveCritic().criticise(s, 0).findings) for s in samples) <= 2


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_draws_from_its_own_density(name):
    family = FAMILIES[name]
    extra = np.log([usual for _, usual in family.extra])
    drawn = family.draw(np.random.default_rng(0), np.full(5000, 0.7), extra)
    if family.column.kind == "real":
        grid, step = np.linspace(0.001 if name == "gamma" else -30, 30, 6000, retstep=True)
    else:
        grid, step = np.arange((family.column.high or 60) + 1.0), 1.0
    below = np.cumsum(np.exp(family.log_density(grid, 0.7, extra))) * step
    assert below[-1] == pytest.approx(1, abs=1e-3)
    np.testing.assert_allclose(stats.ecdf(1.0 * drawn).cdf.evaluate(grid), below, atol=0.025)


def test_the_quick_posterior_matches_quadrature():
    sample = make_case(2, model="poisson", rows=12).sample
    draws = np.column_stack(list(sample.parameters.values()))
    grids = np.linspace(*(draws.mean(axis=0) + k * draws.std(axis=0) for k in (-6, 6)), 25).T
    points = np.stack(np.meshgrid(*grids), axis=-1).reshape(-1, 3)
    rates = np.exp(points[:, :1] + points[:, 1:] @ sample.data.x[:, :2].T)
    weights = stats.poisson.pmf(sample.data.y[:, 0], rates).prod(axis=1)
    weights *= stats.norm.pdf(points, 0, 3).prod(axis=1)
    mean = np.average(points, axis=0, weights=weights)
    spread = np.sqrt(np.average((points - mean) ** 2, axis=0, weights=weights))
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / spread, 0, atol=0.12)
    np.testing.assert_allclose(draws.std(axis=0), spread, rtol=0.1)


def test_crying_wolf_scores_badly():
    class Alarmist(Critic):
        def criticise(self, sample, seed):
            return Criticism([Finding(f.name, 0.0, "", 0.0, "y", ("x",)) for f in FAULTS.values()])

    score = score_critics({"wolf": Alarmist()}, sound=2, each_fault=1)["wolf"]
    assert (score.false_alarms(), score.found()) == (1, 1)
    assert [fault for fault in FAULTS if score.named(fault)] == ["curve", "wave"]


def test_a_critic_may_be_given_by_name():
    critics = {"strict": {"name": "predictive", "level": 1e-6}, "usual": "predictive"}
    scores = score_critics(critics, sound=1, each_fault=0)
    assert (scores["strict"].false_alarms(), len(scores["usual"].trials)) == (0, 1)
    with pytest.raises(InputError, match="Did you mean 'predictive'"):
        score_critics({"mine": "predictiv"})


def test_a_fault_that_a_model_cannot_have_is_refused():
    with pytest.raises(InputError, match="Unknown model 'normal'"):
        make_case(0, "zeros", "normal")
