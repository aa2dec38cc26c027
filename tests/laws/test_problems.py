import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from boxlab.envs.physgym import PhysGym, TextbookLaws
from boxlab.errors import InputError
from boxlab.runner.config import expand
from boxlab.suites.laws import problems
from boxlab.suites.laws.bench import LEVELS, Bench, LawSetup, read_level, view_of
from boxlab.suites.laws.problems import read_entry
from boxlab.suites.laws.simulator import Simulator, count_rows


def bench_of(entry, **changes):
    return Bench(LawSetup(read_entry("7", entry | changes), 1, LEVELS["L1"]))


def test_problems_are_chosen_by_id_range_and_place(entry, saved):
    path = saved(*(entry | {"id": number} for number in (40, 7, 12, 300)))

    def chosen(*more):
        return [config.problem for config in expand(["envs=physgym", path, *more])]

    assert chosen("envs.ids=[300,10-40]") == ["40", "12", "300"]
    assert chosen("envs.start=1", "envs.stop=3") == ["7", "12"]
    with pytest.raises(InputError, match="No problem has an id from 50 to 60"):
        chosen("envs.ids=50-60")


def test_two_files_with_one_id_are_never_averaged(entry, run, command, tmp_path):
    for name in ("springs", "waves"):
        (path := tmp_path / f"{name}.json").write_text(json.dumps([entry]))
        run("envs=physgym", f"envs.path={path}", "agents=law_finder", "agents.seconds=1")
    assert len(command("report", tmp_path / "runs", "--json").json["episodes"]) == 2
    shown = command("report", tmp_path / "runs").out
    assert "file=springs" in shown
    assert "file=waves" in shown


def test_levels_modes_and_mixes():
    modes = "default", "no_context", "no_description", "no_description_anonymous"
    assert [read_level(mode).label for mode in modes] == ["L1", "L2", "L3", "L4"]
    assert read_level("no_context_anonymous") == (False, True, False)
    assert TextbookLaws(level="L4", statement=True).deciding()["level"] == "statement"
    assert TextbookLaws(include_prior=False).deciding() == TextbookLaws(level=4).deciding()
    with pytest.raises(InputError, match="Unknown level 'L5'"):
        PhysGym(level="L5").problems()


def test_a_dummy_may_stand_anywhere(entry):
    problem = read_entry("7", entry).problem
    orders = [list(view_of(problem, LEVELS["L4"], seed)[1].values()) for seed in range(20)]
    assert {order.index("n(θ)") for order in orders} == {0, 1, 2}


def test_the_download_is_checked_and_made_once(entry, tmp_path, monkeypatch):
    (tmp_path / "right.json").write_text(text := json.dumps([entry]))
    (tmp_path / "wrong.json").write_text(text + " ")
    monkeypatch.setitem(vars(problems.PHYSGYM), "sha256", hashlib.sha256(text.encode()).hexdigest())
    monkeypatch.setenv("BOXLAB_CACHE", str(tmp_path / "cache"))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()

        def fetch(name):
            return list(PhysGym(url=f"http://127.0.0.1:{web.server_port}/{name}.json").problems())

        with pytest.raises(InputError, match="is not the pinned file"):
            fetch("wrong")
        with pytest.raises(InputError, match=r"404.*envs\.path"):
            fetch("absent")
        assert fetch("right") == fetch("absent") == ["7"]
        next((tmp_path / "cache" / "physgym").iterdir()).write_text("damaged")
        assert fetch("right") == ["7"]
        web.shutdown()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"id": 1,', "not JSON.*line 1"),
        ("", "list of problems"),
        ('[{"id": 1, "equation": "x"}, {"id": 1}]', "used twice"),
    ],
)
def test_a_malformed_file_is_named(tmp_path, text, message):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(InputError, match=f"bad.json.*{message}"):
        problems.load_problems(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"equation": "mass *"}, "equation cannot be read"),
        ({"equation": "mass * 5**5**5**5**5"}, "hardly any input"),
        ({"rangs": {}}, "Did you mean 'ranges'"),
        ({"ranges": {"mass": [1, 2], "stiffness": [1, 2]}}, "has no range"),
        (
            {
                "ranges": dict.fromkeys(["mass", "stiffness", "n(θ)"], (0.2, 0.8)),
                "integers": ["mass"],
            },
            "no whole number",
        ),
        ({"python_code": "def env_function(stiffness, mass): return mass"}, "disagree"),
        ({"python_code": "def env_function(:"}, "cannot run.*SyntaxError"),
    ],
)
def test_a_faulty_problem_says_why(entry, changes, message):
    with pytest.raises(InputError, match=message):
        bench_of(entry, **changes)


def test_code_runs_in_the_sandbox_and_its_errors_are_masked(entry, tmp_path):
    code = f"""
def env_function(stiffness, mass):
    if mass == 123:
        open({str(tmp_path / "written")!r}, "w")
    if not isinstance(stiffness, int):
        raise ValueError("stiffness must be whole")
    return (stiffness / mass) ** 0.5
"""
    bench = bench_of(entry, python_code=code)
    outcomes = [
        bench.measure({"stiffness": k, "mass": m, "n(θ)": 1})
        for k, m in [(8, 2), (8.5, 2), (8, -2), (8, 0), (8, 123)]
    ]
    bench.simulator.close()
    assert outcomes[:2] == [2, "These inputs are not valid."]
    assert outcomes[2:4] == ["The result is a complex number.", "The result is infinite."]
    assert not (tmp_path / "written").exists()


def test_every_textbook_law_runs_and_has_ranges_and_units():
    suite = TextbookLaws()
    benches = {name: Bench(suite.make(name, 1)) for name in suite.problems()}
    assert len(benches) >= 24
    for bench in benches.values():
        assert all(v.unit and v.low < v.high for v in bench.view.variables)
        assert min(count_rows(bench.usual), count_rows(bench.beyond)) >= 50
    assert benches["pendulum"].measure({"l": 0.9936, "g": 9.80665, "m": 1}) == pytest.approx(
        2, 1e-4
    )
    molar_volume = {"n": 10, "T": 273.15, "V": 0.22414, "M": 0.03}
    assert benches["ideal_gas"].measure(molar_volume) == pytest.approx(101325, 1e-5)


def test_physgyms_equations_give_its_simulators_outcomes(outside_data):
    entries = problems.load_problems(outside_data / "physgym" / "problems.json")
    rows = json.loads((outside_data / "physgym" / "rows.json").read_text())
    flagged = {name for name, entry in entries.items() if entry.problem.flag}
    assert (len(entries), flagged) == (97, {"221", "284", "310", "412"})
    for name in entries.keys() - {"221", "284"}:
        *inputs, outcome = np.array(rows[name]["valid"], float).T
        table = dict(zip(rows[name]["inputs"], inputs, strict=True))
        assert Simulator(entries[name].problem)(table)[0] == pytest.approx(outcome, 1e-6, 0), name
