import re
import shutil

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from boxlab.envs import chimes, surge
from boxlab.envs.physics import OURS, Physics
from boxlab.errors import InputError
from boxlab.goals.stages import Stages
from boxlab.suites.studies.framework import load_framework
from boxlab.suites.studies.scenarios import numbers_in

FRAMEWORKS = [load_framework(folder) for folder in sorted(OURS.iterdir())]


def test_there_is_one_of_each_category_and_none_uses_its_own_banned_words():
    assert [framework.spec.category[0] for framework in FRAMEWORKS] == ["A", "B", "C"]
    for framework in FRAMEWORKS:
        material = framework.material(1)
        shown = [material.observations, *(scenario.question for scenario in material.scenarios)]
        assert (len(shown), framework.bans.scan(" ".join(shown))) == (6, [])


@pytest.mark.parametrize("seed", range(4))
def test_the_key_of_surge_follows_from_its_notes_and_its_law_of_motion(seed):
    made = surge.simulate(seed)
    fall, reach = numbers_in(made.observations[0])[1], numbers_in(made.observations[3])[2]

    def distance(first_second, time, release=None):
        state = np.zeros(3)
        for jerk, span in ((6 * first_second, release or time), (0, time - (release or time))):
            state = solve_ivp(lambda _, y, j=jerk: [*y[1:], j], (0, span), state).y[:, -1]
        return state[0]

    coasting = numbers_in(made.observations[9])[3::2]
    assert coasting == pytest.approx([distance(reach, t, min(t, 2)) for t in range(1, 7)])
    brick, pebble, one, two, released = (numbers_in(s.question) for s in made.scenarios)
    expected = [
        distance(fall, brick[1]),
        (pebble[0] / fall) ** (1 / 3),
        distance(reach * one[1] / one[0], one[2]),
        distance(reach * (two[1] - two[2]) / two[0], two[3]),
        distance(reach * released[1] / released[0], released[3], released[2]),
    ]
    assert [np.mean(scenario.accepted) for scenario in made.scenarios] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_the_notes_on_chimes_determine_the_key(seed):
    def features(text):
        colour, is_night = re.search("|".join(chimes.COLOURS), text)[0], "night" in text
        grooves = sum(map(int, re.findall(r"(\d+) grooves", text)))
        kinds = [(c, n) for c in chimes.COLOURS for n in (False, True)]
        return [grooves * (kind == (colour, is_night)) for kind in kinds] + ["wet" in text]

    made = chimes.simulate(seed)
    heard = [numbers_in(text)[-1] for text in made.observations]
    weights, residual, rank, _ = np.linalg.lstsq(list(map(features, made.observations)), heard)
    assert (rank, residual[0]) == (7, pytest.approx(0))
    expected = [weights @ features(scenario.question) for scenario in made.scenarios]
    assert [float(scenario.key) for scenario in made.scenarios] == pytest.approx(expected)


@pytest.mark.parametrize("problem", ["12_surge", "13_chimes"])
def test_predictions_are_checked_in_code_against_the_seed(problem):
    def error(suite, seed):
        return Stages(suite.make(problem, seed)).score_answers(["", "", reply, ""], [])["error"]

    keys = [scenario.key for scenario in Physics().make(problem, 1).material.scenarios]
    reply = "\n".join(f"ANSWER {number}: {key}" for number, key in enumerate(keys, start=1))
    assert error(Physics(), 1) == error(Physics(world_seed=1), 2) == 0
    assert error(Physics(), 2) > 0.5


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("spec.yaml", "tier3_manual", "tier2_ai", "needs the key generation_prompt"),
        ("spec.yaml", "name:", "nmae:", "Did you mean 'name'"),
        ("spec.yaml", "name:", "id:", "given 2 times"),
        ("observations.md", "## Observations", "## Notes", "needs text under"),
        ("ideal_induction.md", "Banned", "Other", "needs bullets"),
        ("prediction_tests.md", "Scenario 2", "Scenario 7", "numbered from 1"),
        ("prediction_tests.md", "**Prompt", "**Question", "Scenario 1 of"),
        ("prompts/stage2_formulation.md", "induced_rules", "observations", "Unknown slot"),
        ("prompts/stage2_formulation.md", "{{induced_rules}}", "", "needs the slot"),
    ],
)
def test_a_faulty_framework_is_refused_with_its_file(tmp_path, name, old, new, said):
    folder = shutil.copytree(OURS / "11_aristotle", tmp_path / "own")
    (folder / "prompts").mkdir()
    template = "---\nversion: v1\nstage: formulation\n---\nSharpen {{induced_rules}}"
    (folder / "prompts/stage2_formulation.md").write_text(template)
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    with pytest.raises(InputError, match=re.escape(said)) as refusal:
        load_framework(folder)
    assert name in str(refusal.value)


def test_a_users_copy_is_used_in_place_of_ours(tmp_path, monkeypatch):
    folder = shutil.copytree(OURS / "11_aristotle", tmp_path / "11_aristotle")
    (folder / "observations.md").write_text("## Observations\nMine.")
    monkeypatch.chdir(tmp_path)
    setup = Physics(frameworks="11_aristotle").make("11_aristotle", 1)
    assert setup.material.observations == "Mine."


def test_a_judge_of_predictions_must_be_given_the_key(tmp_path):
    folder = shutil.copytree(OURS / "11_aristotle", tmp_path / "own")
    (folder / "prompts").mkdir()
    template = "---\nversion: v1\nstage: judge\n---\nJudge {{stage3_response}}"
    (folder / "prompts/judge_stage3.md").write_text(template)
    with pytest.raises(InputError, match="prediction_tests_md"):
        load_framework(folder)


def test_a_simulator_that_fails_is_named(monkeypatch):
    monkeypatch.setattr(surge, "simulate", lambda seed: 1 / 0)
    with pytest.raises(InputError, match=r"surge.simulate\(3\) failed: ZeroDivisionError"):
        FRAMEWORKS[1].material(3)
