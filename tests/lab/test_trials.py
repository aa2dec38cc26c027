import jax
import numpy as np
import pytest
from scipy.special import expit, ndtr, softmax
from scipy.stats import bernoulli

import boxlab
from boxlab.core.space import Observation
from boxlab.inference.density import Density
from boxlab.inference.tracker import Tracker
from boxlab.model.loader import require_world
from boxlab.model.world import program_of

pytestmark = pytest.mark.filterwarnings("ignore::boxlab.CriticismWarning")

LEVELS = np.linspace(-3, 3, 25)
CURVE = """
    design = {"x": (-3, 3)}
    outcome = "y"

    def model(x):
        middle, slope = sample("middle", dist.Normal()), sample("slope", dist.LogNormal(1, 0.5))
        sample("y", dist.Bernoulli(0.02 + 0.96 * jax.nn.sigmoid(slope * (x - middle))))
"""
RATING = """
    design = {"x": (-3, 3), "cue": ["off", "on"]}
    outcome = "y"

    def model(x, cue):
        shift = sample("shift", dist.Normal().expand([2]))
        spread = sample("spread", dist.Gamma(4.0, 2 + shift[0] ** 2))
        sample("y", dist.Categorical(logits=spread * (x - shift[cue]) * jnp.arange(3)))
"""


@pytest.fixture(scope="module")
def curve(model_file):
    return model_file(CURVE)


@pytest.fixture
def compilations():
    found = []

    def listen(event, duration, **details):
        if "compile" in event:
            found.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield found
    jax._src.monitoring._event_duration_secs_listeners.remove(listen)


def chance(x):
    return 0.02 + 0.96 * expit(4 * (x - 0.7))


def run(lab, trials, respond=chance, **options):
    rng = np.random.default_rng(len(lab.data))
    for _ in range(trials):
        design = lab.ask(**options)
        lab.tell(design, int(rng.random() < respond(design["x"])))
    return lab


@pytest.mark.parametrize("candidates", [None, LEVELS])
def test_no_trial_compiles_after_prepare(curve, compilations, candidates):
    lab = boxlab.Lab(curve)
    lab.prepare(candidates=candidates)
    assert lab.data == []
    compilations.clear()
    run(lab, 150, candidates=candidates)
    for _ in range(400):  # these move the posterior too far to follow
        lab.tell(-2.0, 1)
    run(lab, 3, candidates=candidates)
    assert compilations == []


def test_nor_does_a_rating_with_labels_and_earlier_rows(model_file, compilations):
    lab = boxlab.Lab(model_file(RATING))
    lab.tell({"x": 0.0, "cue": "on"}, 2)
    lab.prepare()
    compilations.clear()
    run(lab, 30)
    assert compilations == []


def test_nor_does_a_measurement(line, compilations):
    lab, rng = boxlab.Lab(line), np.random.default_rng(0)
    lab.prepare()
    compilations.clear()
    for trial in range(12):
        design = lab.ask()
        lab.tell(design, rng.normal(1 - design["x"], 0.5) + 30 * (trial == 8))
    lab.ask()
    assert compilations == []


def test_a_long_table_is_summed_in_pages(curve, compilations):
    program, rng = program_of(require_world(curve, {})), np.random.default_rng(0)
    x, y, z = rng.normal(size=(9000, 1)), rng.integers(2, size=(9000, 1)), rng.normal(size=(2, 64))
    parts = [Density(program, x[i::3], y[i::3], 0)(z) for i in range(3)]
    compilations.clear()
    prior, likelihood = Density(program, x, y, 0)(z)
    assert compilations == []
    assert prior == pytest.approx(parts[0][0])
    assert likelihood == pytest.approx(sum(part[1] for part in parts))


@pytest.mark.parametrize("candidates", [None, LEVELS])
def test_a_trial_is_nearly_the_best_by_the_full_posterior(curve, candidates):
    lab = boxlab.Lab(curve)
    for trials in 2, 10, 40, 100:
        design = run(lab, trials, candidates=candidates).ask(candidates=candidates)
        assert lab.ask(candidates=candidates) == design
        best = lab.advise(candidates=candidates).best.eig
        assert lab.eig([design]).value[0] > 0.93 * best


