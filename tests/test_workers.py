import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from sweeping import is_gone, until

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
        open(request.get("sign", os.devnull), "w").close()
        time.sleep(600)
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


def test_a_runtime_may_print_to_the_pipes_and_make_them_non_blocking(tmp_path):
    """As Julia does, when it hosts the worker's Python."""
    (tmp_path / "handler.py").write_text("def handle(request): return request")
    noisy = "import os, runpy, sys; print('x' * 99_999, flush=True); del sys.argv[0]; "
    noisy += "os.set_blocking(0, False); os.set_blocking(1, False); "
    python = sys.executable, "-c", noisy + "runpy.run_path(sys.argv[0], run_name='__main__')"
    with Worker("test", tmp_path / "handler.py", python) as worker:
        for request in ({"text": "a\nb"}, {"text": "é" * 1_000_000}):
            assert worker.call(request, 60) == request


def test_a_worker_outlives_the_thread_that_started_it(worker):
    with ThreadPoolExecutor(1) as pool:
        process = pool.submit(worker.call, {"do": "answer"}, 60).result()
    assert worker.call({"do": "answer"}, 60) == process


PARENT = """
import signal, sys
from boxlab.process.sandbox import Sandbox
from boxlab.process.worker import Worker

signal.signal(signal.SIGINT, signal.default_int_handler)  # as on a terminal
if sys.argv[1] == "sandbox":
    worker = Sandbox("test", "handler.py", trusted=True)
else:
    worker = Worker("test", "handler.py")
print(worker.call({"do": "answer"}, 60), flush=True)
try:
    worker.call({"do": "hang", "sign": "hanging"}, 600)
except KeyboardInterrupt:
    print(worker.call({"do": "answer"}, 60), flush=True)
"""


@pytest.mark.parametrize("kind", ["plain", "sandbox"])
@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_a_blow_to_the_parents_group_leaves_no_child_and_no_traceback(worker, tmp_path, kind, blow):
    command = [sys.executable, "-c", PARENT, kind]
    place = {
        "cwd": tmp_path,
        "env": os.environ | {"TMPDIR": str(tmp_path)},
    }  # holds its scratch
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **place, **pipes) as parent:
        until(lambda: any(tmp_path.rglob("hanging")) or parent.poll() is not None)
        os.killpg(parent.pid, blow)
        printed, complaints = parent.communicate()
    children = set(map(int, printed.split()))
    assert (complaints, len(children)) == ("", 2 if blow == signal.SIGINT else 1)
    until(lambda: all(map(is_gone, children)))
