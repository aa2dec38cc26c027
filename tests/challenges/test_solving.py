import json

import pytest
from challenge_files import returning, row, template, write_rows
from commands import events_in
from scripted_server import ScriptedServer, completion, error, response

from boxlab.runner.assembly import forecast, plan_episode
from boxlab.runner.config import expand

pytestmark = pytest.mark.usefixtures("no_sandbox")  # for grading; execute_code has the real one

RIGHT, WRONG = returning("1234.5"), returning("7.0")


def calling(name, **arguments):
    call = {"id": "a1", "function": {"name": name, "arguments": json.dumps(arguments)}}
    call["extra_content"] = {"google": {"thought_signature": "signed"}}
    return completion(None, "tool_calls", tool_calls=[call], reasoning_content="Hmm.")


def block(code):
    return f"Here:\n```python\n{code}\n```"


def said(request):
    return "\n".join(str(message["content"]) for message in request["messages"])


@pytest.fixture
def play(command, tmp_path):
    rows = [row("a_main", 1234.5), row("open_main"), row("a_sub_0", 111.25), row("a_sub_1", 222.25)]
    path = write_rows(tmp_path / "set.json", rows)

    def play(script, *more, env="critpt", ids="a", port=0):
        with ScriptedServer(script, port=port) as server:
            model = f"llms.base_url={server.url}", "llms.max_retries=0"
            chosen = f"envs={env}", f"envs.path={path}", f"envs.ids={ids}"
            result = command("run", *chosen, *model, *more, "--out", tmp_path / "run")
        play.port, play.result = server.port, result
        return result.json["episodes"] if "--json" in more else result.out, server.requests

    return play


def test_native_tools_in_two_calls_and_a_resumed_episode_pays_nothing_twice(play, tmp_path):
    peek = f"print(6 * 7)\nprint(open({str(tmp_path / 'set.json')!r}).read())"
    (failed,), early = play([calling("execute_code", code=peek), "Final answer: 9"], "--json")
    assert failed["status"] == "failed"
    (episode,), (last,) = play([calling("submit_answer", code=RIGHT)], "--json", port=play.port)
    assert (episode["solved"], episode["usage"]["replayed"]) == (True, 2)
    assert [t["function"]["name"] for t in last["tools"]] == ["execute_code", "submit_answer"]
    assert "1,800 s and 8,192 MB" in last["tools"][0]["function"]["description"]
    _, _, call, result, _, _ = last["messages"]
    assert call["reasoning_content"] == "Hmm."
    assert call["tool_calls"][0]["extra_content"]["google"] == {"thought_signature": "signed"}
    assert (result["role"], result["tool_call_id"], result["content"][:3]) == ("tool", "a1", "42\n")
    assert "PermissionError" in result["content"]
    assert [template() in said(request) for request in (*early[:2], last)] == [False, False, True]
    assert "1234.5" not in json.dumps([*early, last])
    events = events_in(next((tmp_path / "run").iterdir()))
    assert [e["replayed"] for e in events if e.get("name") == "execute_code"] == [False, True]


@pytest.mark.parametrize(
    "call",
    [
        "I will use <submit_answer>.\n<submit_answer>\n```python\nCODE\n```\n</submit_answer>",
        '<tool_call>{"name": "submit_answer", "arguments": {"code": "CODE"}}</tool_call>',
        '{"name": "submit_answer", "parameters": {"code": "CODE"}}',
        block("CODE"),
    ],
)
def test_a_server_without_tools_gets_them_as_text(play, call):
    options = "llms.native_tools=false", "envs.formatting=one_call", "--json"
    (episode,), (request,) = play([call.replace("CODE", RIGHT)], *options, env="critptnocode")
    assert episode["solved"] is True
    assert "tools" not in request
    assert template() in said(request)
    assert ("submit_answer" in said(request), "execute_code" in said(request)) == (True, False)


def test_a_challenge_is_solved_and_resumed_through_the_responses_api(play):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"}
    call = {"type": "function_call", "call_id": "c1", "name": "submit_answer"}
    misfit, right = (call | {"arguments": json.dumps({"code": code})} for code in ("1", RIGHT))
    options = "llms.api=responses", "envs.formatting=one_call", "--json"
    play([response(thought, misfit), error(401, "Who?")], *options, env="critptnocode")
    (episode,), (last,) = play([response(right)], *options, env="critptnocode", port=play.port)
    assert (episode["solved"], episode["usage"]["replayed"]) == (True, 1)
    assert last["input"][2:4] == [thought, misfit]
    assert (last["input"][4]["type"], last["input"][4]["call_id"]) == ("function_call_output", "c1")


