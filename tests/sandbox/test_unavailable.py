"""Machines that cannot confine code, by simulation."""

import os
import platform
import subprocess
import sys

import pytest

from boxlab.errors import Unsupported
from boxlab.process.sandbox import Sandbox, run_code
from boxlab.process.worker import CallError


@pytest.fixture(autouse=True)
def no_setting(monkeypatch):
    monkeypatch.delenv("BOXLAB_UNCONFINED", raising=False)


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")


def test_foreign_code_is_refused_with_the_remedy(macos, handler, monkeypatch):
    monkeypatch.setenv("BOXLAB_UNCONFINED", "0")
    for attempt in (lambda: run_code("pass"), Sandbox("test", handler).start):
        with pytest.raises(Unsupported, match=r"macOS.*container.*BOXLAB_UNCONFINED=1"):
            attempt()


def test_trusted_code_runs_anyway(macos, handler):
    with Sandbox("test", handler, trusted=True) as sandbox:
        assert sandbox.call({"source": "result = 1"}) == 1


def test_without_fork_a_plain_worker_serves_trusted_code(handler, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.setattr("boxlab.process.sandbox._HAS_WARDEN", False)
    with Sandbox("test", handler, trusted=True) as sandbox:
        assert sandbox.call({"source": "result = 1"}) == 1
        failures = {
            "error": "1 / 0",
            "crash": "import os; os._exit(0)",
            "timeout": "while True: pass",
        }
        for verdict, source in failures.items():
            with pytest.raises(CallError) as raised:
                sandbox.call({"source": source}, 0.5 if verdict == "timeout" else 60)
            assert raised.value.verdict == verdict
    with pytest.raises(Unsupported, match="WSL"):
        run_code("pass")


def test_the_setting_runs_it_with_a_warning_and_still_ends_its_tree(
    confinement, macos, monkeypatch
):
    monkeypatch.setenv("BOXLAB_UNCONFINED", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "hush")
    source = """
import os, subprocess
assert "OPENAI_API_KEY" not in os.environ
result = subprocess.Popen(["sleep", "600"], start_new_session=True).pid
"""
    with pytest.warns(UserWarning, match="unconfined"):
        outcome = run_code(source)
    assert (outcome.verdict, outcome.confined) == ("ok", False)
    with pytest.raises(ProcessLookupError):
        os.kill(outcome.result, 0)


def test_the_setting_does_not_switch_confinement_off(confinement, monkeypatch):
    monkeypatch.setenv("BOXLAB_UNCONFINED", "1")
    assert run_code("pass").confined


DENY = """
import pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.ERRNO(38), {!r})
rules.load()
"""
NO_LIBRARY = """
import ctypes.util
find = ctypes.util.find_library
ctypes.util.find_library = lambda name: None if name == "seccomp" else find(name)
"""


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        (DENY.format("landlock_create_ruleset"), "Linux 5.13"),
        (DENY.format("landlock_restrict_self"), "The kernel refused"),
        (NO_LIBRARY, "apt install libseccomp2"),
    ],
    ids=["old kernel", "late refusal", "no libseccomp"],
)
def test_a_missing_part_is_named_and_nothing_runs(confinement, setup, words, tmp_path):
    script = (
        setup + "from boxlab.process.sandbox import run_code; import sys; run_code(sys.argv[1])"
    )
    source = f"open({str(tmp_path / 'ran')!r}, 'w')"
    done = subprocess.run([sys.executable, "-c", script, source], capture_output=True, text=True)
    assert words in done.stderr.splitlines()[-1]
    assert not (tmp_path / "ran").exists()


def test_where_tracing_is_forbidden_processes_are_counted_on_a_timer(confinement):
    script = DENY.format("ptrace") + (
        "from boxlab.process.sandbox import Limits, run_code\n"
        "source = 'import os, time; os.fork(); os.fork(); time.sleep(60)'\n"
        "print(run_code(source, Limits(processes=3)).verdict)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "processes\n"
