"""Files of systems, the runs of one, and the grading of equations."""

import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from boxlab.envs.odebench import OdeBench
from boxlab.errors import InputError
from boxlab.formulas import parse
from boxlab.goals.system import BLEW_UP, RecoverSystem
from boxlab.suites.systems.bench import SystemBench
from boxlab.suites.systems.problems import ODEBENCH
from boxlab.suites.systems.solving import solve

RIGHT = "x_0' = x_1; x_1' = -2.02*x_0 - 0.301*x_1"


@pytest.fixture
def task(saved, spring):
    def make(entry=spring, seed=1, **keys):
        return RecoverSystem(OdeBench(path=saved(entry), **keys).make(str(entry["id"]), seed))

    return make


def ran(task, start):
    return task.run(start, task.validate(start))


@pytest.mark.parametrize(
    ("rate", "exact"),
    [
        ("cos(t)", lambda t: 1 + np.sin(t)),
        ("-1e6*(x - 3)", lambda t: 3 + 0 * t),  # stiff
        ("0.8*x**2", lambda t: np.where(t < 1.25, 1 / (1 - 0.8 * t), np.nan)),
        ("sqrt(-x)", lambda t: np.nan * t),
    ],
)
def test_paths_agree_with_closed_forms(rate, exact):
    times = np.array([0.5, 1.0, 2.0])
    path = solve({"x": parse(rate, ["x", "t"])}, np.ones(1), times)
    assert path[:, 0] == pytest.approx(exact(times), rel=1e-6, nan_ok=True)


def test_readings_are_the_path_with_relative_noise(task):
    decay = {"id": 1, "equations": ["-0.5*x_0"], "starts": [[4.0]]}
    keys = {"readings": 400, "duration": 8}
    exact = 2 * np.exp(-0.5 * np.linspace(0.02, 8, 400))
    assert ran(task(decay, noise=0, **keys), [2]).outcome == pytest.approx(exact, rel=1e-6)
    errors = ran(task(decay, noise=0.05, **keys), [2]).outcome / exact - 1
    assert abs(errors.mean()) < 0.01
    assert errors.std() == pytest.approx(0.05, rel=0.12)
    assert "from 0.08 to 4" in task(decay).validate([5])


@pytest.mark.parametrize(
    ("equations", "start", "exact"),
    [
        (["-0.1*x_0", "-30*x_1"], [1e9, 1e-3], lambda t: 1e-3 * np.exp(-30 * t)),
        (["-40*x_0"], [1], lambda t: np.exp(-40 * t)),
        (["50*exp(-((t - 0.62)/0.003)**2)"], [1], lambda t: 1 + 0.15 * np.pi**0.5 * (t > 0.62)),
    ],
)
def test_readings_follow_a_small_state_and_a_brief_pulse(task, equations, start, exact):
    bench = task({"id": 1, "equations": equations, "starts": [start]}, noise=0)._bench
    assert bench.measure(start)[:, -1] == pytest.approx(exact(bench.times), rel=1e-6, abs=0)
    assert 0 < bench.view.variables[-1].low < start[-1] <= 1.01 * bench.view.variables[-1].high


ROOT_PI = np.sqrt(np.pi)


