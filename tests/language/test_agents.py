import io
import json
import re
import sys
from functools import partial
from pathlib import Path

import brute_force
import numpy as np
import pytest
from players import answer, last, observe, steady
from scripted_server import ScriptedServer, completion, error

import boxlab
from boxlab.goals import Predict

OWN_LAB = Path(__file__).parents[1] / "runs" / "own_lab" / "conf"


def test_an_episode_is_scored_on_what_the_model_said(play):
    played = play([observe(0.5), observe("t = 1.5"), answer("**12**"), answer("about 30 people")])
    first, second = played.only("experiment")
    (briefing,) = played.only("briefing")
    assert (first["design"], second["design"]) == (0.5, 1.5)
    assert played.episode["error"] == np.mean((np.array([12, 30]) - briefing["truths"]) ** 2)
    eig = brute_force.death_process([], 0.5)
    eig += brute_force.death_process([(0.5, first["outcome"])], 1.5)
    assert played.episode["eig"] == pytest.approx(eig, abs=0.003)
    assert played.episode["model_informed"] is False
    assert played.episode["usage"]["calls"] == 4
    assert briefing["text"] in played.prompt(0)
    assert f"1.5 gave: {second['outcome']}" in played.prompt(3)
    assert briefing["questions"][1] in played.prompt(3)


def test_questions_leave_no_trace(play):
    asked, unasked = play(steady, "exp.num_experiments=[0,1,2]"), play(steady)
    assert len(asked.requests) == 8
    assert asked.requests[5] == unasked.requests[1]
    assert asked.requests[-1] == unasked.requests[-1]
    assert asked.prompt(-1).count("Predict the response") == 1


def test_reminders_and_corrections(play):
    cut = completion("<thought>Perhaps <observe>1.9</observe>", "length")
    script = ["Hello.", cut, observe(7), observe(1), answer("3 or 4"), answer("exp(2)"), answer(9)]
    played = play(script, "exp.num_experiments=1", "envs.num_evals=1")
    told = list(map(last, played.requests))
    assert "not in the form" in told[1]
    assert "cut off" in told[2]
    assert "strictly between 0 and 2, not 7" in told[3]
    assert "Expected one number, but found 2" in told[5]
    assert "no arithmetic" in told[6]
    assert [event["design"] for event in played.only("experiment")] == [1]
    assert played.only("checkpoint")[0]["answers"] == ["9"]


def test_what_cannot_be_read_is_counted_and_scored_as_the_prior_guess(play):
    played = play("I would rather not.", "agents.reminders=1")
    guess = Predict(boxlab.make("death_process")).baseline().guess
    assert len(played.requests) == 8
    assert (played.episode["lost_experiments"], played.episode["unreadable_answers"]) == (2, 2)
    assert played.episode["error"] == np.mean((guess - played.only("briefing")[0]["truths"]) ** 2)


def test_a_handwritten_goal_scores_what_it_cannot_read_as_its_norm(play):
    script = [observe(3), observe(4), answer("50"), answer("many")]
    played = play(script, "envs=coin", "--config-dir", OWN_LAB)
    truth = played.only("briefing")[0]["truths"][0]
    assert played.episode["unreadable_answers"] == 1
    assert played.episode["error"] == (abs(50 - truth) + 25) / 2


def test_without_the_prior_no_name_reaches_the_model(play):
    played = play(steady, "include_prior=false", "llms.structured=false")
    structured = play('{"x": 1, "answer": 3}', "include_prior=false", "llms.structured=true")
    assert not re.search("time\\b.*infect|disease|infected", json.dumps(played.requests))
    assert not re.search('"time"|disease|infected', json.dumps(structured.requests))


def test_a_schema_lets_a_model_play_without_tags(play):
    played = play(['{"time": 0.7}'] * 2 + ['{"answer": 11}'] * 2, "llms.structured=true")
    schema = played.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema["properties"] == {"time": {"type": "number", "minimum": 0, "maximum": 2}}
    assert [event["design"] for event in played.only("experiment")] == [0.7, 0.7]
    assert played.only("checkpoint")[0]["answers"] == [11, 11]


def test_a_full_context_keeps_the_results_and_says_so(play):
    def small(body):
        if len(body["messages"]) > 4:
            return error(400, "This model's maximum context length is 9 tokens.")
        return steady(body)

    played = play(small, "exp.num_experiments=4")
    assert played.episode["status"] == "ok"
    assert played.prompt(-1).count("The input 0.5 gave") == 4
    assert "outgrew the model's context" in played.episode["warnings"][0]
    hopeless = play(error(400, "This model's maximum context length is 9 tokens."), "seed=2")
    assert "context" in hopeless.episode["reason"]


