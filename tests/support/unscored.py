"""A fixture for tests of spaces and texts."""

import pytest

from boxlab.runner.goal import ModelGoal


@pytest.fixture
def no_inference(monkeypatch):
    """Compiling a world's posterior takes ten seconds."""
    monkeypatch.setattr(ModelGoal, "score_design", lambda *_: {"eig": 0.5})
    monkeypatch.setattr(ModelGoal, "score_answers", lambda *_: {"error": 1.0})
    monkeypatch.setattr(ModelGoal, "norm_factors", lambda _: None)