def test_trials_return_to_a_condition_that_is_the_best_again(model_file):
    lab = boxlab.Lab(
        model_file("""
        design = {"x": (-3, 3), "cue": range(4)}
        outcome = "y"

        def model(x, cue):
            middle = sample("middle", dist.Normal().expand([4]))
            sample("y", dist.Bernoulli(0.02 + 0.96 * jax.nn.sigmoid(40 * (x - middle[cue]))))
        """)
    )
    rng, middles = np.random.default_rng(0), np.linspace(-4, 4, 2001)
    truth, weights = rng.normal(size=4), np.tile(softmax(-(middles**2) / 2), (4, 1))

    def chances(x, middle=middles):
        return 0.02 + 0.96 * expit(40 * (x - middle))

    def exact(p):
        return bernoulli.entropy(p @ weights.T) - bernoulli.entropy(p) @ weights.T

    everywhere, shares = chances(np.linspace(-3, 3, 301)[:, None]), []
    for _ in range(50):
        x, cue = lab.ask().values()
        shares.append(exact(chances(x))[cue] / exact(everywhere).max())
        lab.tell([x, cue], y := int(rng.random() < chances(x, truth[cue])))
        weights[cue] *= bernoulli.pmf(y, chances(x))
        weights[cue] /= weights[cue].sum()
    assert np.quantile(shares, 0.1) > 0.93


def test_a_seed_gives_the_same_trials(curve):
    assert run(boxlab.Lab(curve), 20).data == run(boxlab.Lab(curve), 20).data


def test_trials_weigh_costs_and_keep_to_the_constraint(model_file):
    rules = "    cost = lambda x: 1 + 100 * (x > 0)\n    constraint = lambda x: x > -0.5\n"
    lab = run(boxlab.Lab(model_file(CURVE + rules)), 8)
    assert all(-0.5 < design["x"] <= 0 for design, _ in lab.data)


def test_the_critic_looks_during_trials(curve):
    lab = run(boxlab.Lab(curve), 2)

    def answer_only_in_the_middle():
        for x in np.random.default_rng(0).choice(LEVELS, 80):
            lab.tell(x, int(abs(x) < 1.5))
            lab.ask()

    with pytest.warns(boxlab.CriticismWarning, match="contradict the model"):
        answer_only_in_the_middle()


def test_trials_go_on_from_what_another_lab_saved(curve, tmp_path):
    lab = run(boxlab.Lab(curve), 3)
    lab.save(file := tmp_path / "lab.json")
    run(boxlab.Lab.open(file), 60, lambda x: chance(x + 2.5)).save(file)
    lab.save(file)
    assert lab.ask()["x"] < -0.8


def test_the_tracker_finds_a_mode_that_it_had_left(model_file):
    model = model_file("""
        design = {"x": (-1, 1)}
        outcome = "y"

        def model(x):
            a = sample("a", dist.Normal())
            sample("y", dist.Bernoulli(jax.scipy.special.ndtr(a**2 - 1 + x * jnp.sign(a))))
    """)
    rng, rows = np.random.default_rng(0), []
    tracker = Tracker(program_of(require_world(model, {})), 8192, 0, rng.normal(size=(512, 1)))
    a = np.linspace(-5, 5, 20_001)
    log_posterior = -(a**2) / 2
    for side, count in (1, 60), (-1, 200):
        for x in rng.uniform(-1, 1, count):
            y = float(rng.random() < ndtr(x * side))
            rows.append(Observation(x, y, (x,), (y,)))
            log_posterior += np.log(ndtr((2 * y - 1) * (a**2 - 1 + x * np.sign(a))) + 1e-300)
            assert tracker.follow(rows)
        draws, weights = tracker.draws(2048)[1]["a"], softmax(log_posterior)
        mean = weights @ a
        assert side * mean > 0.8
        assert draws.mean() == pytest.approx(mean, abs=0.01)
        assert draws.std() == pytest.approx(np.sqrt(weights @ (a - mean) ** 2), rel=0.15)
