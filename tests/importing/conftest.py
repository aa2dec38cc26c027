import json

import pytest


@pytest.fixture
def publish(tmp_path):
    """Writes a file in BoxingGym's format. A step is (query, response), or a refused query."""

    def write(
        env="death_process",
        goal="direct",
        steps=(("1.0", 32),),
        questions=("How many by time 0.5?", "How many by time 1.5?"),
        truths=(20, 39),
        answers=("22.9", "35"),
        name="run.json",
        seed=1,
        include_prior=True,
        use_ppl=False,
        explanation=None,
        briefing="Study the system.",
        params=None,
    ):
        attempts = [
            (*step, True) if isinstance(step, tuple) else (step, "No.", False) for step in steps
        ]
        count = sum(ok for *_, ok in attempts) + "".join("FT"[ok] for *_, ok in attempts).count(
            "FFF"
        )
        is_program = use_ppl and not explanation
        asked = [text if is_program else f"The last result is 7.\n{text}" for text in questions]
        result = [[0.25, 0.125], asked] + ([truths, answers] if truths else [])
        kind = "discovery" if explanation else "oed"
        content = {
            "config": {
                "seed": seed,
                "include_prior": include_prior,
                "use_ppl": use_ppl,
                "llms": {"model_name": "some-model", "temperature": 0.0, "max_tokens": 512},
                "exp": {"num_experiments": [count], "experiment_type": kind},
                "envs": {"env_name": env, "goal_name": goal, "com_limit": 5, "env_params": params},
            },
            "data": {
                "results": [result],
                "queries": [query for query, _, _ in attempts],
                "observations": [response for _, response, _ in attempts],
                "successes": [ok for _, _, ok in attempts],
                "explanations": [explanation] if explanation else [],
                "eigs": [0.017] * count,
            },
            "scientist_messages": [f"role:system, messaage:{briefing}"],
            "naive_messages": None,
        }
        path = tmp_path / "results" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=4))
        return path

    return write


@pytest.fixture
def run_import(command, tmp_path):
    return lambda path, *options: command("import", path, "--out", tmp_path / "out", *options)


@pytest.fixture
def events(tmp_path):
    """The events of one kind in the only record."""

    def read(kind):
        (record,) = (tmp_path / "out").iterdir()
        lines = map(json.loads, record.read_text().splitlines())
        return [event for event in lines if event["event"] == kind]

    return read
