"""GPT-4o's published replies: our parser must read from them what BoxingGym stored."""

import json
import re

import numpy as np
import pytest

from boxlab.agents.language.replies import read_tags
from boxlab.core.reading import NUMBER
from boxlab.errors import InputError
from boxlab.model.loader import require_world

REPLY = "role:assistant, messaage:"


@pytest.fixture(scope="module")
def runs(outside_data):
    paths = sorted((outside_data / "boxinggym").glob("*/[!r]*.json"))
    assert paths
    return {f"{path.parent.name}/{path.name}": json.loads(path.read_text()) for path in paths}


def world_of(run):
    return require_world(run["config"]["envs"]["env_name"], run["config"]["envs"]["env_params"])


def replies(messages, tag):
    """Each reply that the original took. It asked again after the others."""
    taken, wanted = [], None
    for message, following in zip(messages, [*messages[1:], ""], strict=True):
        if not message.startswith(REPLY):
            asked = re.findall("<(observe|answer)>|(Limit your explanation|[0-9]+ words)", message)
            wanted = asked[-1][0] if asked else wanted
        elif wanted == tag and "previous response was not valid" not in following:
            taken.append(message.removeprefix(REPLY))
    return taken


def numbers_in(text):
    return [float(number) for number in re.findall(NUMBER, text)]


def design_meant(name, query):
    """The stored query, read without the world's own parser."""
    if name == "morals":
        first, second = (group.split(", ") for group in re.findall(r"\[(.*?)\]", query))
        return {"group1": first, "group2": second, "intervention": query.split()[-1]}
    numbers = numbers_in(query)
    if name == "emotion":
        return {"prizes": numbers[:3], "probs": numbers[3:6], "win": numbers[6]}
    if name == "hyperbolic_temporal_discount":
        return [int(number) for number in numbers]
    return numbers[0] if len(numbers) == 1 else numbers


def test_the_same_designs_are_read(runs):
    compared = 0
    for name, run in runs.items():
        space = world_of(run).design_space(np.random.default_rng(0))
        said, data = replies(run["scientist_messages"], "observe"), run["data"]
        for reply, query, ok in zip(said, data["queries"], data["successes"], strict=True):
            block = next(iter(read_tags(reply, "observe")), None)
            assert block == query, name
            if ok:
                assert space.parse(block) == design_meant(name.split("/")[0], query), name
                compared += 1
    assert compared > 9 * len(runs)


def test_the_same_answers_are_read(runs):
    compared = 0
    for name, run in runs.items():
        results, world = run["data"]["results"], world_of(run)
        if len(results[0]) < 4 or "boxloop_oed" in name:  # no answers, or a program's
            continue
        stored = [answer for result in results for answer in result[3]]
        said = replies(run["naive_messages"] or run["scientist_messages"], "answer")
        names = [column.name for column in world.outcomes()]
        for reply, answer in zip(said, stored, strict=True):
            block = next(iter(read_tags(reply, "answer")), None)
            plain = re.sub(r"/9| for group [12]", "", answer)
            if re.search(r"[a-z] [a-z]|\*", plain):  # a refusal, or a sum left undone
                with pytest.raises(InputError):
                    world.metric().read(block, len(names), names)
                continue
            read = world.metric().read(block, len(names), names)
            assert read.tolist() == numbers_in(plain), name
            compared += 1
    assert compared > 10 * len(runs)
