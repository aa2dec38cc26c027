from contextlib import ExitStack
from dataclasses import replace

import pytest
from scripted_server import ScriptedServer

from boxlab.llm.budget import Budget
from boxlab.llm.client import LanguageModel
from boxlab.llm.journal import Journal
from boxlab.llm.settings import PROVIDERS, LanguageModelConfig


class Attempt:
    """A model, its server and what it recorded. `waits` takes the place of sleeping."""

    def __init__(self, server, past, budget, settings):
        self.server, self.events, self.waits = server, [], []
        settings = {"model_name": "scripted", "base_url": server.url} | settings
        self.config = LanguageModelConfig(**settings)
        if budget is None:
            budget = Budget(self.config.max_cost)
            budget.sleep = self.waits.append
        self.model = LanguageModel(self.config, Journal(past, self.append), budget)
        self.ask = self.model.ask

    def append(self, event, **fields):
        self.events.append({"event": event, **fields})

    @property
    def calls(self):
        return [event for event in self.events if event["event"] == "call"]

    @property
    def warnings(self):
        return [event["message"] for event in self.events if event["event"] == "warning"]


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda script, **options: stack.enter_context(ScriptedServer(script, **options))


@pytest.fixture
def attempt(serve):
    """Takes a script, or a server that is already there."""

    def start(script, past=(), budget=None, **settings):
        server = script if isinstance(script, ScriptedServer) else serve(script)
        return Attempt(server, past, budget, settings)

    return start


@pytest.fixture
def hosted(serve, attempt, monkeypatch):
    """A preset as it is shipped, whose provider is moved to a scripted server."""

    def start(name, script, past=(), **overrides):
        server = script if isinstance(script, ScriptedServer) else serve(script)
        monkeypatch.setitem(PROVIDERS, name, replace(PROVIDERS[name], url=server.url))
        monkeypatch.setenv(PROVIDERS[name].key_variables[0], "test")
        return attempt(server, past, **LanguageModelConfig.preset(name, **overrides).model_dump())

    return start


@pytest.fixture
def dead_server():
    with ScriptedServer([]) as server:
        return server
