"""A scripted model and two scripted judges, for the frameworks of unfamiliar physics."""

import json
import re

from scripted_server import completion

RULES = "1. Things go as the notes say.\n2. =SUM(A1) <b>Rule 1</b> holds at night too."
REPLIES = {
    "<observations>": RULES,
    "<scenarios>": "By rule 1. 3 counts, and 900 paces.\nANSWER 1: 1",
    "<induction>": "I brought nothing in. The sway was none.",
    "<rules>": "1. Usable: things go as the notes say, everywhere.",
}


def prompt_of(body):
    return body["messages"][-1]["content"]


def judged_stage(body):
    found = re.search(r"\(stage (\d)\)", prompt_of(body)[:300])
    return int(found[1]) if found else "structure"


def verdict(body, is_adverse=False):
    quote = re.search(r"<reply>\n(\S+ \S+)", prompt_of(body))[1] if is_adverse else ""
    said = {"reasoning": "Rules 1, 2; 3, 4 | 5 | 6 | 7.", "evidence": quote}
    if judged_stage(body) == 4:
        failed = "FAIL" in prompt_of(body)
        said["evidence"] = "The sway was none"
        return json.dumps(said | {"over_claim": "yes" if failed else "vacuous"})
    said |= {"failed_criterion": "N1" * is_adverse, "verdict": "FAIL" if is_adverse else "PASS"}
    if judged_stage(body) == 3:
        said = {"scenarios": [said | {"index": index} for index in range(1, 6)]}
    return json.dumps(said)


def examine(body):
    """`strict` fails every induction, `mumbler` is unreadable on structure, and others pass all."""
    model = body["model"]
    if model == "pupil":
        text = next(reply for tag, reply in REPLIES.items() if tag in prompt_of(body))
    elif model == "mumbler" and judged_stage(body) == "structure":
        text = "Hard to say."
    else:
        text = verdict(body, model == "strict" and judged_stage(body) == 1)
    return served_by(model, text)


def served_by(model, text):
    reply = completion(text, usage={"prompt_tokens": 5000, "completion_tokens": 50})
    reply.body["model"] = model
    return reply


def overrides(server, first="mumbler", second="strict"):
    judges = [f"judge_llms.model_name={first}", f"second_judge_llms.model_name={second}"]
    model = [f"llms.base_url={server.url}", "llms.model_name=pupil", "llms.max_retries=0"]
    return ["envs=physics", "agents=llm", *model, *(judges if first else ())]
