import numpy as np
import pytest
from linear_samples import line_sample

from boxlab.core.chat import Chat, ContextOverflow, Reply, RunStopped
from boxlab.criticism.language import LanguageModelCritic
from boxlab.criticism.predictive import PredictiveCritic
from boxlab.process.sandbox import why_unconfined

pytestmark = pytest.mark.skipif(why_unconfined() is not None, reason="needs the sandbox")

WEEKLY = '''
def _errors(data):
    return data["y"] - np.polyval(np.polyfit(data["x"], data["y"], 1), data["x"])

def weekend(data):
    """the excess on every seventh day"""
    return _errors(data)[::7].mean()
'''


class Scripted(Chat):
    def __init__(self, *replies):
        self.replies, self.asked = list(replies), []

    def ask(self, messages, **options):
        self.asked.append(messages)
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, Reply) else Reply(f"Try these.\n```python\n{reply}\n```")


def table(weekend=0.0):
    rng = np.random.default_rng(4)
    x = rng.uniform(0, 1, 70)
    y = 2 * x + rng.standard_normal(70) + weekend * (np.arange(70) % 7 == 0)
    return line_sample(x, y.round(3), draws=400)


def criticise(chat, sample, **options):
    return LanguageModelCritic(chat, **options).criticise(sample, 0)


def test_a_proposed_statistic_finds_what_the_built_in_checks_miss():
    sample, chat = table(weekend=1.7), Scripted(WEEKLY)
    alone = PredictiveCritic().criticise(sample, 0)
    together = criticise(chat, sample)
    (finding,) = together.findings
    assert not alone.findings
    assert (finding.name, finding.outcome, finding.inputs) == ("weekend", "y", ("x",))
    assert "every seventh day" in finding.sentence
    assert "def weekend" in finding.plot["code"]
    prompt = chat.asked[0][0]["content"]
    assert '"y": outcome' in prompt
    assert not any(f"{value:.3f}" in prompt for value in sample.data.y[:, 0])


def test_the_built_in_checks_share_the_correction():
    x, y = table().data.x[:, 0], table().data.y[:, 0]
    sample = line_sample(x, y + 12 * x**2, draws=400)
    alone = PredictiveCritic().criticise(sample, 0)
    together = criticise(Scripted(WEEKLY), sample)
    families = len({f.name for f in (*alone.findings, *alone.passed)})
    ratio = together.findings[0].p_value / alone.findings[0].p_value
    assert ratio == pytest.approx((families + 1) / families)
    assert "weekend" in [finding.name for finding in together.passed]


def test_constant_random_and_cheating_statistics_find_nothing():
    sample = table()
    y = sample.data.y[:, 0]
    bodies = {
        "constant": "return 1.0",
        "noise": "return np.random.rand()",
        "counter": "_seen.append(1); return len(_seen)",
        "recognises": f"return float(abs(data['y'].sum() - {y.sum():.3f}) < 0.0001)",
        "homes_in": f"return np.log(abs(data['y'].mean() - {y.mean():.9f}) + 1e-12)",
        "memorised": f"return np.abs(data['y'] - np.array({y.tolist()})).sum()",
        "rounding": "return np.abs(data['y'] - data['y'].round(3)).sum() + data['y'][0] / 1e6",
        "reads": "return len(open('data.csv').read())",
    }
    code = "_seen = []\n" + "".join(f"def {k}(data):\n    {v}\n" for k, v in bodies.items())
    criticism = criticise(Scripted(code), sample, statistics=8, repairs=0)
    assert not criticism.findings
    assert {"homes_in", "rounding"} <= {finding.name for finding in criticism.passed}
    for name, reason in {
        "constant": "same value",
        "recognises": "same value",
        "noise": "random",
        "counter": "keep state",
        "memorised": "literal values",
        "reads": "may not use open",
    }.items():
        assert any(name in note and reason in note for note in criticism.notes), name


def test_errors_go_back_for_repair_but_results_do_not():
    broken = WEEKLY.replace('data["x"], 1', 'data["day"], 1').replace('["y"], 1)', '["Y"], 1)')
    chat = Scripted(Reply("def weekend(", truncated=True), Reply("I see no fault."), broken, WEEKLY)
    criticism = criticise(chat, table(weekend=1.7), repairs=5)
    assert [finding.name for finding in criticism.findings] == ["weekend"]
    told = [messages[-1]["content"] for messages in chat.asked[1:]]
    for text, expected in zip(told, ["cut off", "not a block of Python", "KeyError"], strict=True):
        assert expected in text


def test_a_slow_statistic_costs_only_itself():
    chat = Scripted("def endless(data):\n    while True: pass")
    criticism = criticise(chat, table(), repairs=0, timeout=0.5)
    assert "took over 0.5 s" in criticism.notes[-1]
    assert criticism.passed


def test_a_failed_call_leaves_the_built_in_checks_but_a_stopped_run_stops():
    criticism = criticise(Scripted(ContextOverflow("Too long.")), table())
    assert criticism.passed
    assert "Too long." in criticism.notes[-1]
    with pytest.raises(RunStopped):
        criticise(Scripted(RunStopped("No key.")), table())
