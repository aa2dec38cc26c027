"""Every target here is a file, a listener or a process that the test has made."""

import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from boxlab.process.sandbox import Limits, Sandbox, run_code
from boxlab.process.worker import CallError

pytestmark = pytest.mark.usefixtures("confinement")

REFUSED = "PermissionError|not implemented"


@pytest.fixture
def secret(tmp_path):
    path = tmp_path / ".env"
    path.write_text("KEY=hush")
    return path


@pytest.fixture
def bystander():
    """A process outside the sandbox."""
    with subprocess.Popen(["sleep", "600"], env={"KEY": "hush"}) as process:
        yield process
        process.kill()


@pytest.mark.parametrize(
    "source",
    [
        "open(path)",
        "os.listdir(os.path.dirname(path))",
        "os.symlink(path, 'soft'); open('soft')",
        "open('/proc/self/root' + path)",
        "open(path, 'a')",
        "open(path + '.new', 'w')",
        "os.truncate(path, 0)",
        "os.remove(path)",
        "os.chown(path, 1, 1)",
        "os.setxattr(path, 'user.x', b'1')",
    ],
)
def test_outside_files_are_refused(inside, secret, source):
    with pytest.raises(CallError, match=REFUSED):
        inside(f"import os; {source}", path=str(secret))
    assert [path.read_text() for path in secret.parent.iterdir()] == ["KEY=hush"]


def test_outside_files_keep_their_place_mode_and_time(inside, secret):
    before = secret.stat()
    inside("import os; os.chmod(path, 0o777); os.utime(path, (0, 0))", path=str(secret))
    for move in ("link", "rename"):
        with pytest.raises(CallError):
            inside(f"import os; os.{move}(path, 'mine')", path=str(secret))
    assert secret.stat() == before


def test_child_programs_are_confined_too(inside, secret):
    source = "import subprocess; result = subprocess.getoutput(f'cat {path}')"
    assert "denied" in inside(source, path=str(secret))


def test_a_readable_path_is_read_only_and_alone(secret):
    shared = secret.with_name("data.csv")
    shared.write_text("1,2")
    source = "print(open(shared).read()); open(path, mode)"
    for path, mode in ((shared, "w"), (secret, "r")):
        names = {"shared": str(shared), "path": str(path), "mode": mode}
        outcome = run_code(source, inputs=names, readable=[shared])
        assert (outcome.stdout, outcome.detail[:15]) == ("1,2\n", "PermissionError")


def test_trusted_code_is_confined_too(handler, tmp_path):
    request = {"source": "open(path, 'w').close()", "path": str(tmp_path / "kept")}
    with Sandbox("test", handler, trusted=True) as sandbox, pytest.raises(CallError, match=REFUSED):
        sandbox.call(request)
    assert not (tmp_path / "kept").exists()


def test_sandboxes_cannot_read_each_other(inside):
    path = inside("import os; open('mine', 'w').close(); result = os.path.abspath('mine')")
    assert run_code("open(path)", inputs={"path": path}).detail.startswith("PermissionError")


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("place", ["loopback", "file", "abstract"])
def test_no_listener_is_reached(inside, tmp_path_factory, place, kind):
    family = socket.AF_INET if place == "loopback" else socket.AF_UNIX
    file = str(tmp_path_factory.mktemp("s") / "s")
    with socket.socket(family, kind) as listener:
        listener.bind({"loopback": ("127.0.0.1", 0), "file": file, "abstract": f"\0{file}"}[place])
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        address = listener.getsockname()
        for made in ("socket(family, kind)", "socketpair(1, kind)[0]"):
            for use in (f"connect({address!r})", f"sendto(b'x', {address!r})"):
                with pytest.raises(CallError):
                    inside(f"import socket; socket.{made}.{use}", family=family, kind=kind)
        with pytest.raises(BlockingIOError):
            listener.accept() if kind == socket.SOCK_STREAM else listener.recv(1)


