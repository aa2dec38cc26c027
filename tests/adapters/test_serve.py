"""`boxlab serve` as a process of its own, through the protocols' real clients."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import pytest
from commands import events_in

# It notes every address that the server looks up or connects to, and lets none through.
BOXLAB = [
    sys.executable,
    "-c",
    """
import sys
def note(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print("REACHED OUT", event, arguments, file=sys.stderr, flush=True)
        raise OSError("No connection is expected.")
sys.addaudithook(note)
from boxlab.cli.main import main
main()
""",
    "serve",
]
LAWS = ["envs=textbook_laws", "envs.ids=pendulum", "exp.num_experiments=2"]
LAW = ["2*pi*sqrt(l/g)"]
LOUD = """
import os
import numpyro, numpyro.distributions as dist
print("printed on loading")
design, outcome = {"x": (0.0, 4.0)}, "y"
def model(x):
    os.write(1, b"written by a library\\n")
    slope = numpyro.sample("slope", dist.Normal(0.0, 1.0))
    numpyro.sample("y", dist.Normal(slope * x, 1.0))
"""


def endings(folder):
    records = map(events_in, folder.glob("*.jsonl"))
    return sorted(
        (e[0]["config"]["agent"], e[0]["config"]["seed"], e[-1].get("status")) for e in records
    )


@asynccontextmanager
async def mcp_client(*arguments):
    from mcp import ClientSession, StdioServerParameters
    from mcp.client.stdio import stdio_client

    program, *words = [*BOXLAB, *map(str, arguments)]
    server = StdioServerParameters(command=program, args=words, env=dict(os.environ))
    async with stdio_client(server, sys.__stderr__) as streams, ClientSession(*streams) as client:
        await client.initialize()

        async def call(tool, **arguments):
            result = (await client.call_tool(tool, arguments)).model_dump(by_alias=True)
            return result["content"][0]["text"], result["isError"]

        yield client, call


@pytest.mark.slow
def test_mcp_plays_each_episode_once_and_resumes(tmp_path):
    arguments = [*LAWS, "seed=1,2", "--out", tmp_path, "--agent", "visitor"]

    async def first():
        async with mcp_client(*arguments) as (client, call):
            names = [tool.name for tool in (await client.list_tools()).tools]
            assert names == [
                "start_episode", "run_experiment", "finish_experiments", "test_hypothesis", "answer"
            ]  # fmt: skip
            assert await call("answer", answers=LAW) == ("Call start_episode first.", True)
            assert "A bob swings" in (await call("start_episode"))[0]
            assert (await call("run_experiment"))[1]
            design = {"l": 2, "g": 2, "m": 1}
            assert "gave: 6.28318" in (await call("run_experiment", design=design))[0]
            assert "Experiments left: 1." in (await call("start_episode"))[0]  # no fresh start
            calls = (call("run_experiment", design=design) for _ in range(4))
            assert sum(not is_error for _, is_error in await asyncio.gather(*calls)) == 1
            assert await call("answer", answers=LAW) == (
                "The episode is over. Call start_episode.",
                False,
            )
            assert (await call("answer", answers=LAW))[1]
            assert "Experiments left: 2." in (await call("start_episode"))[0]

    async def second():
        async with mcp_client(*arguments) as (_, call):
            await call("start_episode")
            await call("finish_experiments")
            await call("answer", answers=LAW)
            assert "No episode is left" in (await call("start_episode"))[0]

    asyncio.run(first())
    assert endings(tmp_path) == [("visitor", 1, "ok"), ("visitor", 2, "failed")]
    warned = ["same connection" in path.read_text() for path in sorted(tmp_path.glob("*.jsonl"))]
    assert warned == [False, True]  # the second seed has the same law
    asyncio.run(second())
    assert endings(tmp_path)[2:] == [("visitor (repeat 1)", 2, "ok")]


@pytest.mark.slow
def test_mcp_prints_only_the_protocol_and_ends_its_record_when_stopped(tmp_path):
    (tmp_path / "loud.py").write_text(LOUD)
    overrides = ["envs=loud.py", "envs.env_params.num_particles=1024", "exp.regret=false"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    with subprocess.Popen([*BOXLAB, *overrides], cwd=tmp_path, text=True, **pipes) as server:

        def send(method, params, **number):
            message = {"jsonrpc": "2.0", "method": method, "params": params, **number}
            print(json.dumps(message), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline()) if number else None

        try:
            send("initialize", hello | {"clientInfo": {"name": "test", "version": "1"}}, id=1)
            send("notifications/initialized", {})
            send("tools/call", {"name": "start_episode"}, id=2)
            reply = send("tools/call", {"name": "run_experiment", "arguments": {"design": 1}}, id=3)
            server.terminate()
            assert server.wait(30) == 128 + signal.SIGTERM
        finally:
            server.kill()
        rest, messages = server.stdout.read(), server.stderr.read()
    assert "The input 1.0 gave" in reply["result"]["content"][0]["text"]
    assert rest == ""
    assert "printed on loading" in messages
    assert "written by a library" in messages
    assert "REACHED OUT" not in messages
    assert endings(tmp_path / "runs") == [("mcp", 1, "failed")]


@contextmanager
def openreward_server(*arguments):
    # Were the library's own start-up run, this would send it metrics.
    with socket.create_server(("127.0.0.1", 0)) as collector:
        collector.setblocking(False)
        address = f"http://127.0.0.1:{collector.getsockname()[1]}"
        names = ("OPENREWARD_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
        words = [*BOXLAB, *map(str, arguments), "--protocol", "openreward", "--port", "0"]
        environment = os.environ | dict.fromkeys(names, address)
        with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True) as server:
            try:
                line = next(line for line in server.stderr if line.startswith("Serving"))
                yield re.search(r"http://127\.0\.0\.1:\d+", line)[0]
                server.send_signal(signal.SIGINT)
                messages = server.communicate(timeout=60)[1]
            finally:
                server.kill()
        assert "REACHED OUT" not in messages
        assert "Traceback" not in messages
        with pytest.raises(BlockingIOError):
            collector.accept()


@pytest.mark.slow
def test_openreward_sessions_are_isolated_scored_and_recorded(tmp_path, command, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    import httpx2
    from openreward import EnvironmentsAPI  # `OpenReward` would look for updates

    def text(output):
        return output.blocks[0].text

    arguments = [*LAWS, "envs.noise=0.01", "seed=918273,2", "--out", tmp_path]
    with openreward_server(*arguments) as address, EnvironmentsAPI(address, api_key="") as api:
        env = api.get("boxlab")
        tasks = env.list_tasks("test")
        assert [task.task_spec for task in tasks] == [{"episode": 0}, {"episode": 1}]
        schemas = {tool.name: tool.input_schema for tool in env.list_tools()}
        assert schemas["test_hypothesis"]["required"] == ["formula"]

        design = {"design": {"l": 2, "g": 2, "m": 1}}
        with env.session(tasks[0]) as one, env.session(tasks[1]) as two:
            assert "A bob swings" in one.get_prompt()[0].text
            assert "takes these arguments" in text(one.call_tool("run_experiment", {"x": 1}))
            results = [text(s.call_tool("run_experiment", design)) for s in (one, two, one, one)]
            assert "Experiments left: 1." in results[1]
            assert "No experiment is left" in results[3]
            last = one.call_tool("answer", {"answers": LAW})
            assert (last.reward, last.finished, last.metadata) == (1, True, None)
            with pytest.raises(Exception, match="finished"):
                one.call_tool("answer", {"answers": LAW})
        with env.session(split="test", index=0) as again:
            assert text(again.call_tool("run_experiment", design)) == results[0]
            again.call_tool("finish_experiments")
            assert again.call_tool("answer", {"answers": ["l"]}).reward == 0

        def create(task, **headers):
            headers["X-Session-ID"] = "vanishes"
            return httpx2.post(f"{address}/create", json={"task_spec": task}, headers=headers)

        for task in ({"episode": 2}, {"episode": -1}, {"episode": 0, "seed": 5}):
            assert create(task).status_code == 400
        assert create({"episode": 1}, Host="elsewhere.invalid").status_code == 400
        assert create({"episode": 1}).status_code == 200  # and is still open when the server stops

    assert endings(tmp_path) == [
        ("openreward", 2, "failed"),
        ("openreward", 918273, "ok"),
        ("openreward (repeat 1)", 2, "failed"),
        ("openreward (repeat 1)", 918273, "ok"),
    ]
    reported = command("report", tmp_path, "--json").json["episodes"]
    solved = {e["agent"]: e["solved"] for e in reported if e["status"] == "ok"}
    assert solved == {"openreward": True, "openreward (repeat 1)": False}


@pytest.mark.slow
def test_a_port_in_use_is_named(command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = command(
            "serve", *LAWS, "--protocol", "openreward", "--port", port, "--out", tmp_path
        )
    assert result.code == 2
    assert f"Cannot listen on port {port}" in result.err


def test_a_port_is_not_for_mcp(command):
    result = command("serve", "--port", 8000)
    assert (result.code, result.out) == (2, "")
    assert "--protocol openreward" in result.err


@pytest.mark.parametrize(
    ("extra", "library"),
    [("gymnasium",) * 2, ("inspect", "inspect_ai"), ("mcp",) * 2, ("openreward",) * 2],
)
def test_a_missing_extra_gets_a_hint(extra, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"boxlab.adapters.{extra}", raising=False)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]".* @ git\+URL'):
        __import__(f"boxlab.adapters.{extra}")
