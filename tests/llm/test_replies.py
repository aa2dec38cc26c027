import pytest
from scripted_server import Raw, completion

from boxlab.core.chat import Reply
from boxlab.llm.client import LanguageModel
from boxlab.llm.replies import read_completion, split_reasoning


@pytest.mark.parametrize(
    ("content", "said", "thought"),
    [
        (" plain ", "plain", ""),
        ("<think>\n1?\n</think>\n\n2", "2", "1?"),
        ("<THINKING>1?</THINKING>2", "2", "1?"),
        ("[THINK]1?[/THINK]2", "2", "1?"),
        ("<think>1?", "", "1?"),
        ("Well. <think>1?", "Well.", "1?"),
        ("1?</think>2", "2", "1?"),
        ("1?</think>3?</think>2", "2", "1?\n\n3?"),
        ("<think>1?</think>2<think>3?", "2", "1?\n\n3?"),
        ("<think>1?<think>3?</think>4?</think>2", "2", "1?\n\n3?\n\n4?"),
        ("<|channel|>analysis<|message|>1?<|channel|>final<|message|>2", "2", "1?"),
        ('{"note": "no </think> here"}', '{"note": "no </think> here"}', ""),
        ("<think>1?</think>{}", "{}", "1?"),
    ],
)
def test_reasoning_in_tags_is_taken_out(content, said, thought):
    assert split_reasoning(content) == (said, thought)


@pytest.mark.parametrize(
    "reply",
    [
        completion("2", reasoning_content="1?"),
        completion("2", reasoning="1?", reasoning_content="1?"),
        completion("2", reasoning_details=[{"text": "1?"}, {"data": "encrypted"}]),
        completion([{"type": "thinking", "thinking": "1?"}, {"type": "text", "text": "2"}]),
        completion([{"type": "thinking", "thinking": [{"text": "1?"}]}, {"text": "2"}]),
        completion([{"type": "text", "text": "1?", "thought": True}, "2"]),
    ],
)
def test_reasoning_in_fields_and_parts_is_kept_apart(reply):
    read = read_completion(reply.body)
    assert (read.reply, read.reasoning) == ("2", "1?")


def test_unfinished_reasoning_is_never_the_reply(attempt):
    run = attempt(completion(None, "length", reasoning="<answer>3</answer>? Or"))
    assert run.ask("hello") == Reply("", "<answer>3</answer>? Or", truncated=True)
    assert "before it said anything. Raise llms.max_tokens" in run.warnings[0]


@pytest.mark.parametrize(
    "reply",
    [completion(None, refusal="No."), Raw(200, {"choices": [{"finish_reason": "content_filter"}]})],
)
def test_a_refusal_is_an_empty_reply_with_a_warning(attempt, reply):
    run = attempt(reply)
    assert run.ask("hello") == Reply("")
    assert "declined" in run.warnings[0]


def test_half_a_character_can_be_sent_back(attempt):
    run = attempt("θ \ud83d")
    run.ask(run.ask("hello").text)
    assert run.server.requests[1]["messages"][0]["content"] == "θ ?"


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}, (7, 2)),
        ({"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 109}, (7, 102)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, (None, None)),
        ({"prompt_tokens": "many", "completion_tokens": -1}, (None, None)),
        ({"prompt_tokens": 7, "completion_tokens": float("nan")}, (7, None)),
        (None, (None, None)),
    ],
)
def test_tokens_are_counted_or_unknown(usage, tokens):
    read = read_completion(completion("", usage=usage).body)
    assert (read.prompt_tokens, read.completion_tokens) == tokens


@pytest.mark.parametrize(("context", "warnings"), [(2048, 1), (10**6, 0)])
def test_a_prompt_that_is_cut_silently_is_noticed(attempt, context, warnings):
    def script(body):
        tokens = min(context, 300 * len(body["messages"]))
        return completion("fine", usage={"prompt_tokens": tokens, "completion_tokens": 1})

    run, history = attempt(script), []
    for turn in range(10):
        history.append({"role": "user", "content": f"turn {turn}"})
        run.ask(history)
        run.ask("an unrelated short question")
    assert len(run.warnings) == warnings
    assert all("cutting the conversation" in warning for warning in run.warnings)


def test_a_single_long_prompt_that_is_cut_is_noticed(attempt):
    run = attempt(completion("fine", usage={"prompt_tokens": 2048, "completion_tokens": 1}))
    run.ask("word " * 5000)
    assert "cutting the conversation" in run.warnings[0]


def test_without_a_journal_warnings_are_logged(serve, caplog):
    model = LanguageModel.preset("vllm", base_url=serve(completion("100%", "length")).url)
    assert model.ask("hello") == Reply("100%", truncated=True)
    assert "cut off" in caplog.text