@pytest.mark.parametrize(
    ("rate", "exact"),
    [
        ("1e4*exp(-((t - 0.62)/1e-4)**2)", lambda t: ROOT_PI * (t > 0.62)),
        ("1e8*exp(-((t - 0.62)/1e-8)**2)", lambda t: ROOT_PI * (t > 0.62)),
        ("1e18*(t - 0.62)**2*exp(-((t - 0.62)/1e-6)**2)", lambda t: ROOT_PI / 2 * (t > 0.62)),
        ("1e14*t*exp(-t/1e-7)", lambda t: 1 + 0 * t),
        ("1e6*Heaviside(t - 0.3)*Heaviside(0.300001 - t)", lambda t: 1.0 * (t > 0.3)),
        ("1e6*(Gt(t, 0.3) - Gt(t, 0.300001))", lambda t: 1.0 * (t > 0.3)),
        ("1e6*(tanh((t - 0.3)/1e-8) - tanh((t - 0.300001)/1e-8))", lambda t: 2.0 * (t > 0.3)),
        ("1e12*max(0, 1e-6 - abs(t - 0.62))", lambda t: 1.0 * (t > 0.62)),
        ("1e6*Lt(mod(t, 0.15), 1e-6)", lambda t: np.ceil(t / 0.15)),
        ("1e6*(floor(7*t + 7e-6) - floor(7*t))", lambda t: np.floor(7 * t + 1e-3)),
        # Each peak of the cosine is a normal curve whose variance is 1/(9e8 * 9).
        ("9e4*exp(9e8*(cos(3*t - 2) - 1))", lambda t: np.sqrt(2) * ROOT_PI * (t > 2 / 3)),
        # It comes when t meets y = exp(-t), at the omega constant, with a relative speed of 1 + y.
        ("1e6*exp(-((t - y)/1e-6)**2)", lambda t: ROOT_PI / 1.5671432904 * (t > 0.567)),
    ],
)
def test_no_pulse_is_stepped_over(rate, exact):
    times = np.array([0.25, 0.5, 0.7, 0.99])
    path = solve({"x": parse(rate), "y": parse("-y")}, np.ones(2), times)
    assert path[:, 0] == pytest.approx(1 + exact(times), rel=1e-6)


def test_a_stiff_system_feels_a_pulse():
    """y follows cos(t) closely, so x gains that times the pulse's area."""
    rates = {"x": parse("1e6*y*exp(-((t - 0.62)/1e-6)**2)"), "y": parse("-1e7*(y - cos(t))")}
    ((x, _),) = solve(rates, np.ones(2), np.ones(1))
    assert x == pytest.approx(1 + ROOT_PI * np.cos(0.62), rel=1e-6)


@pytest.mark.parametrize(
    ("rate", "reason"),
    [
        ("1e15*exp(-((t - 0.62)/1e-15)**2)", "pulse at t = 0.62 is too brief"),
        ("1e6*Lt(mod(t, 1e-4), 1e-9)", "swings too often"),
    ],
)
def test_pulses_that_cannot_be_followed_are_refused(task, rate, reason):
    with pytest.raises(InputError, match=reason):
        task({"id": 1, "equations": [rate], "starts": [[1.0]]}).briefing(1, False)
    assert np.isnan(solve({"x": parse(rate)}, np.ones(1), np.ones(1))).all()


def test_a_run_that_blows_up_counts_and_gives_nothing(task):
    rising = {"id": 1, "equations": ["x_0**2 - x_0"], "starts": [[0.5], [-3.0]]}
    own = task(rising)
    assert ran(own, [3]).report == BLEW_UP
    assert ran(own, [0.5]).outcome
    scores = own.score_answers(["x_0' = x_0**2 - x_0"], [])
    assert scores["solved"]
    assert scores["error"] < 1e-6
    assert scores["details"]["invalid_experiments"] == 1


@pytest.mark.parametrize(
    ("answer", "verdict", "structure", "misses"),
    [
        (RIGHT, "equivalent", "equivalent", 0),
        ("dx_1/dt = -2*(x_0 + 0.15*x_1)\ndx_0/dt = x_1", "equivalent", "equivalent", 0),
        ("x_0' = x_1; x_1' = -2.0*x_0 - 0.33*x_1", "different", "equivalent", 0),
        (RIGHT + " - 0.0001*x_0**3", "different", "different", 0),
        ("x_0' = x_1; x_1' = -x_0*3.5 - 0.3*x_1", "different", "equivalent", 1),
        ("x_0' = 1 + x_0**2; x_1' = 0", "different", "different", 1),
        ("x_0' = x_1", "unreadable", None, 1),
        ("x_0' = x_1; x_1' = __import__('os')", "unreadable", None, 1),
        (None, "unanswered", None, 1),
    ],
)
def test_equations_are_graded_by_form_and_by_prediction(task, answer, verdict, structure, misses):
    scores = task().score_answers([answer], [])
    assert (scores["details"]["verdict"], scores["details"].get("structure")) == (
        verdict,
        structure,
    )
    assert scores["solved"] == (verdict == "equivalent")
    assert scores["error"] > 0.9 if misses else scores["error"] < 0.1


