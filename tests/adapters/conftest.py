import pytest

from boxlab.runner.tasks import ModelTask


@pytest.fixture
def no_inference(monkeypatch):
    """For tests of spaces and texts: compiling a world's posterior takes ten seconds."""
    monkeypatch.setattr(ModelTask, "score_design", lambda *_: {"eig": 0.5})
    monkeypatch.setattr(ModelTask, "score_answers", lambda *_: {"error": 1.0})
    monkeypatch.setattr(ModelTask, "norm_factors", lambda _: None)
