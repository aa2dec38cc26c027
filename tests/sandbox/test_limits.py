import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from boxlab.errors import InputError
from boxlab.process.sandbox import Limits, Sandbox, run_code
from boxlab.process.worker import CallError

pytestmark = pytest.mark.usefixtures("confinement")

SMALL = Limits(memory_mb=100, scratch_mb=4, processes=5, output_bytes=10_000, reply_bytes=100_000)
# The code shares a process with the worker's loop, so it can find the channel and the call.
FORGER = """
import sys
frame = sys._getframe()
while "channel" not in frame.f_locals:
    frame = frame.f_back
call = frame.f_locals["message"].split(b'"')[3]
send, pipe = frame.f_locals["channel"].send, frame.f_locals["channel"].outgoing
"""
DAEMON = """
import os, time
read, write = os.pipe()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        os.setpgid(0, 0)
        os.write(write, b"%d" % os.getpid())
        time.sleep(600)
    os._exit(0)
result = [os.getpid(), int(os.read(read, 20))]
"""


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "gone"


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_a_script_gives_its_output_and_result(scratches):
    source = (
        "import sys, numpy; print('é'); print(1, file=sys.stderr); result = numpy.arange(n), 1j"
    )
    outcome = run_code(source + ".imag", inputs={"n": 2})
    assert (outcome.verdict, outcome.stdout, outcome.stderr) == ("ok", "é\n", "1\n")
    assert (outcome.result, outcome.confined) == ([[0, 1], 1.0], True)
    assert list(scratches.iterdir()) == []


def test_an_error_shows_the_line_of_the_script_alone():
    outcome = run_code("x = 1\nx / 0")
    assert (outcome.verdict, outcome.detail) == ("error", "ZeroDivisionError: division by zero")
    assert 'File "<code>", line 2' in outcome.stderr
    assert "x / 0" in outcome.stderr
    assert "serve.py" not in outcome.stderr


