"""Records that are written out by hand, so that a report's figures are known beforehand."""

import hashlib
import json

HOSTILE = (
    "=cmd|' /C calc'!A0;@x </script><img src=x onerror=alert(1)><script>window.hit=1</script>"
    " \\input{secret} $x^2$ 50% & [red] \x1b[2J\x1b]0;title\x07 \ud83d"
)


def episode(agent="a", seed=1, errors=(9.0, 1.0), gains=(1.0, 0.5), regret=0.25, **config):
    """Two experiments, with a checkpoint before them and after."""
    config = {
        "env": "pond",
        "agent": agent,
        "seed": seed,
        "include_prior": True,
        "envs": {"env_name": "pond", "goal_name": "direct", "env_params": {"N": 5}},
        "agents": {"agent_name": agent},
        "exp": {"experiment_type": "oed", "num_experiments": [0, len(gains)]},
        "code": {"boxlab": "0.1.0"},
    } | config
    briefing = {"text": "Count the frogs.", "metric": "squared error", "truths": [seed]}
    briefing |= {"norm_mu": 9.0, "norm_sigma": 2.0, "model_informed": agent == "random"}
    scores = [{"eig": gain, "regret": regret} for gain in gains]
    return [
        {"event": "start", "format_version": 1, "time": "2026-01-01T00:00:00+00:00"}
        | {"config": config, "versions": {"boxlab": "0.1.0"}},
        {"event": "briefing", "questions": ["How many?"], **briefing},
        {"event": "checkpoint", "step": 0, "answers": [0], "error": errors[0]},
        *(
            {"event": "experiment", "step": step, "design": step, "outcome": 3, **scored}
            for step, scored in enumerate(scores, start=1)
        ),
        {"event": "checkpoint", "step": len(gains), "answers": [0], "error": errors[1]},
        {"event": "end", "status": "ok", "seconds": 2.0},
    ]


def law(problem, solved, agent="a", seed=1, level="L1", topic="OPTICS", variables=2):
    envs = {"env_name": "laws", "goal_name": "recover_law", "env_params": {"level": level}}
    start, briefing, *_, end = episode(
        agent, seed, gains=(), env="laws", envs=envs, problem=problem
    )
    verdict = {True: "equivalent", False: "different", None: "undecided"}[solved]
    details = {"verdict": verdict, "topic": topic, "difficulty": {"variables": variables}}
    checkpoint = {"event": "checkpoint", "step": 0, "answers": ["x"], "details": details}
    return [start, briefing | {"metric": None}, checkpoint | {"solved": solved}, end]


def failed(events, reason="It broke."):
    return [*events[:-2], {"event": "end", "status": "failed", "reason": reason, "seconds": 1.0}]


def call(cost, reply="Three.", replayed=False):
    prompt = {"call": None, "shared": 0, "messages": [{"role": "user", "content": "Well?"}]}
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "cost": cost, "truncated": False}
    said = {"model": "m", "purpose": "design", "reply": reply, "replayed": replayed}
    return {"event": "call", "number": 0, "prompt": prompt, **usage, **said}


def hostile_episode(seed=1):
    events = episode(HOSTILE, seed, env=HOSTILE)
    model = dict.fromkeys(("summary", "source"), HOSTILE) | {"findings": [HOSTILE], "elpd_loo": -3}
    curve = {"axes": {HOSTILE: [0.0, 1.5, 3.0]}, "eig": [0.0, 1.2, 0.3]}
    events[1] |= {"text": HOSTILE, "metric": HOSTILE}
    events[3] |= {"outcome": HOSTILE, "curve": curve, "best_design": 1.5, "best_eig": 1.25}
    events[-2] |= {"answers": [HOSTILE], "notes": {"model": model}}
    return [*events[:2], call(0.5, HOSTILE), {"event": "warning", "message": HOSTILE}, *events[2:]]


def write(folder, *records):
    """The last one's path."""
    folder.mkdir(parents=True, exist_ok=True)
    for events in records:
        text = "".join(json.dumps(event) + "\n" for event in events)
        path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.jsonl"
        path.write_text(text)
    return path
