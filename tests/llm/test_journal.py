import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted_server import ScriptedServer, completion, error

from boxlab.core.chat import ContextOverflow
from boxlab.llm.budget import Budget
from boxlab.llm.journal import Journal, prompts, totals

PRICES = {"model": "scripted", "input": 2, "output": 10}
OVERFLOW = error(400, "maximum context length is 8 tokens")


def stored(*attempts):
    return json.loads(json.dumps([event for run in attempts for event in run.events]))


def test_a_replay_needs_neither_server_nor_key_nor_money(attempt):
    with ScriptedServer(["<think>hm</think>a", completion("b", "length"), "c"]) as server:
        first = attempt(server)
        replies = [first.ask("same") for _ in range(3)]
    again = attempt(server, stored(first), Budget(0), api_key_env="NOT_SET", timeout=1)
    assert [again.ask("same") for _ in range(3)] == replies
    assert [reply.text for reply in replies] == ["a", "b", "c"]
    assert again.calls == [call | {"replayed": True} for call in first.calls]
    assert again.warnings == first.warnings != []


def test_each_attempt_pays_only_for_what_is_new(attempt, serve):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    server, runs = serve([completion(text, usage=usage) for text in "abc"]), []
    for calls in (1, 2, 1, 3):
        runs.append(attempt(server, stored(*runs), prices=PRICES))
        assert "".join(runs[-1].ask("same").text for _ in range(calls)) == "abc"[:calls]
    assert totals(runs[-1].events) == pytest.approx(
        {"calls": 3, "replayed": 2, "truncated": 0, "prompt_tokens": 3000}
        | {"completion_tokens": 300, "cost": 0.009, "paid": 0.003}
    )
    assert totals(stored(*runs))["paid"] == pytest.approx(0.009)
    assert runs[-1].model.budget.spent == pytest.approx(0.003)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"model_name": "other"}, {}),
        ({"extra_body": {"seed": 1}}, {}),
        ({}, {"temperature": 1}),
        ({}, {"max_tokens": 4000}),
        ({}, {"schema": {"type": "string"}}),
    ],
)
def test_a_different_request_is_not_replayed(attempt, settings, options):
    first = attempt(["old", "new"], structured=True)
    first.ask("same")
    again = attempt(first.server, stored(first), structured=True, **settings)
    assert again.ask("same", **options).text == "new"


def test_an_overflow_that_the_episode_got_past_is_replayed(attempt):
    runs = []
    with ScriptedServer([OVERFLOW, "fits"]) as server:
        for _ in range(2):
            runs.append(attempt(server, stored(*runs)))
            with pytest.raises(ContextOverflow):
                runs[-1].ask("long")
            assert runs[-1].ask("short").text == "fits"
    assert len(server.requests) == 2
    assert totals(runs[-1].events)["calls"] == 1


def test_an_overflow_that_ended_the_episode_is_tried_again(attempt):
    first = attempt(["a", OVERFLOW, "a larger context"])
    first.ask("short")
    with pytest.raises(ContextOverflow):
        first.ask("long")
    interrupted = attempt(first.server, stored(first))
    interrupted.ask("short")
    last = attempt(first.server, stored(first, interrupted))
    assert [last.ask("short").text, last.ask("long").text] == ["a", "a larger context"]


def test_the_prompt_is_recorded_as_it_was_sent(attempt):
    messages = [{"role": "system", "content": "Rules."}, {"role": "user", "content": "Go."}]
    first = attempt([error(500, "System role not supported"), "fine"])
    first.ask(messages)
    again = attempt(first.server, stored(first))
    again.ask(messages)
    sent = [{"role": "user", "content": "Rules.\n\nGo."}]
    assert first.server.requests[-1]["messages"] == sent
    assert prompts(stored(first, again)) == [sent, sent]


def written(conversations):
    events = []
    journal = Journal([], lambda event, **fields: events.append({"event": event, **fields}))
    for messages in conversations:
        journal.write(journal.ticket({"messages": messages}), "", messages, {}, replayed=False)
    return events


MESSAGES = st.sampled_from([{"role": r, "content": c} for r in ("user", "system") for c in "aθ"])


@given(st.lists(st.lists(st.lists(MESSAGES, max_size=4), max_size=6), max_size=2))
def test_every_prompt_is_recovered_across_attempts(attempts):
    events = [event for conversations in attempts for event in written(conversations)]
    assert prompts(events) == [messages for each in attempts for messages in each]


def test_a_record_grows_in_step_with_its_conversation():
    def size(turns):
        history = [{"role": "user", "content": f"{turn} " * 50} for turn in range(100, 100 + turns)]
        question = {"role": "user", "content": "A question that is then forgotten."}
        asked = [history[:n] + aside for n in range(turns) for aside in ([], [question])]
        return len(json.dumps(written(asked)))

    assert size(80) < 4.2 * size(20)
