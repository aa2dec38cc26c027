import gc
import json
import math
import multiprocessing
import threading
import warnings

import gymnasium
import numpy as np
import pytest
from commands import events_in
from gymnasium.utils.env_checker import check_env

import boxlab

DESIGN, TEXT = (f"boxlab.adapters.gymnasium:boxlab/{name}-v0" for name in ("Design", "Text"))
SMALL = "envs.env_params.num_particles=1024 envs.num_evals=2 exp.num_experiments=3"
LINE = """
import numpyro, numpyro.distributions as dist
design, outcome = {design}, "y"
{constraint}
def model(x, **others):
    slope = numpyro.sample("slope", dist.Normal(0.0, 1.0))
    numpyro.sample("y", dist.Normal(slope * x, 1.0))
"""


def line_world(folder, design='{"x": (0.0, 4.0)}', constraint=""):
    (folder / "line.py").write_text(LINE.format(design=design, constraint=constraint))
    return [f"envs='{folder}/line.py'", *SMALL.split()]


def check_quietly(name, **options):
    with gymnasium.make(name, **options) as env, warnings.catch_warnings(action="error"):
        check_env(env.unwrapped)
        env.reset(seed=0)
        for _ in range(9):
            observation, reward, is_over, _, _ = env.step(env.action_space.sample())
            assert observation in env.observation_space
            assert math.isfinite(reward)
            if is_over:
                return env.action_space
    pytest.fail("The episode did not end.")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def test_check_env_passes_without_a_warning():
    check_quietly(DESIGN, overrides=f"envs=dugongs_direct {SMALL}", reward="score")


@pytest.mark.slow
@pytest.mark.usefixtures("no_inference")
@pytest.mark.parametrize(
    ("envs", "actions"),
    [
        ("location_finding_source", "Box"),
        ("hyperbolic_direct", "Box"),  # ordered whole numbers
        ("irt_direct", "Discrete"),  # with designs held out
        ("survival_direct", "Discrete"),  # a roster
        ("emotion_direct", "Box"),
        ("morals_direct", "Box"),
        ("dugongs_direct envs.env_name=dad_location", "Box"),
        ("dugongs_direct envs.env_name=dad_discounting", "Box"),  # a log scale
    ],
)
def test_check_env_passes_on_each_kind_of_space(envs, actions):
    assert type(check_quietly(DESIGN, overrides=f"envs={envs} {SMALL}")).__name__ == actions


@pytest.mark.slow
@pytest.mark.usefixtures("no_inference")
@pytest.mark.parametrize(
    ("design", "constraint"),
    [
        ('{"x": [1, 2.5], "dye": ["red", "blue"]}', ""),
        ('{"x": (0.0, 4.0), "n": range(3)}', "def constraint(x, n): return x > n"),
    ],
)
def test_check_env_passes_on_a_model_file(tmp_path, design, constraint):
    overrides = [*line_world(tmp_path, design, constraint), "include_prior=false"]
    check_quietly(DESIGN, overrides=overrides)


@pytest.mark.parametrize(
    "overrides",
    ["envs=textbook_laws envs.stop=3", slow("envs=critpt"), f"envs=dugongs_direct {SMALL}"],
)
def test_check_env_passes_on_text(overrides):
    check_quietly(TEXT, overrides=overrides)


@pytest.mark.slow
def test_rewards_add_up_to_the_information_in_closed_form(tmp_path):
    with gymnasium.make(DESIGN, overrides=line_world(tmp_path)) as env:
        env.reset(seed=3)
        steps = [env.step(np.array([action], np.float32)) for action in (-0.5, 0, 1)]
    precisions = 1 + np.cumsum([0, 1**2, 2**2, 4**2])
    assert [step[1] for step in steps] == pytest.approx(np.diff(np.log(precisions)) / 2, abs=0.02)
    assert [step[2] for step in steps] == [False, False, True]
    assert steps[1][0]["inputs"].tolist() == [[1], [2], [0]]
    assert (steps[1][0]["seen"], steps[1][0]["left"]) == (2, 1)
    assert "z" not in steps[2][4]  # nobody answered


