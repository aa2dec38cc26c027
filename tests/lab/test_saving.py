import json
import math
import threading
from dataclasses import replace

import numpyro
import numpyro.distributions as dist
import pytest

import boxlab


def new_lab(*observations, **settings):
    lab = boxlab.Lab("death_process", N=50, **settings)
    for observation in observations:
        lab.tell(*observation)
    return lab


def outcomes_in(path):
    return [seen["outcome"] for seen in json.loads(path.read_text())["observations"]]


@pytest.fixture
def path(tmp_path):
    new_lab((1.0, 30)).save(tmp_path / "lab.json")
    return tmp_path / "lab.json"


def test_two_labs_of_one_file_lose_nothing_and_count_nothing_twice(path):
    first, second = boxlab.Lab.open(path), boxlab.Lab.open(path)
    first.tell(0.5, 18)
    second.tell(1.5, 38)
    second.tell(1.0, 30)  # a replicate of what both began with
    for lab in (first, second, first, second):
        lab.save(path)
    assert outcomes_in(path) == [30, 18, 38, 30]
    reopened = boxlab.Lab.open(path)
    assert first.data == second.data == reopened.data
    assert second.eig([1.0]).value == reopened.eig([1.0]).value


def test_a_merge_does_not_confuse_the_labs_other_file(path):
    backup, lab, other = path.with_name("backup.json"), boxlab.Lab.open(path), boxlab.Lab.open(path)
    lab.tell(0.5, 18)
    lab.save(backup)
    other.tell(1.5, 38)
    other.save(path)
    lab.save(path)
    lab.save(backup)
    assert sorted(outcomes_in(backup)) == sorted(outcomes_in(path)) == [18, 30, 38]


def test_the_same_news_in_two_labs_may_be_one_measurement_or_two(path):
    first, second = boxlab.Lab.open(path), boxlab.Lab.open(path)
    first.tell(0.5, 18)
    second.tell(0.5, 18)
    first.save(path)
    with pytest.raises(boxlab.InputError, match="one measurement or two"):
        second.save(path)
    assert (outcomes_in(path), len(second.data)) == ([30, 18], 2)


def test_a_row_that_was_typed_into_the_file_counts_once(path):
    content = json.loads(path.read_text())
    content["observations"].append({"design": 0.5, "outcome": 18.0})
    path.write_text(json.dumps(content))
    boxlab.Lab.open(path).save(path)
    assert outcomes_in(path) == [30, 18]


def test_saves_at_the_same_moment_take_turns(path, monkeypatch):
    labs, write = [boxlab.Lab.open(path) for _ in range(2)], boxlab.design.lab.write_whole
    labs[0].tell(0.5, 18)
    labs[1].tell(1.5, 38)
    rival = threading.Thread(target=labs[1].save, args=[path])

    def write_late(*arguments):
        if threading.current_thread() is not rival:
            rival.start()
            rival.join(1)
        write(*arguments)

    monkeypatch.setattr("boxlab.design.lab.write_whole", write_late)
    labs[0].save(path)
    rival.join()
    assert (outcomes_in(path), list(path.parent.iterdir())) == ([30, 18, 38], [path])


def test_a_script_that_is_run_again_saves_again(path):
    new_lab((1.0, 30)).save(path)
    new_lab((0.5, 18), (1, 30.0)).save(path)
    assert outcomes_in(path) == [18, 30]


@pytest.mark.parametrize(
    ("observations", "settings", "message"),
    [
        ([], {}, "lacks 1 of the observations"),
        ([(1.0, 31)], {}, "lacks 1 of the observations"),
        ([(1.0, 30)], {"seed": 2}, "another lab, which differs in seed"),
    ],
)
def test_a_fresh_lab_replaces_another_only_when_asked(path, observations, settings, message):
    lab, before = new_lab(*observations, **settings), path.read_bytes()
    with pytest.raises(boxlab.InputError, match=message):
        lab.save(path)
    assert path.read_bytes() == before
    lab.save(path, overwrite=True)
    assert outcomes_in(path) == [outcome for _, outcome in observations]


