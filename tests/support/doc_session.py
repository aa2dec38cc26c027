"""A reader who follows one page from top to bottom, in the working folder."""

import io
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType

import pytest
from commands import run_command
from doc_checks import check_instead, check_unrun
from doc_pages import ROOT, commands, operators, words

FILES = ROOT / "tests/docs/files"  # what a page takes its reader to have, by the page's name
_TYPED = {"agents=human": "1\n", "audit": "pass\nIts rules cover the observations.\n"}
_SECONDS = 600


class Session:
    def __init__(self, monkeypatch, capsys):
        self._patch, self._capsys = monkeypatch, capsys
        monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
        self._names = vars(script)
        self._servers = []

    def follow(self, block):
        if block.title:
            Path(block.title).parent.mkdir(parents=True, exist_ok=True)
            Path(block.title).write_text(block.text)
        elif block.why_not_run:
            check_unrun(block)
        elif block.language == "python":
            self._python(block)
        elif block.language == "sh":
            for command in commands(block.text):
                if not check_instead(command):
                    self._shell(command, block.where)

    def close(self):
        for server in reversed(self._servers):
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()

    def _python(self, block):
        self._capsys.readouterr()
        exec(compile("\n" * block.line + block.text, block.where, "exec"), self._names)
        printed = self._capsys.readouterr().out
        for promise in re.findall(r"# prints: (.*)", block.text):
            pattern = ".*".join(map(re.escape, promise.strip().split("…")))
            assert re.search(pattern, printed), f"{block.where} promises {promise!r}:\n{printed}"

    def _shell(self, command, where):
        found = operators(command)
        if found[-1:] == ["&"]:
            self._start(command)
        elif found or not command.startswith(("boxlab ", "export ", "cd ")):
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", command],
                input="",
                text=True,
                capture_output=True,
                timeout=_SECONDS,
            )
            assert done.returncode == 0, f"{where}: {command}\n{done.stdout}{done.stderr}"
        elif command.startswith("export "):
            for setting in words(command)[1:]:
                self._patch.setenv(*setting.split("=", 1))
        elif command.startswith("cd "):
            self._patch.chdir(words(command)[1])
        else:
            done = self._boxlab(words(command)[1:])
            assert done.code == 0, f"{where}: {command}\n{done.out}{done.err}"

    def _boxlab(self, arguments):
        """In this process, so that the pages share what JAX has compiled."""
        if "envs=physgym" in arguments and not any("envs.path=" in word for word in arguments):
            arguments = [*arguments, f"envs.path={FILES / 'physgym.yaml'}"]
        with pytest.MonkeyPatch.context() as patch:
            typed = "".join(lines for cue, lines in _TYPED.items() if cue in arguments)
            patch.setattr(sys, "stdin", io.StringIO(typed * 100))
            if "submit" in arguments:  # the count of batches is kept in the cache
                patch.setenv("BOXLAB_CACHE", str(Path("cache").resolve()))
            return run_command(self._capsys, *arguments)

    def _start(self, command):
        port = re.search(r"--port[ =](\d+)", command)
        if port:  # whatever listens there later must be ours
            socket.create_server(("127.0.0.1", int(port[1]))).close()
        log = Path(f"server-{len(self._servers)}.log")
        with log.open("w") as file:
            server = subprocess.Popen(
                ["bash", "-c", f"{command}\nwait $!"],
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self._servers.append(server)
        deadline = time.monotonic() + _SECONDS
        while port and not _listens(int(port[1])):
            assert server.poll() is None, f"{command}\n{log.read_text()}"
            assert time.monotonic() < deadline, f"{command} never listened"
            time.sleep(0.2)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
