import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from scripted_server import Raw, completion, error

from boxlab.core.chat import RunStopped
from boxlab.llm.budget import Budget, call_cost, estimate_cost, most_cost
from boxlab.llm.journal import totals
from boxlab.llm.settings import PROVIDERS, LanguageModelConfig

PRICES = {"model": "scripted", "input": 0, "output": 2000}
DOLLAR = completion("fine", usage={"prompt_tokens": 5, "completion_tokens": 500})
PATIENCE = 60  # seconds; only a failing test waits


def test_gpt_4o_costs_its_published_prices():
    config = LanguageModelConfig.preset("openai", model_name="gpt-4o")
    assert estimate_cost(config, 2_000_000, 0) == pytest.approx(2 * 2.5)
    assert estimate_cost(config, 0, 1_000_000) == pytest.approx(10)
    assert call_cost(config, 2000, 100, cached_tokens=1000) == pytest.approx(
        (1000 * 2.5 + 1000 * 1.25 + 100 * 10) / 1e6
    )


@pytest.mark.parametrize("name", PROVIDERS)
def test_hosted_presets_have_prices_and_others_none(name):
    cost = estimate_cost(LanguageModelConfig.preset(name), 1000, 1000)
    assert cost > 0 if PROVIDERS[name].hosted else cost is None


def test_prices_follow_the_model_and_the_server():
    def cost(**overrides):
        return estimate_cost(LanguageModelConfig.preset("openai", **overrides), 10**6, 10**6)

    assert cost(model_name="gpt-4o-mini") == pytest.approx(0.15 + 0.6)
    assert cost(model_name="no-such-model") is None
    assert cost(base_url="http://127.0.0.1/v1") is None
    assert cost(base_url="https://eu.api.openai.com/v1") is None
    assert cost(extra_body={"prompt_cache_options": {"ttl": "12h"}}) is None
    assert cost(extra_body={"service_tier": "priority"}) == pytest.approx(2 * cost())
    assert cost(model_name="scripted", prices=PRICES) == 2000
    assert cost(model_name="no-such-model", prices=PRICES) is None


@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({}, None),
        ({"cost": 0}, None),
        ({"cost": 0.25}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
    ],
)
def test_a_reported_cost_is_used_and_an_unknown_one_is_null(attempt, reported, cost):
    run = attempt(completion("fine", usage={"prompt_tokens": 5, "completion_tokens": 1} | reported))
    run.ask("hello")
    assert run.calls[0]["cost"] == totals(run.events)["cost"] == cost


def test_the_cap_counts_what_was_spent_before(attempt):
    run = attempt(DOLLAR, budget=Budget(3, spent=1), prices=PRICES)
    run.ask("one")
    run.ask("two")
    with pytest.raises(RunStopped, match=r"cap of \$3 is reached.*llms\.max_cost"):
        run.ask("three")
    assert len(run.server.requests) == len(run.calls) == 2


def test_many_threads_pass_the_cap_by_one_call_at_most(attempt, serve):
    server, budget = serve(DOLLAR), Budget(4.5)
    runs = [attempt(server, budget=budget, prices=PRICES) for _ in range(32)]
    with ThreadPoolExecutor(32) as pool:
        failures = [f.exception() for f in [pool.submit(run.ask, "hello") for run in runs]]
    assert failures.count(None) == len(server.requests) == budget.spent == 5
    assert {type(failure) for failure in failures if failure} == {RunStopped}


LOST = {
    "hang-up": Raw(0),
    "half a body": Raw(200, '{"choices": [{"mess'),
    "broken off": completion("So", "error"),
    "gateway timeout": error(504, "Upstream timed out"),
    "failed upstream": Raw(200, {"error": {"code": 500, "message": "Provider returned error"}}),
}


@pytest.mark.parametrize("fault", LOST.values(), ids=LOST)
def test_a_lost_reply_counts_at_the_most_that_it_can_cost(attempt, fault):
    run = attempt(fault, prices=PRICES, max_tokens=500, max_cost=3)
    with pytest.raises(RunStopped, match=r"cap of \$3 is reached"):
        run.ask("hello")
    assert len(run.server.requests) == run.model.budget.spent == totals(run.events)["paid"] == 3


def test_calls_that_time_out_together_keep_the_cap(attempt, serve):
    release, budget = threading.Event(), Budget(5)
    budget.sleep = lambda _: None
    server = serve(lambda _: release.wait() and "late")
    settings = {"prices": PRICES, "max_tokens": 500, "timeout": 0.5}
    runs = [attempt(server, budget=budget, **settings) for _ in range(12)]
    with ThreadPoolExecutor(12) as pool:
        failures = [f.exception() for f in [pool.submit(run.ask, "hello") for run in runs]]
    release.set()
    assert {type(failure) for failure in failures} == {RunStopped}
    assert len(server.requests) <= budget.spent == sum(totals(r.events)["paid"] for r in runs) == 5


def test_threads_that_share_a_model_share_its_cap(attempt):
    run = attempt(DOLLAR, prices=PRICES, max_cost=4.5)
    with ThreadPoolExecutor(16) as pool:
        failures = [f.exception() for f in [pool.submit(run.ask, "hello") for _ in range(16)]]
    assert failures.count(None) == len(run.server.requests) == 5