CASES = {
    "exit zero": ("ok", "import sys; sys.exit(0)"),
    "not plain data": ("ok", "result = object()"),
    "a fork runs off the end": ("ok", "import os; os.fork() and os.wait()"),
    "forks share pages": (
        "ok",
        "import os, time; x = b'x' * 50_000_000; os.fork(); os.fork(); time.sleep(0.3)",
    ),
    "syntax": ("error", "def"),
    "exit code": ("error", "raise SystemExit(3)"),
    "input": ("error", "input()"),
    "hard exit": ("crash", "import os; os._exit(0)"),
    "segfault": ("crash", "import ctypes; ctypes.string_at(0)"),
    "one request": ("memory", "bytearray(10**13)"),
    "growth": ("memory", "import time; x = b'x' * 150_000_000; time.sleep(60)"),
    "children": ("memory", "import os, time; os.fork(); x = b'x' * 60_000_000; time.sleep(60)"),
    "stdout": ("output", "while True: print('x' * 1000)"),
    "stderr": ("output", "import os\nwhile True: os.write(2, b'x' * 1000)"),
    "large result": ("output", "result = 'x' * 200_000"),
    "swelling result": ("output", "result = [[]] * 10_000"),
    "endless reply": ("output", FORGER + "while True: pipe.write(b'x' * 1000)"),
    "endless lines": ("output", FORGER + "while True: pipe.write(b'\\n')"),
    "a closed channel": ("crash", FORGER + "import time; pipe.close(); time.sleep(60)"),
    "large file": ("disk", "open('a', 'wb').write(b'x' * 5_000_000)"),
    "several files": ("disk", "for n in 'abc': open(n, 'wb').write(b'x' * 2_000_000)"),
    "deleted files": (
        "disk",
        "import tempfile, time; files = [tempfile.TemporaryFile() for _ in range(3)]\n"
        "[file.write(b'x' * 2_000_000) for file in files]; time.sleep(60)",
    ),
    "deep folders": ("disk", "import os\nfor _ in range(1100): os.mkdir('deep'); os.chdir('deep')"),
    "forks": ("processes", "import os, time\nfor _ in range(5): os.fork()\ntime.sleep(60)"),
    "a pickle": ("protocol", FORGER + "import pickle; send(pickle.dumps(print) + b'\\n')"),
    "deep JSON": ("protocol", FORGER + "send(b'[' * 3000 + b'\\n')"),
    "another shape": ("protocol", FORGER + "send(b'[1]\\n')"),
    "another call": (
        "protocol",
        FORGER + """send(b'{"call":"0","verdict":"ok","detail":"","result":1}\\n')""",
    ),
    "a made-up verdict": (
        "protocol",
        FORGER + """send(b'{"call":"%s","verdict":[],"detail":"","result":1}\\n' % call)""",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_ending_has_its_verdict_and_leaves_nothing(case, scratches):
    verdict, source = CASES[case]
    outcome = run_code(source, SMALL)
    assert outcome.verdict == verdict, outcome
    assert outcome.result is None
    assert outcome.ok or outcome.detail
    assert max(len(outcome.stdout), len(outcome.stderr)) <= SMALL.output_bytes
    assert list(scratches.iterdir()) == []


def test_the_process_limit_is_exact():
    source = "import subprocess\nfor n in range(9): subprocess.Popen(['sleep', '60']); print(n)"
    outcome = run_code(source, SMALL)
    assert (outcome.verdict, outcome.stdout.split()) == ("processes", ["0", "1", "2", "3"])


def test_counting_processes_does_not_disturb_pipelines_or_signals(inside):
    source = """
import signal, subprocess
result = [subprocess.getoutput("echo a | cat | cat") for _ in range(10)]
signal.signal(signal.SIGALRM, lambda *_: result.append("alarm"))
signal.raise_signal(signal.SIGALRM)
"""
    assert inside(source) == ["a"] * 10 + ["alarm"]


def test_the_deadline_ends_the_whole_tree_and_costs_one_call(handler):
    with Sandbox("test", handler) as sandbox:
        tree = sandbox.call({"source": DAEMON})
        stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
        with pytest.raises(CallError, match=r"test worker ran past 0\.3 s") as caught:
            sandbox.call({"source": stubborn}, 0.3)
        assert caught.value.verdict == "timeout"
        assert [state(pid) for pid in tree] == ["gone", "gone"]
        assert sandbox.call({"source": "result = 1"}) == 1


def test_the_deadline_covers_a_request_that_is_never_read(tmp_path):
    (tmp_path / "stuck.py").write_text("import time; time.sleep(600)")
    with pytest.raises(CallError, match="ran past"):
        Sandbox("test", tmp_path / "stuck.py").call({"text": "x" * 5_000_000}, 0.3)


def test_a_handler_that_does_not_load_says_why(tmp_path):
    (tmp_path / "broken.py").write_text("import not_installed")
    with pytest.raises(CallError, match=r"crashed.*No module named 'not_installed'"):
        Sandbox("test", tmp_path / "broken.py").call({})


def test_the_worker_outlives_an_error_and_rests_between_calls(inside):
    pid = inside("import os; result = os.getpid()")
    with pytest.raises(CallError, match=r"failed\. ValueError: bad luck"):
        inside("raise ValueError('bad luck')")
    assert eventually(lambda: state(pid) in ("T", "t"))
    text = "é" * 1_000_000
    assert inside("import os; result = os.getpid(), text", text=text) == [pid, text]


def test_the_tree_ends_when_boxlab_is_killed(handler, scratches):
    script = (
        "import sys; from boxlab.process.sandbox import Sandbox\n"
        "box = Sandbox('test', sys.argv[1])\n"
        "print(*box.call({'source': sys.argv[2]}), flush=True)\n"
        "box.call({'source': 'import time; time.sleep(600)'})"
    )
    command = [sys.executable, "-c", script, handler, DAEMON]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as parent:
        tree = parent.stdout.readline().split()
        parent.kill()
    assert eventually(lambda: [state(pid) for pid in tree] == ["gone", "gone"])
    assert eventually(lambda: list(scratches.iterdir()) == [])


def test_the_tree_ends_when_the_warden_is_killed(handler, scratches):
    with Sandbox("test", handler) as sandbox:
        *tree, warden = sandbox.call({"source": DAEMON + "result.append(os.getppid())"})
        os.kill(warden, signal.SIGKILL)
    assert eventually(lambda: all(state(pid) in ("gone", "Z") for pid in tree))
    assert list(scratches.iterdir()) == []


def test_threads_share_a_sandbox_or_have_their_own(inside):
    def both(n):
        return inside("result = n", n=n), run_code("result = n", inputs={"n": n}).result

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(both, range(4))) == [(n, n) for n in range(4)]


def test_a_sandbox_outlives_the_thread_that_started_it_and_closes_from_another(handler, scratches):
    sandbox = Sandbox("test", handler)
    own_pid = {"source": "import os; result = os.getpid()"}
    with ThreadPoolExecutor(1) as pool:
        pid = pool.submit(sandbox.call, own_pid).result()
    assert sandbox.call(own_pid) == pid
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(sandbox.call, {"source": "import time; open('go', 'w'); time.sleep(60)"})
        assert eventually(lambda: list(scratches.glob("*/go")))
        sandbox.close()
    assert call.exception().verdict == "crash"


@pytest.mark.parametrize("value", [0, -1, float("nan"), float("inf"), "5", True, None])
def test_a_limit_must_be_a_positive_number(value):
    with pytest.raises(InputError, match="memory_mb"):
        Limits(memory_mb=value)
