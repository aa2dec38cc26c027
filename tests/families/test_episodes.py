"""The drawn worlds, and the agents on them and on a file of systems."""

import json

import numpy as np
import pytest

from boxlab.envs import dynamical_systems, rate_laws
from boxlab.envs.odebench import OdeBench
from boxlab.formulas import parse
from boxlab.goals.law import RecoverLaw
from boxlab.goals.system import RecoverSystem
from boxlab.reports.comparison import scores_sheet
from boxlab.runner.scores import EpisodeScores, sections
from boxlab.suites.families.prior import Laws, Systems
from boxlab.suites.laws.bench import Bench, compare_with_truth
from boxlab.suites.systems.bench import SystemBench

SPRING = "x_0' = x_1; x_1' = -2.0*x_0 - 0.3*x_1"


@pytest.fixture
def few_forms(monkeypatch):
    """Every twelfth form, so that a whole episode is quick."""
    for module in (rate_laws, dynamical_systems):
        whole = module.prior()
        small = type(whole)(whole.variables, whole.constants, whole.forms[::12])
        monkeypatch.setattr(module, "prior", lambda small=small: small)


def events_in(folder, kind):
    lines = (line for path in folder.rglob("*.jsonl") for line in path.read_text().splitlines())
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def test_the_seed_draws_the_form_and_some_inputs_are_idle():
    laws = [rate_laws.RateLaws().make("drawn", seed).entry.problem for seed in range(30)]
    assert rate_laws.RateLaws().make("drawn", 3).entry.problem == laws[3]
    assert {law.tag for law in laws} == set(rate_laws.KINETICS)
    assert {len(law.law.symbols) for law in laws} == {2, 3, 4}
    systems = [dynamical_systems.DynamicalSystems().make("drawn", s).problem for s in range(30)]
    assert {system.topic for system in systems} == set(dynamical_systems.COUPLINGS)


@pytest.mark.parametrize("seed", range(3))
def test_the_belief_models_what_the_simulator_does(seed):
    """At L4, where the order of the variables is not the prior's."""
    prior, rng = dynamical_systems.prior(), np.random.default_rng(seed)
    setup = dynamical_systems.DynamicalSystems(level="L4", noise=0.001).make("drawn", seed)
    bench, form = SystemBench(setup), rng.integers(len(prior.forms), size=1)
    family = Systems(prior, 0.001, bench.times, [list(bench.truth).index(s) for s in "xy"])
    z, start = rng.standard_normal((1, family.dim)), {"x": 3.0, "y": 0.4}
    rates = dict(zip("xy", prior.member(form[0], z[0]), strict=True))
    bench.truth = {state: rates[state] for state in bench.truth}
    readings = family.standard(bench.measure([start[state] for state in bench.truth]).ravel())
    assert np.abs(family.predict(form, z, np.array([[3.0, 0.4]]), False)[0] - readings).max() < 4


def test_the_slopes_are_those_of_the_predictions():
    laws = Laws(rate_laws.prior(), 0.01), [[2, 3, 0.5, 7, 1, 0.1, 300.0]]
    systems = Systems(dynamical_systems.prior(), 0.001, np.array([0.5, 2]), [0, 1]), [[3, 0.4]]
    for family, designs in (laws, systems):
        rng, designs = np.random.default_rng(0), np.array(designs)
        forms = rng.permutation(len(family.log_priors))[:40]
        z, step = rng.standard_normal((2, 40, family.dim))
        up, down = (family.predict(forms, z + s * step, designs, False)[0] for s in (1e-3, -1e-3))
        slopes = (family.predict(forms, z, designs, True)[1] @ step[..., None])[..., 0]
        assert (up - down) / 2e-3 == pytest.approx(slopes, rel=2e-3, abs=2)


def test_only_a_model_informed_agent_gets_the_prior():
    law = RecoverLaw(rate_laws.RateLaws().make("drawn", 1))
    system = RecoverSystem(dynamical_systems.DynamicalSystems().make("drawn", 1))
    for task in (law, system):
        assert task.briefing(3, False).forms is None
        assert task.briefing(3, True).forms.rivals()[0][1] < 0.02


@pytest.mark.slow
def test_a_weightless_draw_far_in_the_tail_spoils_no_gain(run):
    keys = "envs=rate_laws", "agents=random", "exp.num_experiments=3", "exp.regret=false"
    (episode,) = run(*keys).json["episodes"]
    assert 10 < episode["eig"] < 20


def test_a_drawn_laws_error_is_the_share_that_is_not_predicted():
    setup = rate_laws.RateLaws().make("drawn", 1)
    truth, task = Bench(setup).truth, RecoverLaw(setup)
    errors = [task.score_answers([f"{k}*{truth}"], [])["error"] for k in (1.04, 1.06)]
    assert errors == [0, 1]
    assert task.score_answers([None], [])["error"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "budget"), [("rate_laws", 7), ("dynamical_systems", 2)])