def test_the_error_is_that_of_the_paths(task):
    """Along a line from 0 to 1, the mean square is 1/3 and the variance 1/12."""
    own = task({"id": 1, "equations": ["1"], "starts": [[0.0]]})
    found = own.score_answers(["x_0' = 1.1"], [])["details"]["prediction"]
    assert found["error"] == pytest.approx(0.1 * np.sqrt(12 / 3), rel=0.01)
    assert found["passed"] == 1
    assert own.score_answers(["x_0' = 1.2"], [])["details"]["prediction"]["passed"] == 0


def test_without_noise_the_constants_must_be_exact(task):
    assert not task(noise=0).score_answers([RIGHT], [])["solved"]
    assert task(noise=0).score_answers(["x_0' = x_1; x_1' = -2*x_0 - 3*x_1/10"], [])["solved"]


def test_a_level_changes_only_what_is_shown(task):
    texts = {level: task(level=level).briefing(3, False).text for level in ("L1", "L2", "L3", "L4")}
    assert "secret spring" in texts["L1"]
    assert "secret spring" not in texts["L2"]
    assert "x_1: secret speed" in texts["L2"]
    assert "secret" not in texts["L3"]
    assert "x_0" in texts["L3"]
    assert "x_0" not in texts["L4"]
    seed = next(s for s in range(9) if task(seed=s, level="L4")._bench.real_names["var_1"] == "x_1")
    named, hidden = task(seed=seed), task(seed=seed, level="L4")
    assert ran(named, [0.5, -1]).report["x_1"] == ran(hidden, [-1, 0.5]).report["var_1"]
    assert hidden.score_answers(["var_2' = var_1; var_1' = -2.0*var_2 - 0.3*var_1"], [])["solved"]


def test_a_level_that_the_file_cannot_show_is_refused(saved):
    path = saved({"id": 1, "equations": ["-x_0"], "starts": [[1]]})
    assert list(OdeBench(path=path).problems()) == ["1"]
    with pytest.raises(InputError, match="has none of system 1"):
        OdeBench(path=path, level="L2").problems()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"equations": ["-y"], "starts": [[1]]}, "Unknown variable 'y'"),
        ({"equations": ["-x_0"], "starts": [[1, 2]]}, "a number for each equation"),
        ({"equations": ["-x_0"]}, "starts"),
        ({"equations": ["x_0**2"], "starts": [[1]]}, "blows up"),
    ],
)
def test_a_faulty_system_costs_no_other(saved, spring, fault, message):
    suite = OdeBench(path=saved(spring, {"id": 6} | fault))
    assert list(suite.problems()) == ["5", "6"]
    assert SystemBench(suite.make("5", 1)).fresh
    with pytest.raises(InputError, match=message):
        SystemBench(suite.make("6", 1))


def test_the_download_is_checked_and_made_once(spring, tmp_path, monkeypatch):
    (tmp_path / "right.json").write_text(text := json.dumps([spring]))
    (tmp_path / "wrong.json").write_text(text + " ")
    monkeypatch.setitem(vars(ODEBENCH), "sha256", hashlib.sha256(text.encode()).hexdigest())
    monkeypatch.setenv("BOXLAB_CACHE", str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()

        def fetch(name):
            return list(OdeBench(url=f"http://127.0.0.1:{web.server_port}/{name}.json").problems())

        with pytest.raises(InputError, match="is not the pinned file"):
            fetch("wrong")
        with pytest.raises(InputError, match=r"404.*strogatz_extended\.json as envs\.path"):
            fetch("absent")
        assert fetch("right") == fetch("absent") == ["5"]
        web.shutdown()


@pytest.mark.slow
def test_every_system_of_odebench_can_be_played(outside_data):
    suite = OdeBench(path=str(outside_data / "odebench/systems.json"))
    assert len(suite.problems()) == 63
    for name in suite.problems():
        bench = SystemBench(suite.make(name, 1))
        runs = [bench.measure(start) for start in bench._starts(4)]
        assert any(np.isfinite(run).all() for run in runs), name