def test_a_users_own_tool_is_offered_and_its_fault_is_survived(play, tmp_path, monkeypatch):
    source = 'def look_up(query: str, limit=3):\n    "Search."\n    return {"x": ["found"]}[query]'
    (tmp_path / "own_search.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    script = [calling("look_up", query="y"), "<look_up>x</look_up>", "Done.", block(RIGHT)]
    (episode,), requests = play(script, "envs.tools=own_search.look_up", "--json")
    assert requests[0]["tools"][1]["function"]["parameters"]["required"] == ["query"]
    assert "failed with KeyError" in said(requests[1])
    assert '["found"]' in requests[2]["messages"][-1]["content"]
    assert episode["details"]["generation_config"]["use_web_search"] is True


def test_a_cut_off_or_misfitting_answer_is_asked_for_again(play):
    misfit = calling("submit_answer", code="def answer(x):\n    return 1")
    script = ["Done.", completion(block(WRONG), "length"), misfit, block(RIGHT)]
    (episode,), requests = play(script, "--json")
    assert episode["solved"] is True
    assert "the template has answer()" in said(requests[-1])


def test_a_model_that_never_stops_or_never_answers_ends_as_missing(play):
    (episode,), requests = play(calling("unheard_of"), "agents.max_turns=2", "--json")
    assert (episode["solved"], episode["details"]["problems"][0]["verdict"]) == (False, "missing")
    assert len(requests) == 2 + 4 + 4


def test_an_overflow_cuts_earlier_turns_and_keeps_the_question(play):
    script = ["word " * 5000, error(400, "maximum context length exceeded"), block(RIGHT)]
    (episode,), requests = play(script, "--json")
    assert episode["solved"] is True
    assert len(said(requests[-1])) < 7000
    assert "What is a_main?" in said(requests[-1])


@pytest.mark.parametrize(
    ("mode", "sees_own", "sees_truth"),
    [("own", True, False), ("corrected", True, True), ("given", False, True)],
)
def test_checkpoints_see_the_earlier_answers_that_were_chosen(play, mode, sees_own, sees_truth):
    script = ["I say 7.", block(WRONG), "Next.", block(returning(222.25))]
    (episode,), requests = play(script, f"envs.checkpoints={mode}", "envs.main=false", "--json")
    assert [p["verdict"] for p in episode["details"]["problems"]] == ["wrong", "correct"]
    second = said(requests[2])
    assert ("I say 7." in second, "111.25" in second) == (sees_own, sees_truth)
    assert "What is a_sub_0?" in second
    assert template() not in second  # the formatting exchange is left out
    assert "111.25" not in said(requests[1])
    assert "222.25" not in said(requests[3])


def test_epochs_give_the_stricter_measure_and_records_are_graded_again(play, command, tmp_path):
    script = [block(WRONG), *[block(RIGHT)] * 9]
    options = "seed=1,2,3,4,5", "envs.formatting=one_call", "--parallel", "1"
    table, _ = play(script, *options, ids="[a,open]")
    assert "4 of 5, 4 in 5: 1 of 1, 5 ungraded" in table
    (tmp_path / "set.json").unlink()
    graded = command("challenge", "grade", tmp_path / "run", "--json").json
    assert [g["solved"] for g in graded["grades"][:4]] == [False, None, True, None]
    (summary,) = graded["summary"]
    assert (summary["accuracy"], summary["graded"], summary["reliable"]) == (0.8, 1, 1)
    assert summary["stderr"] == pytest.approx(0.2)


def test_the_forecast_counts_tool_turns_and_long_replies():
    def ahead(env):
        return forecast(map(plan_episode, expand([f"envs={env}", "agents=llm"])))

    plain, with_code = ahead("critptnocode"), ahead("critpt")
    assert (plain.calls, with_code.calls) == (8 * 2, 8 * 6)
    assert with_code.dollars > 3 * plain.dollars > 3 * 16 * 8000 * 10e-6  # the replies alone
