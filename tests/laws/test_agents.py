import pytest

from boxlab.agents.laws.units import groups_of
from boxlab.agents.symbolic import pysr
from boxlab.errors import InputError
from boxlab.formulas import equivalent

PENDULUM = "envs=textbook_laws", "envs.ids=pendulum"
LAW, DESIGN = "2*pi*sqrt(l/g)", {"l": 1, "g": 4, "m": 1}


def turn(formula="", test=False, experiments=()):
    return {
        "next_experiments": list(experiments),
        "current_hypothesis_formula": formula,
        "test_hypothesis_flag": test,
    }


def last_words(request):
    return request["messages"][-1]["content"]


def test_direct_prompting_recovers_from_each_mistake(play):
    replies = [
        "I would {like} to think.",
        turn("2 pi", True, [{"l": 1}, DESIGN]),
        turn("l", True, [DESIGN] * 5),
        turn(LAW, True),
    ]
    (episode,), requests = play(replies, *PENDULUM, "exp.num_experiments=3")
    assert "could not be read" in last_words(requests[1])
    assert "needs a value for" in last_words(requests[2])
    assert "Tests left: 2" in last_words(requests[2])
    assert "Only 3 of your 5" in last_words(requests[3])
    assert last_words(requests[3]).count('"T": 3.14159') == 3
    assert (episode["solved"], episode["details"]["experiments"]) == (True, 3)
    assert [h["verdict"] for h in episode["details"]["hypotheses"]] == ["different", "equivalent"]


def test_react_keeps_to_its_quota_and_may_still_answer(play):
    replies = [
        'First: {"type": "run_experiment", "params": {"l": 1, "g": 4, "m": 1}}',
        {"type": "test_hypothesis", "hypothesis": "g"},
        {"type": "test_hypothesis", "hypothesis": LAW},
        {"type": "get_status"},
        {"type": "final_answer", "hypothesis": LAW},
    ]
    (episode,), requests = play(
        replies, *PENDULUM, "agents=react", "agents.memory=1", "envs.test_quota=1"
    )
    assert "are spent" in last_words(requests[3])
    assert ["3.14159" in last_words(r) for r in requests] == [False, True, False, False, True]
    assert len(requests[4]["messages"]) == 4
    assert "sqrt(l/g)" not in str(requests[:3])
    assert (episode["solved"], len(episode["details"]["hypotheses"])) == (True, 1)


@pytest.mark.parametrize(("reply", "opinion"), [({"equivalent": "false"}, False), ("Hm.", None)])
def test_a_judge_is_reported_apart(play, reply, opinion):
    (episode,), _ = play([turn(LAW), reply], *PENDULUM, "judge_llms.temperature=0")
    assert (episode["solved"], episode["details"]["judges"][0]["equivalent"]) == (True, opinion)


def test_a_faulty_problem_costs_no_other(play, entry, saved):
    path = saved(entry | {"id": 1, "equation": "(mass"}, entry | {"flag": "It was mended."})
    (broken, sound), _ = play([turn("sqrt(stiffness/mass)")], "envs=physgym", path)
    assert "In problem 1, its equation cannot be read" in broken["reason"]
    assert (sound["solved"], sound["warnings"]) == (
        True,
        ["This problem is faulty. It was mended."],
    )


def test_a_regressor_is_an_agent_by_config_alone(run, entry, saved):
    path = saved(entry | {"equation": "2*mass + stiffness"})
    linear = "agents=sklearn", "agents.regressor=sklearn.linear_model.LinearRegression"
    (episode,) = run("envs=physgym", path, *linear, "exp.num_experiments=10").json["episodes"]
    assert episode["solved"] is False
    assert episode["details"]["extrapolation"]["r2"] == pytest.approx(1)
    assert "Did you mean 'positive'" in run(*PENDULUM, *linear, "agents.params.positiv=true").err


@pytest.mark.operon
def test_operon_repeats_itself_and_takes_any_name(run, entry, saved):
    names = {"input_variables": {"E": "", "lambda": ""}, "equation": "E*lambda"}
    operon = "agents=operon", "agents.evaluations=20000", "exp.num_experiments=30"
    first, second = run("envs=physgym", saved(entry | names), *operon, "envs.level=L2,L3").json[
        "episodes"
    ]
    assert first["solved"] is True
    assert first["model"] == second["model"]


@pytest.mark.operon
def test_units_alone_give_the_pendulum(run):
    (episode,) = run(*PENDULUM, "agents=operon", "agents.units=true").json["episodes"]
    assert episode["solved"] is True


def test_dimensional_analysis():
    scale, (group,) = groups_of(["V", "s", "ohm", "F"], "J/C")
    assert equivalent("x0", scale)
    assert equivalent("x2*x3/x1", group)
    with pytest.raises(InputError, match="No product"):
        groups_of(["kg", "m"], "N")


def test_pysr_gets_its_budget_and_a_crash_costs_one_problem(run, monkeypatch):
    class Worker:
        requests = []  # noqa: RUF012

        def call(self, request, timeout):
            self.requests.append(request)
            if len(self.requests) == 1:
                raise pysr.WorkerError("The PySR worker crashed.")
            return ["x0 + x1"]

    monkeypatch.setattr(pysr, "_worker", lambda command: Worker())
    monkeypatch.setattr(pysr.PySR, "version", lambda self: "1.5")
    settings = "agents=pysr", "agents.seconds=5", "envs.stop=2", "exp.num_experiments=10"
    settings += ("envs.noise=0.01",)  # or an exact power law would end the search early
    episodes = run("envs=textbook_laws", *settings).json["episodes"]
    assert [episode["status"] for episode in episodes] == ["failed", "ok"]
    shares = [request["options"]["timeout_in_seconds"] for request in Worker.requests[1:]]
    assert sum(shares) == pytest.approx(5)  # of its searches, one for each loss


def test_a_model_that_has_no_formula_is_unanswered(play):
    (episode,), _ = play([turn("no formula")] * 2, *PENDULUM, "agents.max_turns=1")
    assert (episode["status"], episode["details"]["verdict"]) == ("ok", "unanswered")


@pytest.mark.operon
def test_a_search_saves_its_tests_for_the_last_checkpoint(run):
    settings = "agents=operon", "agents.generations=1", "exp.num_experiments=[5,10]"
    (episode,) = run(*PENDULUM, *settings).json["episodes"]
    assert {test["experiments"] for test in episode["details"]["hypotheses"]} == {10}
