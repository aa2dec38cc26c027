"""One script that stands in for every language model, judge and grader in the docs."""

import json
import re

from examinees import REPLIES, judged_stage, served_by, verdict
from players import answer, last, observe
from scripted_server import Raw


def play_along(body):
    if "submissions" in body:
        return Raw(200, {"accuracy": 0.0, "timeout_rate": 0.0, "server_timeout_count": 0})
    if "input" in body:
        return _reply(body | {"messages": body["input"]})
    return served_by(body["model"], _reply(body))


def _reply(body):
    asked, whole = last(body), "\n".join(str(each["content"]) for each in body["messages"])
    if schema := body.get("response_format", {}).get("json_schema"):
        return json.dumps(_instance(schema["schema"]))
    if "<reply>" in asked:  # one judge is the stricter, so that there is something to audit
        return verdict(body, "deepseek" in body["model"] and judged_stage(body) == 1)
    if stage := next((tag for tag in REPLIES if tag in asked), None):
        return REPLIES[stage]
    if "current_hypothesis_formula" in whole:
        return '{"next_experiments": [], "current_hypothesis_formula": "1"}'
    if '"final_answer"' in whole:
        return '{"type": "final_answer", "hypothesis": "1"}'
    if template := re.search(r"no imports\.\n\n(.*)\n\nHand in", asked, re.S):
        code = re.sub(r"= \.\.\.", "= 1.0", re.sub(r"```\w*", "", template[1]))
        return f"```python\n{code}\n```"
    if outcome := re.search(r'^Outcomes:\n- data\["(\w+)', asked, re.M):
        target = re.search(r'Deterministic named "(\w+)', asked)
        return _PROGRAM.format(outcome=outcome[1], level=target[1] if target else "level")
    if "<observe>" in asked and (example := re.search(r"Example input: (.*)", whole)):
        return observe(example[1])
    return answer(1) if "<answer>" in asked else "It rises, and then levels off."


_PROGRAM = """```python
import pymc as pm

def build(data):
    with pm.Model() as model:
        level, noise = pm.Normal("{level}", 0, 100), pm.HalfNormal("noise", 50)
        pm.Normal("seen", level, noise, observed=data["{outcome}"])
    return model
```"""


def _instance(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {name: _instance(part) for name, part in schema["properties"].items()}
    if schema.get("type") == "array":
        return [_instance(schema["items"])] * schema.get("minItems", 1)
    return "It levels off." if schema.get("type") == "string" else 1
