import pytest

from boxlab.process.worker import Worker, WorkerError

HANDLER = """
import os, time

def handle(request):
    print("noise")
    if request["do"] == "raise":
        raise ValueError("bad luck")
    if request["do"] == "crash":
        os._exit(3)
    if request["do"] == "hang":
        time.sleep(60)
    return os.getpid()
"""


@pytest.fixture
def worker(tmp_path):
    (tmp_path / "handler.py").write_text(HANDLER)
    worker = Worker("test", tmp_path / "handler.py")
    yield worker
    worker.close()


@pytest.mark.parametrize(
    ("action", "message", "survives"),
    [("raise", "ValueError: bad luck", True), ("crash", "crashed", False), ("hang", "past", False)],
)
def test_a_failure_costs_one_call(worker, action, message, survives):
    process = worker.call({"do": "answer"}, 60)
    with pytest.raises(WorkerError, match=message):
        worker.call({"do": action}, 0.5 if action == "hang" else 60)
    assert (worker.call({"do": "answer"}, 60) == process) == survives