def test_the_oracle_finds_the_form_with_less_regret(
    few_forms, run, command, tmp_path, suite, budget
):
    keys = f"envs={suite}", "envs.level=L4", f"exp.num_experiments={budget}"
    oracle, random = run(*keys, "agents=oracle,random").json["episodes"]
    assert oracle["model_informed"]
    assert oracle["details"]["structure"] == "equivalent"
    assert oracle["details"].get("predicted") == 1 or oracle["details"]["prediction"]["passed"] == 1
    assert oracle["eig"] > random["eig"]
    assert oracle["regret"] < random["regret"] / 3
    for step in events_in(tmp_path / "runs", "experiment"):
        assert step["regret"] == pytest.approx(step["best_eig"] - step["eig"])
        assert step["regret"] >= 0
    report = command("report", tmp_path / "runs")
    assert report.code == 0
    assert suite in report.out


def test_the_seeds_of_a_drawn_suite_are_not_tries_at_one_problem(saved, spring):
    def solved(suite):
        config = {"envs": {"env_params": suite.deciding()}}
        (name,) = suite.problems()
        scores = [
            EpisodeScores("suite", "a", seed, "ok", solved=True, problem=name, config=config)
            for seed in range(5)
        ]
        return scores_sheet(*sections(scores)).rows[0][-1]

    assert solved(rate_laws.RateLaws()) == solved(dynamical_systems.DynamicalSystems()) == "5 of 5"
    assert solved(OdeBench(path=saved(spring | {"id": "drawn"}))) == "5 of 5, 4 in 5: 1 of 1"


def test_a_language_model_plays_a_system(play, saved, spring):
    replies = [
        {"next_experiments": [{"x_0": 1, "x_1": 0}, {"x_0": 99, "x_1": 0}]},
        {"current_hypothesis_formula": "x_0' = x_1", "test_hypothesis_flag": True},
        {"current_hypothesis_formula": SPRING, "test_hypothesis_flag": True},
    ]
    keys = "envs=odebench", f"envs.path={saved(spring)}", "envs.test_quota=1", "agents=llm"
    (episode,), requests = play(replies, *keys)
    assert episode["solved"]
    assert episode["details"]["experiments"] == 1
    assert episode["details"]["fit"]["r2"] > 0.99
    told = json.dumps(requests[2]["messages"])
    assert "needs a rate for x_1" in told
    assert "readings" in told
    assert "secret" not in told
    assert "x_0 must be from" in json.dumps(requests[1]["messages"])


def test_react_plays_a_drawn_system(few_forms, play):
    replies = [
        {"type": "run_experiment", "params": [[1, 2]]},
        {"type": "final_answer", "hypothesis": "x' = -x; y' = -y"},
    ]
    keys = "envs=dynamical_systems", "agents=react", "exp.regret=false"
    (episode,), _ = play(replies, *keys)
    assert episode["solved"] is False
    assert episode["eig"] > 10
    assert len(episode["details"]["prediction"]["r2"]) == 10


def test_agents_that_cannot_play_say_why(run, saved, spring):
    keys = "envs=odebench", f"envs.path={saved(spring)}"
    oracle, finder = run(*keys, "agents=oracle,law_finder").json["episodes"]
    assert "was not drawn" in oracle["reason"]
    assert "looks for laws" in finder["reason"]


@pytest.mark.slow
def test_the_apprentice_finds_a_system_from_starts_of_its_own(run, saved, spring):
    keys = "envs=odebench", f"envs.path={saved(spring)}", "envs.duration=4", "envs.level=L4"
    own, random = run(*keys, "exp.num_experiments=2", "agents=apprentice,random").json["episodes"]
    assert own["solved"]
    assert own["error"] < 0.05
    assert not random["model_informed"]
    assert own["details"]["formula"] != random["details"]["formula"]


@pytest.mark.slow
@pytest.mark.operon
def test_operon_predicts_a_system_from_its_derivatives(run, saved, spring):
    keys = "envs=odebench", f"envs.path={saved(spring)}", "envs.noise=0.001", "agents=operon"
    (episode,) = run(*keys, "agents.generations=10").json["episodes"]
    assert episode["error"] < 0.2


@pytest.mark.slow
def test_the_apprentice_predicts_a_drawn_law(few_forms, run):
    keys = "envs=rate_laws", "agents=apprentice", "agents.designer=random", "exp.regret=false"
    (episode,) = run(*keys).json["episodes"]
    assert episode["solved"] is False
    assert episode["details"]["interpolation"]["median_relative_error"] < 0.3


@pytest.mark.parametrize(("energy", "verdict"), [(5030, "equivalent"), (5400, "different")])
def test_a_drawn_laws_verdict_does_not_depend_on_how_the_answer_is_written(energy, verdict):
    rng = np.random.default_rng(0)
    points = {"S": 10 ** rng.uniform(-2, 2, 200), "T": rng.uniform(280, 340, 200)}
    truth = parse("1.5*S/(0.7 + S)*exp(5000.0*(1/310 - 1/T))")
    for answer in (
        f"1.5*S/(0.7 + S)*exp({energy}.0*(1/310 - 1/T))",
        f"{1.5 * np.exp(energy / 310):.6e}*S/(0.7 + S)*exp(-{energy}.0/T)",
    ):
        found = compare_with_truth(truth, parse(answer), points, 0.05, is_drawn=True)
        assert found["verdict"] == verdict
        assert found["constant_error"] == pytest.approx(abs(5000 / energy - 1), rel=0.02)