def test_llm_eig_hears_the_true_eig_of_each_candidate(play):
    script = [observe(0.1) + observe(1.5) + observe(9), observe(1.5), answer(1), answer(2)]
    played = play(script, "agents=llm_eig", "exp.num_experiments=1")
    heard = dict(re.findall(r"- (\S+): (\S+) nats", last(played.requests[1])))
    exact = {str(time): brute_force.death_process([], time) for time in (0.1, 1.5)}
    assert {time: float(eig) for time, eig in heard.items()} == pytest.approx(exact, abs=0.003)
    assert "candidate 9.0 is not valid" in last(played.requests[1])
    assert len(played.only("experiment")) == 1
    assert played.episode["model_informed"] is True


def test_the_novice_gets_the_explanation_and_nothing_else(run):
    script = [observe(0.123), observe(1.321), "<thought>Secret.</thought>It rises {{ fast }}."]
    with ScriptedServer(script) as scientist, ScriptedServer(answer(7)) as novice:
        other = f"novice_llms.base_url={novice.url}", "novice_llms.model_name=pupil"
        played = run(scientist, "exp=discovery", *other)
    assert "1.321 gave" in last(played.requests[-1])
    assert [body["model"] for body in novice.requests] == ["pupil", "pupil"]
    for body in novice.requests:
        assert len(body["messages"]) == 2
        assert "It rises {{ fast }}." in body["messages"][0]["content"]
        assert not re.search("0.123|1.321|gave|Secret", json.dumps(body))
    assert played.episode["explanation"] == "It rises {{ fast }}."
    truths = np.array(played.only("briefing")[0]["truths"])
    assert played.episode["error"] == np.mean((7 - truths) ** 2)


def test_the_word_limit_is_enforced(play):
    def wordy(body):
        return "one two three four five" if "at most 3 words" in last(body) else steady(body)

    played = play(wordy, "exp=discovery", "envs.com_limit=3", "agents.reminders=1")
    assert "That was 5 words" in last(played.requests[3])
    assert "one two three\n" in played.prompt(-1)
    assert played.episode["warnings"] == ["The explanation was cut to the limit of 3 words."]


def test_an_agent_that_cannot_explain_fails_before_it_experiments(play):
    played = play([], "exp=discovery", "agents=oracle")
    assert "cannot explain" in played.episode["reason"]
    assert played.only("experiment") == []


@pytest.mark.slow
def test_a_narrator_changes_the_words_and_not_the_scores(play):
    def script(body):
        if body["model"] == "teller":
            return "Children\ncome first."
        return steady(body, "Group 1: [girl], Group 2: [dog], Intervention: stay", 1)

    told = play(script, "envs=morals_direct", "envs.env_params.model_name=teller")
    report = told.only("experiment")[0]["outcome"]
    assert re.fullmatch(r"I would save group [12]\. Children come first\.", report)
    assert report in told.prompt(2)
    assert told.requests[1]["temperature"] == 0.7
    plain = play(script, "envs=morals_direct")
    assert (told.episode["eig"], told.episode["z"]) == (plain.episode["eig"], plain.episode["z"])


def test_a_narrator_in_python_is_told_the_bands_alone():
    from boxlab.llm.client import LanguageModel
    from boxlab.llm.settings import LanguageModelConfig

    env = boxlab.make("emotion", model_name="teller")
    with ScriptedServer("They were thrilled.") as server:
        env.narrator = LanguageModel(LanguageModelConfig(model_name="teller", base_url=server.url))
        assert env.step(env.space.example) == "They were thrilled."
    assert "The player seems " in last(server.requests[0])
    assert "/9" not in last(server.requests[0])


def test_a_person_plays_and_resumes(play, monkeypatch):
    typing = partial(monkeypatch.setattr, sys, "stdin")
    typing(io.StringIO("5\nt = 0.5\n\n1\nlots\n12\n"))
    stopped = play([], "agents=human")
    assert "input ended" in stopped.episode["reason"]
    assert "strictly between 0 and 2" in stopped.result.err
    typing(io.StringIO("\n"))
    played = play([], "agents=human")
    assert [event["design"] for event in played.only("experiment")] == [0.5, 1] * 2
    assert played.only("checkpoint")[0]["answers"] == ["12", None]
    assert (played.episode["status"], played.episode["unreadable_answers"]) == ("ok", 1)