def test_no_variable_is_inherited(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    source = "import os, subprocess; result = str(os.environ) + subprocess.getoutput('env')"
    seen = run_code(source, environment={"GIVEN": "welcome"}).result
    assert "welcome" in seen
    assert "hush" not in seen


@pytest.mark.parametrize(
    "source",
    [
        "open(f'/proc/{pid}/environ')",
        "open(f'/proc/{pid}/cmdline')",
        "open(f'/proc/{pid}/mem')",
        "os.listdir('/proc')",
        "os.kill(pid, 9)",
        "os.kill(os.getppid(), 9)",
        "os.pidfd_open(pid)",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "import resource; resource.prlimit(pid, resource.RLIMIT_CPU, (0, 0))",
        "import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
        "import ctypes; assert ctypes.CDLL(None).ptrace(16, pid, 0, 0) == 0, 'PermissionError'",
    ],
)
def test_outside_processes_are_out_of_reach(inside, bystander, source):
    with pytest.raises(CallError, match=REFUSED):
        inside(f"import os; {source}", pid=bystander.pid)
    assert bystander.poll() is None


def test_root_cannot_raise_its_limits(inside):
    with pytest.raises(CallError, match="not allowed"):
        inside("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))")


@pytest.mark.parametrize("name", ["envs/__init__.py", "goals/predict.py", "conf/boxlab.yaml"])
def test_worlds_goals_and_configs_are_hidden(inside, name):
    package, _, file = name.partition("/")
    with pytest.raises(CallError, match="PermissionError"):
        inside("open(path)", path=str(Path(find_spec(f"boxlab.{package}").origin).with_name(file)))


def test_a_handler_imports_the_engine_but_a_script_does_not(inside):
    inside("import boxlab.errors, boxlab.agents")
    assert run_code("import boxlab.errors").verdict == "error"


def test_ordinary_programs_work(inside):
    source = """
import asyncio, concurrent.futures, os, shutil, subprocess, sys, tempfile
with tempfile.TemporaryDirectory() as folder:
    open(f"{folder}/a.py", "w").write("print(6 * 7)")
    shutil.copy2(f"{folder}/a.py", "b.py")
    os.rename("b.py", f"{folder}/b.py")
    result = [subprocess.check_output([sys.executable, f"{folder}/b.py"], text=True)]
result += concurrent.futures.ThreadPoolExecutor(2).map(abs, [-1, -2])
result.append(asyncio.run(asyncio.sleep(0, "slept")))
"""
    assert inside(source) == ["42\n", 1, 2, "slept"]


def test_jax_runs_in_less_memory_than_it_reserves():
    source = """
import jax
reserved = int(open("/proc/self/statm").read().split()[0]) * 4096 if jax.devices() else 0
result = float(jax.jit(lambda x: 2 * x)(3.0)), reserved / 2**20
"""
    outcome = run_code(source, Limits(memory_mb=300))
    assert outcome.result[0] == 6
    assert outcome.result[1] > 300


OLD_KERNEL = """
import os, sys, py_landlock.landlock
from boxlab.process.confine import confine
py_landlock.landlock.get_abi_version = lambda: 1
path, pid = sys.argv[1], int(sys.argv[2])
confine({"scratch": os.getcwd(), "listable": [], "readable": [path]})
open("fine", "w").write(open(path).read())
for attempt in ("os.truncate(path, 0)", "os.open(path, os.O_TRUNC)", "os.kill(pid, 9)"):
    try:
        eval(attempt)
    except OSError:
        print("refused")
"""


def test_the_filter_covers_what_the_first_landlock_lacks(secret, bystander, tmp_path):
    (tmp_path / "scratch").mkdir()
    command = [sys.executable, "-c", OLD_KERNEL, secret, str(bystander.pid)]
    printed = subprocess.check_output(command, cwd=tmp_path / "scratch", text=True)
    assert printed.split() == ["refused"] * 3
    assert secret.read_text() == (tmp_path / "scratch/fine").read_text() == "KEY=hush"
