"""The time that boxlab adds to a call, beside the bare `openai` client on the same server.

Usage: python benchmarks/llm_overhead.py

The server answers at once, from another process. A boxlab call includes its record on disk, its
price and its spending cap. The floor is the same request, already encoded, by `http.client`.
"""

import http.client
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from pathlib import Path

import openai

from boxlab.llm.client import LanguageModel
from boxlab.llm.journal import Journal
from boxlab.llm.settings import LanguageModelConfig
from boxlab.runner.record import Record

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from scripted_server import ScriptedServer

CALLS = 100
TEXT = "The population falls faster at first, so an earlier time should say more. " * 5


def serve(pipe):
    with ScriptedServer(TEXT) as server:
        pipe.send(server.port)
        pipe.recv()


def timed(work, *arguments, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    work(*arguments, **options)
    return 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)


def measure(port, length, record):
    """Median milliseconds of wall and CPU time. The clients take turns, so they share any noise."""
    url, settings = f"http://127.0.0.1:{port}/v1", {"max_tokens": 512, "temperature": 0}
    prices = {"model": "scripted", "input": 1, "output": 1}
    config = LanguageModelConfig(model_name="scripted", base_url=url, prices=prices, max_cost=1e6)
    model = LanguageModel(config, Journal([], record.append))
    create = openai.OpenAI(base_url=url, api_key="none").chat.completions.create
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(content):
        connection.request("POST", "/v1/chat/completions", content)
        connection.getresponse().read()

    roles = ["user", "assistant"] * length
    history = [{"role": roles[n], "content": f"{n}. {TEXT}"} for n in range(length - 1)]
    times = {"floor": [], "openai": [], "boxlab": []}
    for call in range(CALLS):
        messages = [*history, {"role": "user", "content": f"Question {call}. {TEXT}"}]
        body = {"model": "scripted", "messages": messages, **settings}
        times["floor"].append(timed(post, json.dumps(body).encode()))
        times["openai"].append(timed(create, **body))
        times["boxlab"].append(timed(model.ask, messages))
    return {name: [*map(statistics.median, zip(*t, strict=True))] for name, t in times.items()}


def main():
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    port = ours.recv()
    print(f"Milliseconds a call, median of {CALLS}: wall (CPU)\n")
    print("| Messages | Floor | `openai` | boxlab |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for length in (3, 21, 61, 201):
            medians = measure(port, length, Record(Path(folder) / f"{length}.jsonl"))
            cells = " | ".join(f"{wall:.1f} ({cpu:.1f})" for wall, cpu in medians.values())
            print(f"| {length} | {cells} |")
    ours.send("stop")
    server.join()


if __name__ == "__main__":
    main()
