import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boxlab import Box, Integer, Real
from boxlab.agents.language.replies import answers_in, designs_in, explanation_in, read_tags
from boxlab.core.agent import Question, answer_fault
from boxlab.core.chat import Reply
from boxlab.core.metrics import SquaredError
from boxlab.core.reading import count_words, first_words
from boxlab.envs.emotion import Wheels
from boxlab.envs.morals import Dilemmas
from boxlab.model.spaces import DeclaredSpace

TIME = Box(time=Real(0, 2))
PLACE = Box(x=Real(-5, 5), y=Real(-5, 5))
DOSE = DeclaredSpace({"dose": (0, 10), "drug": ["a", "b"]})


@pytest.mark.parametrize(
    "reply",
    [
        "<observe>0.5</observe>",
        "Let me look early.\n\n<observe>\n 0.5\n</observe>\nThen we will see.",
        "**<observe>**0.5**</observe>**",
        "<observe>**0.5**</observe>",
        "<observe>*0.5*</observe>",
        "<observe>`0.5`</observe>",
        "```xml\n<observe>0.5</observe>\n```",
        "<observe>\n```text\n0.5\n```\n</observe>",
        "<observe>$0.5$</observe>",
        r"<observe>\( \boxed{0.5} \)</observe>",
        r"\<observe\>0.5\</observe\>",
        "&lt;observe&gt;0.5&lt;/observe&gt;",
        "< Observe >0.5.</ OBSERVE >",
        "<observe>0.5",
        "<observe>0.5<observe>",
        "I will use the `<observe>` tag: <observe>0.5</observe>",
        "Between <observe> and </observe>, as <observe>...</observe>: <observe>0.5</observe>",
        "<observe>\n*   0.5\n</observe>",
        "<observe></observe> Sorry: <observe>0.5</observe>",
        "<observe>0.5</observe> and later <observe>1.5</observe>",
        "<thought>Maybe <observe>1.9</observe>?</thought><observe>0.5</observe>",
        "<think><thought>x</thought> <observe>1.9</observe></think><observe>0.5</observe>",
        "Maybe <observe>1.9</observe>? No.</think>\n<observe>0.5</observe>",
        "<thought>Not <observe>1.9</observe>, since 0 < t < 2.\n<observe>0.5</observe>",
    ],
)
def test_a_block_is_read_as_models_write_it(reply):
    assert read_tags(reply, "observe")[0] == "0.5"


@pytest.mark.parametrize(
    ("reply", "truncated"),
    [
        ("0.5", False),
        ("<answer>0.5</answer>", False),
        ("<thought><observe>0.5</observe></thought>", False),
        ("<think>I could say <observe>0.5</observe>", False),
        ("<thought>I could say <observe>0.5</observe>, but then again", False),
        ("<thought>I could say <observe>0.5</observe>", True),
        ("I could say <observe>0.5</observe>, but then", True),
        ("<thought>Early.</thought><observe>0.2", True),
    ],
)
def test_nothing_is_taken_from_reasoning_or_from_half_a_block(reply, truncated):
    assert read_tags(reply, "observe", truncated) == []


def test_a_whole_block_counts_though_the_chatter_after_it_was_cut():
    assert read_tags("<thought>a</thought><observe>1</observe> Next I", "observe", True) == ["1"]


@pytest.mark.parametrize(
    ("block", "space", "design"),
    [
        ("t = 0.5", TIME, 0.5),
        ("0.5 days", TIME, 0.5),
        ("Time: 5e-1", TIME, 0.5),
        ("[x1=1, x2=−2]", PLACE, [1, -2]),
        ("(\u20131.5, \u20112)", PLACE, [-1.5, -2]),
        ("5e\u20131", TIME, 0.5),
        (r"[1\;2]", PLACE, [1, 2]),
        (r"1\,000", Box(n=Integer(1, 5000)), 1000),
        ("**1**, **2**", PLACE, [1, 2]),
        ("y = 2, x = 1", PLACE, [1, 2]),
        ("the point (1.5, -2)", PLACE, [1.5, -2]),
        ('{"drug": "b", "dose": 3}', DOSE, {"dose": 3, "drug": "b"}),
        ("dose = 3, drug = B", DOSE, {"dose": 3, "drug": "b"}),
    ],
)
def test_labels_and_stray_words_are_passed_over(block, space, design):
    (found,) = designs_in(Reply(f"<observe>{block}</observe>"), space)
    assert space.parse(found) == design


@pytest.mark.parametrize("block", ["sqrt(2)", "1/2", "0.5 or 1", "pi/2", "0.5*t", "1k", "early"])
def test_no_number_is_guessed(block):
    assert designs_in(Reply(f"<observe>{block}</observe>"), TIME) == [block]


@pytest.mark.parametrize("block", ["10**3", "2 ** -1", "10³", "1½", "negative 2", "3 hundred"])
def test_no_answer_is_made_of_part_of_a_number(block):
    (found,) = answers_in(Reply(f"<answer>{block}</answer>"))
    assert "no arithmetic" in answer_fault(found, Question(""), SquaredError())


def test_json_is_found_in_a_fence_among_words():
    assert answers_in(Reply('I expect 3.\n```json\n{"answer": 4}\n```\nGood luck!')) == [4]


def test_an_echo_of_the_format_does_not_hide_the_design():
    reply = Reply("Format: <observe>your input</observe>\n<observe>0.5</observe>")
    assert designs_in(reply, TIME)[0] == "0.5"


@pytest.mark.parametrize("space", [TIME, Box(n=Integer(1, 9)), PLACE, DOSE, Wheels(), Dilemmas()])
def test_json_in_the_schemas_form_is_a_design(space):
    named = space.named(space.example)
    assert list(named) == list(space.json_parts())
    (found,) = designs_in(Reply(json.dumps(dict(reversed(named.items())))), space)
    assert space.parse(found) == space.example


@pytest.mark.parametrize(
    "reply",
    [
        Reply('y is "2*x * z".'),
        Reply('<thought>Hm.</thought><explanation>y is "2*x * z".</explanation>'),
        Reply(r'{"explanation": "y is \"2*x * z\"."}'),
        Reply(r'{"explanation": "y is \"2*x * z\".\u00', truncated=True),
        Reply(r'{"explanation": "y is \"2*x * z\".\ud83d', truncated=True),
    ],
)
def test_an_explanation_is_unwrapped_and_otherwise_left_as_it_is(reply):
    assert explanation_in(reply) == 'y is "2*x * z".'


PIECES = ["<observe>", "</observe>", "<think>", "</think>", "<thought>", "**", "`", "1", " ", "\n"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.booleans())
def test_whatever_stands_in_closed_reasoning_is_never_read(text, truncated):
    hidden = text.replace("</think>", "").replace("1", "7")
    assert all(
        "7" not in b for b in read_tags(f"<think>{hidden}</think>{text}", "observe", truncated)
    )


@given(st.text(), st.integers(1, 20))
def test_a_cut_explanation_is_an_opening_within_the_limit(text, limit):
    cut = first_words(text, limit)
    assert text.strip().startswith(cut)
    assert len(cut.split()) <= count_words(cut) == min(limit, count_words(text))


def test_a_table_without_spaces_is_not_one_word():
    assert count_words(",".join(["0.125"] * 400)) == 100