def test_a_seed_gives_the_episode_of_boxlab_run(command, tmp_path):
    overrides = ["envs=dugongs_direct", *SMALL.split(), "exp.regret=false"]
    (run,) = command(
        "run", *overrides, "agents=random", "seed=11", "--out", tmp_path, "--json"
    ).json["episodes"]
    made = [e for e in events_in(next(tmp_path.glob("*.jsonl"))) if e["event"] == "experiment"]
    space = boxlab.make("dugongs").space
    with gymnasium.make(
        DESIGN, overrides=overrides, reward="score", out=tmp_path, agent="ppo"
    ) as env:
        env.reset(seed=11)
        steps = [env.step(2 * space.to_unit(np.array([e["design"]]))[0] - 1) for e in made]
    assert steps[-1][0]["outcomes"][:, 0] == pytest.approx([e["outcome"] for e in made])
    assert [step[4]["eig"] for step in steps] == [event["eig"] for event in made]
    assert [step[1] for step in steps] == [0, 0, -run["z"]]
    by_agent = {e["agent"]: e for e in command("report", tmp_path, "--json").json["episodes"]}
    assert (by_agent["ppo"]["z"], by_agent["ppo"]["model_informed"]) == (run["z"], True)


def test_a_law_is_solved_in_text():
    def act(name, **arguments):
        return env.step(json.dumps({"name": name, "arguments": arguments}))

    with gymnasium.make(TEXT, overrides="envs=textbook_laws envs.stop=2") as env:
        briefing, _ = env.reset(seed=1, options={"episode": 0})
        assert "A bob swings" in briefing
        assert '"name": "test_hypothesis"' in briefing
        for nonsense in ("[1]", "3", None, '{"name": []}'):
            assert env.step(nonsense)[4]["refused"]
        assert "gave: 6.28318" in act("run_experiment", design={"l": 2, "g": 2, "m": 1})[0]
        act("finish_experiments")
        assert act("answer", answers=["2*pi*sqrt(l/g)"])[1:3] == (1, True)
        with pytest.raises(gymnasium.error.ResetNeeded):
            act("answer", answers=["l"])


@pytest.mark.parametrize(
    "mode",
    [
        {"vectorization_mode": "sync"},
        slow({"vectorization_mode": "async", "vector_kwargs": {"context": "spawn"}}),
    ],
)
def test_vector_envs_match_single_ones_and_reset_themselves(mode, tmp_path):
    overrides, actions = f"envs=dugongs_direct {SMALL}", np.array([[0.2], [0.6]], np.float32)
    with gymnasium.make(DESIGN, overrides=overrides) as env:
        env.reset(seed=6)
        alone = [env.step(actions[1])[1] for _ in range(3)]
    envs = gymnasium.make_vec("boxlab/Design-v0", 2, overrides=overrides, **mode)
    envs.reset(seed=5)
    steps = [envs.step(actions) for _ in range(5)]
    envs.close()
    assert [step[1][1] for step in steps[:3]] == alone
    assert [step[0]["seen"][0] for step in steps] == [1, 2, 3, 0, 1]


def test_an_env_that_is_dropped_leaves_a_failed_record_and_no_thread(tmp_path):
    env = gymnasium.make(TEXT, overrides="envs=textbook_laws envs.stop=1", out=tmp_path)
    before = set(threading.enumerate())
    env.reset(seed=1)
    (thread,) = set(threading.enumerate()) - before
    del env
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()
    assert events_in(next(tmp_path.glob("*.jsonl")))[-1]["status"] == "failed"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"overrides": "envs=textbook_laws"}, "Text-v0"),
        ({"overrides": "seed=3"}, "reset"),
        ({"overrides": "include_prior=true,false"}, "comma lists"),
        ({"reward": "informaton"}, "Did you mean 'information'"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(boxlab.InputError, match=cause):
        gymnasium.make(DESIGN, **options)


def test_bad_actions_and_missing_rewards_are_named():
    with gymnasium.make(DESIGN, overrides=f"envs=dugongs_direct {SMALL}") as env:
        env.reset(seed=1)
        for action in ([np.nan], [0, 0], "left"):
            with pytest.raises(boxlab.InputError, match="is not in Box"):
                env.unwrapped.step(action)
    with gymnasium.make(
        TEXT, overrides="envs=textbook_laws envs.stop=1", reward="information"
    ) as env:
        env.reset(seed=1)
        with pytest.raises(boxlab.Unsupported, match="no EIG"):
            env.step({"name": "run_experiment", "arguments": {"design": [1, 1, 1]}})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_forked_from_jax_is_refused_and_does_not_hang():
    def child():
        with pytest.raises(boxlab.Unsupported, match='context="spawn"'):
            gymnasium.make(DESIGN)

    gymnasium.make(DESIGN).close()
    boxlab.make("dugongs", num_particles=1024)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
