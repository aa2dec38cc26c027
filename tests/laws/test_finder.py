import json

import numpy as np
import pytest

from boxlab.formulas import equivalent, evaluate, parse

FINDER = "envs=physgym", "agents=law_finder", "envs.level=L4"


@pytest.fixture
def find(run, saved, tmp_path):
    """The episode and its record's events, for a law with one dummy."""

    def with_law(equation, *more, **keys):
        problem = {
            "id": 1,
            "equation": equation,
            "input_variables": dict.fromkeys(parse(equation).symbols, ""),
            "dummy_variables": {"idle": ""},
            "output_variable": {"y": ""},
        }
        result = run(*FINDER, saved(problem | keys), *more)
        (episode,) = result.json["episodes"]
        assert episode["status"] == "ok", episode["reason"]
        record = max((tmp_path / "runs").glob("*.jsonl"), key=lambda path: path.stat().st_mtime)
        return episode, [json.loads(line) for line in record.read_text().splitlines()]

    return with_law


def of_kind(events, kind):
    return [event for event in events if event["event"] == kind]


def details_of(events):
    return of_kind(events, "checkpoint")[-1]["notes"]["model"]["details"]


@pytest.mark.parametrize(
    "equation",
    [
        "sqrt(7)*pi*a**2/(3*sqrt(b))",
        "d*(a*b + 2*c**2)/(3*a*b + c**2)",
        "c/sqrt((a - b)**2 + d**2)",
        "a*sin(t)/(b + a*cos(t))",
        "atan(a/b + 2)",
        "a*exp(-b/c)/(1 + b/c)",
        "a*b**2/2 + a*299792458**2",
    ],
)
def test_it_finds_a_law_with_no_test_to_help(find, equation):
    episode, _ = find(equation, "envs.test_quota=0")
    assert episode["solved"] is True


def test_the_record_tells_how(find):
    episode, events = find("p*a/(a + b)**2/c**3", "envs.level=L3")
    notes = details_of(events)
    stages = {stage["stage"]: stage for stage in notes["stages"]}
    assert stages["screening"]["dummies"] == ["idle"]
    assert equivalent("p/c**3", stages["screening"]["factor"])
    assert notes["hypotheses"] == [{"formula": episode["model"], "verdict": "equivalent"}]
    assert notes["rivals"][0]["error"] < 1e-12
    assert episode["details"]["experiments"] < 100


@pytest.mark.parametrize("refusal", ["not isinstance(n, int) or n < 3", "n >= 0", "a <= 5*n"])
def test_it_finds_the_valid_region(find, refusal):
    code = f"def env_function(a, n):\n if {refusal}: raise ValueError\n return a/(1 + 2*n**2)"
    assert find("a/(1 + 2*n**2)", python_code=code)[0]["solved"] is True


def test_it_keeps_to_ranges_and_whole_numbers(find):
    ranges = {"a": [-3, 5], "b": [0, 2], "n": [1, 9], "idle": [-2, -1]}
    episode, events = find("a*n/(1 + b*n)", ranges=ranges, integers=["n"])
    assert episode["solved"] is True
    assert not of_kind(events, "refused")


def test_many_dummies_need_few_experiments(find):
    dummies = {f"d{place}": "" for place in range(60)}
    episode, _ = find("a**2/b", "exp.num_experiments=50", dummy_variables=dummies)
    assert episode["solved"] is True


@pytest.mark.parametrize("change", ["envs.noise=0.01", "envs.counterfactual=true"])
def test_noise_and_other_exponents(find, change):
    assert find("3*c*sqrt(a/(a + 2*b))", change)[0]["solved"] is True


@pytest.mark.parametrize(
    ("equation", "ranges"),
    [
        ("180/pi*atan(a*cos(pi*t/180)/b**2)", {"a": [0.1, 10], "b": [0.3, 3], "t": [1, 89]}),
        ("180/pi*acos(a/(a + b))", {"a": [1, 300], "b": [1, 200]}),
        ("a/b - c**3/(9*b**2)", {"a": [100, 1e4], "b": [1, 50], "c": [0.01, 1]}),
        ("a**1.3*exp(-(b*c)**3.2)", {"a": [1, 100], "b": [0.001, 0.1], "c": [0.1, 5]}),
        ("a*(1 - exp(-(t/b)**1.7))", {"a": [1, 10], "t": [0.01, 1], "b": [50, 900]}),
        ("a*tanh(b**1.5/c)", {"a": [1, 10], "b": [0.001, 0.1], "c": [1, 30]}),
        ("40*x**2.7 + 900*x**0.4 + 7/x**2.2", {"x": [0.05, 20]}),
    ],
)
def test_degrees_faint_terms_tiny_arguments_and_sums_of_powers(find, equation, ranges):
    episode, events = find(equation, "envs.test_quota=0", ranges=ranges | {"idle": [1, 10]})
    assert episode["solved"] is True
    assert details_of(events)["found"] is True


