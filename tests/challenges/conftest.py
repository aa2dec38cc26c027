import json

import pytest

from boxlab.process.worker import Outcome
from boxlab.suites.challenges import grading, runner


@pytest.fixture
def no_sandbox(monkeypatch):
    """Runs the tests' own harmless code in this process, where a test needs many answers."""

    def call(request):
        return json.loads(json.dumps(runner.handle(request)))

    def run_code(script, limits, inputs):
        try:
            return Outcome("ok", result=call(inputs["request"]))
        except Exception as error:  # noqa: BLE001
            return Outcome("error", f"{type(error).__name__}: {error}")

    monkeypatch.setattr(grading, "run_code", run_code)
    monkeypatch.setattr(grading._Truths, "call", lambda self, request: call(request))
    monkeypatch.setattr(grading, "_MOST_AT_ONCE", 1)