@pytest.mark.parametrize(
    "content", [b"time,y\n1,30\n", b"[1]", b'{"format_version": 7}', b"PK\x03\x04\xff\x00"]
)
def test_no_other_file_is_replaced(path, content):
    lab = boxlab.Lab.open(path)
    path.write_bytes(content)
    with pytest.raises(boxlab.InputError, match=r"Nothing was saved.*overwrite=True"):
        lab.save(path)
    assert path.read_bytes() == content


def test_a_shared_file_keeps_its_permissions(path):
    path.chmod(0o660)
    mode = path.stat().st_mode
    boxlab.Lab.open(path).save(path)
    assert path.stat().st_mode == mode


def test_an_empty_file_is_taken_and_a_missing_folder_is_named(tmp_path):
    (tmp_path / "empty").touch()
    new_lab((1.0, 30)).save(tmp_path / "empty")
    assert outcomes_in(tmp_path / "empty") == [30]
    with pytest.raises(boxlab.InputError, match="there is no folder"):
        new_lab().save(tmp_path / "missing" / "lab.json")


def live_line(slope):
    def model(x):
        numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal()) + slope * x, 1.0))

    return boxlab.Model(model, design={"x": (0, 2)}, outcome="y")


def test_live_rivals_are_told_apart_saved_and_given_again(tmp_path):
    rivals, path = [live_line(0.0), live_line(1.0)], tmp_path / "lab.json"
    lab = boxlab.Lab(rivals, num_particles=1024)
    lab.tell(2, 2.0)
    lab.save(path)
    with pytest.raises(boxlab.InputError, match="saved from a live model"):
        boxlab.Lab.open(path)
    again = boxlab.Lab.open(path, rivals)
    assert again.data == [({"x": 2}, 2.0)]
    odds = math.exp(2**2 / 4)  # the outcome has a variance of 2 about 0, or about 2
    found = list(again.model_probabilities().values())
    assert found == pytest.approx([1 / (1 + odds), odds / (1 + odds)], abs=0.01)
    assert float(again.posterior(rivals[0]).posterior["a"].mean()) == pytest.approx(1, abs=0.05)


def test_the_rows_that_a_live_model_brings_count_once(tmp_path):
    model, path = live_line(0.0), tmp_path / "lab.json"
    rows = {"x": [1.0, 2.0], "y": [3.0, 5.0]}
    lab = boxlab.Lab(replace(model, data=rows), num_particles=1024)
    lab.tell(0.5, 4.0)
    lab.save(path)
    grown = replace(model, data={"x": [1.0, 2.0, 0.5, 1.5], "y": [3.0, 5.0, 4.0, 8.0]})
    assert boxlab.Lab.open(path, replace(model, data=rows)).data == lab.data
    again = boxlab.Lab.open(path, grown)
    assert [outcome for _, outcome in again.data] == [3, 5, 4, 8]
    assert float(again.posterior().posterior["a"].mean()) == pytest.approx(20 / 5, abs=0.05)
    with pytest.raises(boxlab.InputError, match="different `data`"):
        boxlab.Lab([replace(model, data=rows), grown], num_particles=1024)


@pytest.mark.pymc
def test_observed_values_in_a_live_pymc_model_are_not_passed_over():
    import pymc as pm

    rows = {"x": [1.0, 2.0], "y": [3.0, 5.0]}
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pm.Data("x", rows["x"]), 1.0, observed=rows["y"])
    with pytest.raises(boxlab.InputError, match="holds observed values"):
        boxlab.Lab(boxlab.Model(model, design={"x": (0, 2)}))
    assert boxlab.Lab(boxlab.Model(model, data=rows)).data == [({"x": 1}, 3), ({"x": 2}, 5)]