def test_a_rate_law_in_seven_inputs_from_25_noisy_experiments(find):
    law = "3.1e9*exp(-6100/T)*E*S/(0.42*(1 + I/7.5) + S)"
    ranges = {"T": [280, 330], "E": [0.01, 10], "S": [0.01, 100], "I": [0.1, 300]}
    idle = {"u": [0.01, 100], "v": [4, 9], "w": [1, 1000]}
    settings = "envs.noise=0.01", "exp.num_experiments=25", "envs.test_quota=0", "envs.level=L3"
    episode, events = find(
        law, *settings, ranges=ranges | idle, dummy_variables=dict.fromkeys(idle, "")
    )
    rng, answer = np.random.default_rng(0), parse(episode["details"]["formula"])
    points = {name: np.exp(rng.uniform(*np.log(ends), 500)) for name, ends in ranges.items()}
    assert set(answer.symbols) == set(ranges)
    assert evaluate(answer, points) == pytest.approx(evaluate(parse(law), points), rel=0.05)
    details = details_of(events)
    assert details["found"] is True
    assert sum(rival["probability"] for rival in details["rivals"]) == pytest.approx(1)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_law_that_it_cannot_find_gets_a_short_approximation_and_a_warning(find, noise):
    ranges = {"a": [0.1, 10], "b": [0.1, 10], "idle": [1, 2]}
    settings = f"envs.noise={noise}", "agents.seconds=3"
    episode, events = find("a*sqrt(b)*(8 + sin(90*a + 70*b))", *settings, ranges=ranges)
    assert details_of(events)["found"] is False
    assert "The law was not found" in json.dumps(episode)
    assert episode["details"]["size"] < 20
    assert episode["details"]["interpolation"]["median_relative_error"] < 0.12


def test_too_few_noisy_experiments_settle_nothing(find):
    settings = "envs.noise=0.01", "exp.num_experiments=5", "envs.test_quota=0", "agents.seconds=3"
    ranges = dict.fromkeys(["a", "b", "c", "idle"], (0.1, 10))
    assert details_of(find("a*b/(1 + a + c)", *settings, ranges=ranges)[1])["found"] is False


@pytest.mark.parametrize("quota", [2, 3, 5, 8])
def test_too_few_exact_experiments_settle_nothing(find, quota):
    settings = f"exp.num_experiments={quota}", "envs.test_quota=0", "agents.seconds=1"
    ranges = dict.fromkeys(["a", "b", "idle"], (0.1, 10))
    episode, events = find("b/(1 + 7.3*exp(-1.3*a))", *settings, ranges=ranges)
    assert episode["solved"] or details_of(events)["found"] is False


@pytest.mark.parametrize("law", ["max(a, 0.2)*b", "min(a, 800)*b"])
def test_a_limit_near_the_end_of_a_range_is_seen(find, law):
    ranges = dict.fromkeys(["a", "b", "idle"], (0.1, 1000))
    episode, events = find(law, "envs.test_quota=0", "agents.seconds=1", ranges=ranges)
    assert episode["solved"] or details_of(events)["found"] is False


def test_heavy_noise_settles_nothing(find):
    settings = "envs.noise=0.5", "exp.num_experiments=25", "envs.test_quota=0", "agents.seconds=1"
    ranges = dict.fromkeys(["a", "idle"], (0.1, 10))
    assert details_of(find("2 + sin(5*a)", *settings, ranges=ranges)[1])["found"] is False


def test_an_absolute_value_needs_no_fitted_constant(find):
    ranges = {"a": [-5, 5], "b": [0.1, 10], "idle": [1, 2]}
    episode, _ = find("abs(a) + b", "envs.test_quota=0", ranges=ranges)
    assert episode["solved"] is True
    assert "." not in episode["details"]["formula"]


def test_checkpoints_change_no_experiment(find):
    law, quick = "a*b/(a + b)", "agents.seconds=10"
    once = find(law, quick, "exp.num_experiments=30")
    often = find(law, quick, "exp.num_experiments=[0,1,5,30]")
    designs = [[event["design"] for event in of_kind(e, "experiment")] for _, e in (once, often)]
    assert designs[0] == designs[1]
    assert once[0]["solved"] is often[0]["solved"] is True
    answers = [event["answers"][0] for event in of_kind(often[1], "checkpoint")]
    assert [answer is None for answer in answers] == [True, False, False, False]


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("quota", [1, 4])
def test_a_tiny_quota_still_gives_an_answer(find, quota, noise):
    settings = f"exp.num_experiments={quota}", f"envs.noise={noise}", "agents.seconds=0.5"
    assert find("a + b", *settings)[0]["details"]["verdict"] in ("equivalent", "different")


def test_bad_settings_are_refused(run):
    assert "seconds" in run("envs=textbook_laws", "agents=law_finder", "agents.seconds=0").err


@pytest.mark.slow
def test_it_finds_every_textbook_law(run):
    episodes = run("envs=textbook_laws", "agents=law_finder", "envs.level=L4").json["episodes"]
    assert [episode["problem"] for episode in episodes if not episode["solved"]] == []
