from typing import NamedTuple

import pytest
from commands import Result, events_in
from scripted_server import ScriptedServer
from unscored import no_inference  # noqa: F401


class Played(NamedTuple):
    result: Result
    requests: list
    events: list

    @property
    def episode(self):
        return self.result.json["episodes"][0]

    def only(self, kind):
        return [event for event in self.events if event["event"] == kind]

    def prompt(self, place):
        return "\n".join(message["content"] for message in self.requests[place]["messages"])


@pytest.fixture
def run(command, tmp_path):
    """`boxlab run`, by default with the `llm` agent, two experiments and two questions."""

    def run(server, *overrides, out="runs"):
        defaults = {
            "envs": "death_process_direct",
            "agents": "llm",
            "exp.num_experiments": "2",
            "exp.regret": "false",
            "envs.num_evals": "2",
            "llms.base_url": server.url,
            "llms.model_name": "scripted",
        }
        given = {str(override).partition("=")[0] for override in overrides}
        arguments = [f"{key}={value}" for key, value in defaults.items() if key not in given]
        before = len(server.requests)
        result = command("run", *arguments, *overrides, "--out", tmp_path / out, "--json")
        records = sorted((tmp_path / out).glob("*.jsonl"))
        return Played(result, server.requests[before:], events_in(records[0]) if records else [])

    return run


@pytest.fixture
def play(run):
    """The same, with a server of its own for a script."""

    def play(script, *overrides):
        with ScriptedServer(script) as server:
            return run(server, *overrides)

    return play
