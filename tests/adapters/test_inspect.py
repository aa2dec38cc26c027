"""Through `inspect_ai.eval`, with its mock model."""

import math
import threading

import pytest
from commands import events_in

pytestmark = pytest.mark.slow  # loading Inspect takes seconds

DUGONGS = "envs=dugongs_direct envs.env_params.num_particles=1024 envs.num_evals=2"
PENDULUM = "envs=textbook_laws envs.ids=pendulum"
SOLVE = [("finish_experiments", {}), ("answer", {"answers": ["2*pi*sqrt(l/g)"]})]


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """The model makes the calls of `script` in each sample, and then only talks."""
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.chdir(tmp_path)
    import inspect_ai
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    from boxlab.adapters.inspect import episodes

    def run(overrides, script, **options):
        def reply(messages, *_):
            turn = sum(message.role == "assistant" for message in messages)
            if turn >= len(script):
                output = ModelOutput.from_content("mock", "Let me think.")
            elif isinstance(script[turn], Exception):
                raise script[turn]
            else:
                output = ModelOutput.for_tool_call("mock", *script[turn])
            output.usage = ModelUsage(total_tokens=10)  # or the mock would download a tokeniser
            return output

        model = get_model("mockllm/model", custom_outputs=reply, memoize=False)
        task = episodes(overrides, out=str(tmp_path / "out"))
        (log,) = inspect_ai.eval(task, model, log_dir="logs", display="none", **options)
        assert not [thread for thread in threading.enumerate() if thread.name == "boxlab-outside"]
        return log

    return run


def means(log):
    return {score.name: score.metrics["mean"].value for score in log.results.scores}


def test_a_worlds_metrics_are_those_of_the_report(evaluate, command, tmp_path):
    designs = ["1", "too old", "4", "2"]
    script = [("run_experiment", {"design": design}) for design in designs]
    script += [("answer", {"answers": ["1"]}), ("answer", {"answers": ["1.5", "2"]})]
    log = evaluate(f"{DUGONGS} exp.num_experiments=2 seed=918273,2,3", script)

    reported = command("report", tmp_path / "out", "--json").json["episodes"]
    assert [(e["agent"], e["status"]) for e in reported] == [("mockllm/model", "ok")] * 3
    keys = ("z", "error", "eig", "regret")
    assert means(log) == pytest.approx({key: sum(e[key] for e in reported) / 3 for key in keys})
    messages = log.samples[0].messages
    refused = [bool(message.error) for message in messages if message.role == "tool"]
    assert refused == [False, True, False, True, True, False]
    assert "You may run 2 experiments" in messages[0].text
    assert "918273" not in str(messages)


def test_epochs_of_a_law_are_marked_as_repeats(evaluate, tmp_path):
    log = evaluate("envs=textbook_laws envs.stop=1", SOLVE, epochs=2)
    assert means(log) == {"solved": 1}
    agents = {events_in(path)[0]["config"]["agent"] for path in (tmp_path / "out").glob("*.jsonl")}
    assert agents == {"mockllm/model", "mockllm/model (repeat 1)"}


def test_challenges_are_graded_and_can_be_graded_again(evaluate, command, tmp_path):
    code = "def answer():\n return {(27, 4), (33, 6), (38, 9), (41, 9)}, {'+--', '-+-', '--+'}"
    script = [("execute_code", {"code": "print(2**10)"}), ("submit_answer", {"code": code})]
    log = evaluate("envs=critpt envs.ids=[cubic_box,quartic_well]", script)
    assert means(log) == {"solved": 0.5}
    assert log.samples[0].messages[2].text == "1024"
    grades = command("challenge", "grade", tmp_path / "out", "--json").json["grades"]
    assert [grade["solved"] for grade in grades] == [True, False]


@pytest.mark.parametrize("options", [{}, {"message_limit": 3}, {"token_limit": 15}])
def test_a_model_that_stops_or_meets_a_limit_still_counts(evaluate, options):
    log = evaluate(PENDULUM, [("run_experiment", {"design": "[1, 1, 1]"})] * 3, **options)
    assert means(log) == {"solved": 0}
    assert (log.samples[0].limit is not None) == bool(options)
    assert "stopped before" in log.samples[0].scores["boxlab"].explanation


def test_a_models_error_leaves_a_failed_record(evaluate, tmp_path):
    log = evaluate(PENDULUM, [SOLVE[0], RuntimeError("The provider is down.")])
    assert log.status == "error"
    assert events_in(next((tmp_path / "out").glob("*.jsonl")))[-1]["status"] == "failed"


def test_another_solver_can_play(evaluate):
    from inspect_ai.solver import generate

    log = evaluate(f"{PENDULUM} seed=1,2", SOLVE, solver=generate())
    assert means(log) == {"solved": 1}
    assert math.isclose(log.results.scores[0].metrics["stderr"].value, 0)