def test_a_request_that_was_turned_away_or_never_sent_is_free(attempt, dead_server):
    busy = attempt([error(429, "Later"), error(503, "Busy"), DOLLAR], prices=PRICES, max_cost=0.5)
    busy.ask("hello")
    dead = attempt(dead_server, prices=PRICES, max_cost=0.5)
    with pytest.raises(RunStopped, match="Cannot reach"):
        dead.ask("hello")
    assert [run.model.budget.spent for run in (busy, dead)] == [1, 0]


def test_a_lost_reply_of_unknown_cost_stops_a_capped_run(hosted):
    run = hosted("openrouter", Raw(0), model_name="not/listed", max_cost=9)
    with pytest.raises(RunStopped, match=r"a reply was lost.*llms\.prices"):
        run.ask("hello")
    assert len(run.server.requests) == 1


@pytest.mark.parametrize(
    ("prices", "dollars"),
    [
        (None, 1000 * 2 + 3000 * 0.1 + 6000 * 2.5 + 100 * 10),
        ({"input": 4, "output": 1}, 4000 * 4 + 6000 * 5 + 100),
        ({"input": 4, "output": 1, "cache_write": 8}, 4000 * 4 + 6000 * 8 + 100),
    ],
)
def test_writing_to_a_cache_costs_more_than_plain_input(hosted, prices, dollars):
    details = {"cached_tokens": 3000, "cache_write_tokens": 6000}
    usage = {"prompt_tokens": 10_000, "completion_tokens": 100, "prompt_tokens_details": details}
    prices = prices and prices | {"model": "gpt-6.2-sol"}
    run = hosted("openai", completion("fine", usage=usage), prices=prices)
    run.ask("hello")
    assert run.calls[0]["cost"] == run.model.budget.spent == pytest.approx(dollars / 1e6)


def test_the_most_that_a_call_can_cost_allows_for_a_cache_write():
    config = LanguageModelConfig.preset("openai")
    assert most_cost(config, 100_000, 1000) == pytest.approx(0.1 * 2.5 + 0.001 * 10)


def test_a_cap_without_prices_is_refused_before_any_call(attempt):
    run = attempt(DOLLAR, max_cost=1)
    with pytest.raises(RunStopped, match=r"prices of scripted .* llms\.prices\.model=scripted"):
        run.ask("hello")
    assert run.server.requests == []


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 5, "completion_tokens": 0}])
def test_a_cap_without_token_counts_stops_after_the_first_call(attempt, usage):
    run = attempt(completion("fine", usage=usage), max_cost=9, prices=PRICES)
    assert run.ask("one").text == "fine"
    with pytest.raises(RunStopped, match="did not say how many tokens"):
        run.ask("two")


def test_a_provider_that_reports_costs_needs_no_prices(attempt, serve, monkeypatch):
    server = serve([completion("fine", usage={"cost": cost}) for cost in (0, 2)])
    monkeypatch.setitem(PROVIDERS, "openrouter", replace(PROVIDERS["openrouter"], url=server.url))
    monkeypatch.setenv("OPENROUTER_API_KEY", "test")
    run = attempt(server, max_cost=1)
    run.ask("one")
    run.ask("two")
    with pytest.raises(RunStopped, match="is reached"):
        run.ask("three")
    assert [call["cost"] for call in run.calls] == [0, 2]


def test_stop_frees_calls_that_wait_for_a_reply_or_for_their_turn(attempt, serve):
    arrived, release, budget = threading.Event(), threading.Event(), Budget(0.5)
    server = serve(lambda _: arrived.set() or (release.wait() and "late"))
    runs = [attempt(server, budget=budget, prices=PRICES) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(run.ask, "hello") for run in runs]
        assert arrived.wait(PATIENCE)
        budget.stop("Interrupted.")
        budget.stop("A later reason.")
        assert {str(future.exception(PATIENCE)) for future in futures} == {"Interrupted."}
    release.set()
    with pytest.raises(RunStopped, match="Interrupted"):
        runs[0].ask("later")
    assert len(server.requests) == 1
    assert sum(totals(run.events)["paid"] for run in runs) == 512 * 2000 / 1e6  # the one in flight


def test_stop_ends_the_wait_before_a_retry(attempt):
    budget, asleep = Budget(), threading.Event()
    budget.sleep = lambda seconds: asleep.set() or Budget.sleep(budget, seconds)
    run = attempt(error(429, "Later", {"Retry-After": "100"}), budget=budget)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(run.ask, "hello")
        assert asleep.wait(PATIENCE)
        budget.stop("Interrupted.")
        assert str(future.exception(PATIENCE)) == "Interrupted."


def test_32_calls_are_in_flight_together_and_reuse_their_connections(attempt, serve):
    everyone = threading.Barrier(32, timeout=PATIENCE)
    server, budget = serve(lambda _: f"arrival {everyone.wait()}"), Budget(1000)
    with ThreadPoolExecutor(32) as pool:
        for _ in range(2):
            runs = [attempt(server, budget=budget, prices=PRICES) for _ in range(32)]
            assert len(set(pool.map(lambda run: run.ask("hello").text, runs))) == 32
    assert len(server.connections) < 64
