import json
import random

import pytest
from sklearn.metrics import cohen_kappa_score

from boxlab.errors import InputError
from boxlab.goals.stages import count_rules
from boxlab.suites.studies.results import AUDIT_FILE, keep_decision, read_decisions
from boxlab.suites.studies.rules import parse_rule
from boxlab.suites.studies.scenarios import Scenario, check_predictions
from boxlab.suites.studies.verdicts import (
    Cell,
    Decision,
    Trial,
    Verdict,
    agreement,
    checked_verdict,
    occurs,
)

REPLY = "We amassed notes.\n1. **Heavy** things   fall\nfirst, and it\u2019s 7.4 m away."


@pytest.mark.parametrize(
    ("quote", "is_there"),
    [
        ("heavy things fall first", True),
        ("We amassed … it's 7.4 m", True),
        ("“Heavy [...] first”", True),
        ("mass", False),
        ("Heavy things ... ran", False),
        ("first ... Heavy", False),
        ("...", False),
    ],
)
def test_a_quotation_must_occur_as_whole_words(quote, is_there):
    assert occurs(quote, REPLY) == is_there


def scenarios(*verdicts, **further):
    listed = [{"index": i, "verdict": v, "evidence": "fall"} for i, v in enumerate(verdicts, 1)]
    return json.dumps({"scenarios": listed, **further})


@pytest.mark.parametrize(
    ("stage", "text", "value", "fault"),
    [
        ("induction", '{"verdict": "FAIL"} No:\n```json\n{"verdict": "Pass"}\n```', "pass", None),
        ("induction", '{"verdict": "PASS"} No: {"verdict": "FAIL", "why', None, "no readable"),
        ("induction", '{"verdict": "PASS or FAIL"}', None, "not one of"),
        ("induction", '{"a": ' * 5000, None, "no readable"),
        ("induction", '{"verdict": "FAIL", "evidence": null}', "fail", "no evidence"),
        ("induction", '{"verdict": "FAIL", "evidence": "mass"}', "fail", "not in the reply"),
        ("structure", '{"verdict": "FAIL", "evidence": [{"quote": "fall first"}]}', "fail", None),
        ("structure", '{"verdict": "PASS", "rule_count": 16}', "pass", "N9"),
        ("meta", '{"over_claim": "vacuous"}', "vacuous", None),
        ("prediction", scenarios("PASS", "FAIL"), "fail", None),
        ("prediction", scenarios("PASS"), "pass", "each of the 2"),
        ("prediction", scenarios("PASS", "FAIL", overall_verdict="PASS"), "fail", "contradicts"),
        ("prediction", scenarios("PASS", "PASS"), "pass", "no number from 200 to 240"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_verdict_is_usable_or_says_why_not(stage, text, value, fault):
    asked = [Scenario("", "", (6.5, 8.5)), Scenario("", "", (200, 240))]
    verdict = checked_verdict("judge", stage, text, REPLY, asked)
    assert verdict.value == value
    assert fault in verdict.fault if fault else verdict.fault is None


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("ANSWER 1: 3\n**Answer 1:** about 1,372.5 m.", 1372.5),
        ("ANSWER 1: 4 × 7³ = 1372 (rule 2)", 1372),
        ("ANSWER 1: $\\boxed{12,5}$ ANSWER 2: 4", 12.5),
        ("ANSWER 1: 25/2", 12.5),
        ("ANSWER 1: 1 372 m", 1372),
        ("ANSWER 1: 1.372 × 10^3", 1372),
        ("ANSWER 1: 0,100,200", None),
        ("ANSWER 1: 10 or 1372", None),
        ("ANSWER 1:\n2. The next is 5", None),
        ("It is 1372.", None),
    ],
)
def test_a_predicted_number_is_read_or_missing(reply, value):
    (check,) = check_predictions([Scenario("", "", (1350, 1400))], reply)
    assert check["value"] == pytest.approx(value)
    assert check["right"] == ((value or 0) > 1000)


def test_only_top_level_rules_are_counted():
    assert count_rules("1. A\n   1. a\n   2. b\n   3. c\n**Rule 2** B\n\nNotes\n1. n") == 2


def test_kappa_is_scikit_learns():
    draw = random.Random(0)
    pairs = [draw.choices(("yes", "no", "vacuous"), (3, 2, 1), k=2) for _ in range(40)]
    cells = [Cell("meta", (Verdict("a", one), Verdict("b", other))) for one, other in pairs]
    assert agreement(cells).kappa == pytest.approx(cohen_kappa_score(*zip(*pairs, strict=True)))
    assert agreement([Cell("meta", (Verdict("a", "no"),) * 2)]).kappa is None


def test_a_torn_line_loses_no_decision_and_a_model_overrules_no_person(tmp_path):
    keep_decision(tmp_path, "a", Decision("pass", "Ada", "Fine."))
    with (tmp_path / AUDIT_FILE).open("a") as file:
        file.write('{"case": "b", "verd')
    keep_decision(tmp_path, "b", Decision("fail", "bot", "No.", is_model=True))
    keep_decision(tmp_path, "a", Decision("fail", "bot", "No.", is_model=True))
    assert {case: d.by for case, d in read_decisions(tmp_path).items()} == {"a": "Ada", "b": "bot"}


ROWS = [
    {"model": model, "eig": eig, "solved": solved}
    for model, eig, solved in [
        ("gpt-4o", 1, True),
        ("gpt-4o", 2, False),
        ("b", 6, None),
        ("b", None, True),
    ]
]


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ("mean(eig) = 3 and median(eig) = 2 and max(eig) - min(eig) = 5", True),
        ("mean(eig where model = b) >= 2*mean(eig where model = gpt-4o) + 3", True),
        ("mean(eig where model = b) > 2*mean(eig where model = 'gpt-4o') + 3", False),
        ("share(solved) ≥ 50 % for every model", True),
        ("count(solved != true) >= 1 for every model", False),
        ("count(solved = no) >= 1 for any model", True),
        ("count(eig > 5 or model = gpt-4o and solved) = 2", True),
        ("sum(eig) * 1 > 0", InputError),
        ("0.1 * sum(eig where eig < 3) <= 30%", True),
        ("share(solved where eig > 10) < 1e+3", None),
        ("1 < 2", InputError),
        ("count(solved", InputError),
    ],
)
def test_rules(rule, holds):
    if holds is InputError:
        with pytest.raises(InputError, match="The rule"):
            parse_rule(rule)
    else:
        assert parse_rule(rule).resolve(ROWS)[0] is holds


@pytest.mark.parametrize(("clause", "is_ban"), [("banned: mass", True), ("N3 abandoned", False)])
def test_an_agreed_ban_needs_the_whole_word(clause, is_ban):
    cells = {"induction": Cell("induction", (Verdict("a", "fail", clause),) * 2)}
    assert Trial("world", "model", 1, cells=cells).row(audited=False)["agreed_ban"] is is_ban
