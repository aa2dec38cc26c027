"""Models with no likelihood, against closed forms and sums."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import boxlab
from boxlab.design.eig.entropies import entropy_difference
from boxlab.errors import ImpossibleObservation, InputError, Unsupported

GRID = special.ndtri((np.arange(2000) + 0.5) / 2000)
LINE = """
    design = {"x": (-1, 2)}
    outcome = "y"

    def model():
        a, b = sample("a", dist.Normal()), sample("b", dist.Normal())
        numpyro.deterministic("total", a + b)

    def simulate(latents, rng, x):
        return latents["a"] + latents["b"] * x + 0.5 * rng.normal()
"""


def covariance(values):
    rows = np.c_[np.ones(len(values)), values]
    return np.linalg.inv(np.eye(2) + 4 * rows.T @ rows)


def exact(values, before=()):
    return (
        np.log(np.linalg.det(covariance(before)) / np.linalg.det(covariance([*before, *values])))
        / 2
    )


def summed(chances):
    """From each outcome's probability under each of some equally likely latents."""
    return stats.entropy(chances.mean(axis=0)) - stats.entropy(chances, axis=1).mean()


def assert_right(value, stderr, right):
    error = np.abs(np.subtract(value, right))
    assert (error < 0.025 + 0.01 * np.array(right)).all()
    assert (error < 2.5 * stderr + 0.005).all()


def priors():
    numpyro.sample("a", dist.Normal())


def lab_of(simulate, design=None, **names):
    return boxlab.Lab(
        boxlab.Model(priors, design=design or {"x": (0, 1)}, simulate=simulate, **names)
    )


@pytest.fixture(scope="module")
def simulated_line(model_file):
    return model_file(LINE)


@pytest.mark.parametrize(
    ("simulate", "right"),
    [
        (lambda z, rng: z + 1e-4 * rng.normal(size=z.shape), np.log(1e4)),
        (
            lambda z, rng: rng.poisson(np.exp(3 + z / 2)),
            summed(stats.poisson.pmf(np.arange(300), np.exp(3 + GRID / 2)[:, None])),
        ),
        (
            lambda z, rng: rng.random(z.shape) < special.expit(z),
            summed(special.expit(GRID[:, None] * [1, -1])),
        ),
        (
            lambda z, rng: rng.normal(z, 0.5).clip(0),
            summed(np.diff(special.ndtr((np.r_[-np.inf, 0:7:0.02] - GRID[:, None]) / 0.5))),
        ),
    ],
    ids=["sharp", "counts", "yes or no", "clipped"],
)
def test_a_difference_of_entropies_is_the_information(simulate, right):
    rng = np.random.default_rng(0)
    z = np.sort(rng.normal(size=2**14))
    marginal, repeated = (1.0 * simulate(each, rng) for each in (z, np.tile(z[32::64, None], 128)))
    controls = np.column_stack([z, z**2 - 1])[32::64]
    assert_right(*entropy_difference(marginal, repeated, controls, rng), right)


def test_a_line_gains_what_it_would_with_its_likelihood(simulated_line):
    gain = boxlab.Lab(simulated_line).eig([0, 1000])
    assert_right(gain.value, gain.stderr, [exact([0]), exact([1000])])
    assert gain.bounds_of(0) is None
    assert boxlab.Lab(simulated_line).eig([1000]).value == gain.value[1]
    slope = boxlab.Lab(simulated_line, about="b").eig([0, 2])
    assert_right(slope.value, slope.stderr, [0, -np.log(covariance([2])[1, 1]) / 2])


@pytest.mark.slow
def test_an_epidemic_gains_what_counting_its_paths_gives():
    def infected(a, rng, day):
        well, ill = np.full(np.shape(a), 98), np.full(np.shape(a), 2)
        for _ in range(day):
            new = rng.binomial(well, -np.expm1(-np.exp(0.3 * a - 0.5) * ill / 100))
            well, ill = well - new, ill + new - rng.binomial(ill, 0.15)
        return ill

    paths = infected(np.tile(GRID[10::20, None], 8000), np.random.default_rng(0), 4)
    right = summed(np.array([np.bincount(row, minlength=101) / 8000 for row in paths]))
    lab = lab_of(lambda latents, rng, day: infected(latents["a"], rng, day), {"day": range(1, 9)})
    gain = lab.eig([4])
    assert_right(gain.value, gain.stderr, right)


def test_what_a_run_adds_to_others_steers_a_batch(simulated_line):
    added = boxlab.Lab(simulated_line)._inquiry.score([{"x": -1.0}, {"x": 2.0}], True, [{"x": 2.0}])
    assert added[:, 0] == pytest.approx([exact([-1], [2]), exact([2], [2])], abs=0.06)


@pytest.mark.slow
def test_the_command_finds_a_batch_and_states_its_estimator(command, simulated_line):
    advice = command("design", simulated_line, "--batch", 2, "--json").json
    values = sorted(design["x"] for design in advice["batch"]["designs"])
    assert (advice["best"]["design"], values) == ({"x": 2}, pytest.approx([-1, 2], abs=0.2))
    assert_right(advice["batch"]["eig"], advice["batch"]["stderr"], exact(values))
    assert "difference of entropies" in advice["notes"][0]


@pytest.mark.slow
def test_a_long_plan_gets_a_lower_bound_and_sds(simulated_line):
    values = np.linspace(-1, 2, 48).tolist()
    found = boxlab.Lab(simulated_line)._inquiry.evaluate([{"x": x} for x in values], 0.05)
    assert exact(values) - 0.2 < found.bounds[0] < exact(values) < found.bounds[1] == np.inf
    sd = np.diag(covariance(values)) ** 0.5
    assert [found.sd["a"], found.sd["b"]] == pytest.approx(sd, rel=0.07)


@pytest.mark.slow
def test_measurements_give_the_posterior_unless_they_contradict_the_simulator(
    simulated_line, tmp_path
):
    lab, x = boxlab.Lab(simulated_line), np.linspace(-1, 2, 12)
    y = np.random.default_rng(0).normal(1 - x, 0.5)
    for row in zip(x, y, strict=True):
        lab.tell(*row)
    lab.save(tmp_path / "lab.json")
    lab = boxlab.Lab.open(tmp_path / "lab.json")
    mean, total = (
        covariance(x) @ [4 * y.sum(), 4 * x @ y],
        lab.posterior().posterior["total"].values,
    )
    assert total.std() == pytest.approx(covariance(x).sum() ** 0.5, rel=0.08)
    assert total.mean() == pytest.approx(mean.sum(), abs=0.2 * total.std())
    gain = lab.eig([2])
    assert_right(gain.value, gain.stderr, exact([2], x))
    assert not lab.criticize().findings
    lab.tell(0.5, 40)
    with pytest.raises(InputError, match=r"cannot be trusted here: at x = .* far from the"):
        lab.eig([2])


def test_noise_from_a_key_is_new_in_each_experiment(model_file):
    lab = boxlab.Lab(
        model_file("""
        design = {"n": range(1, 5), "kind": ["fine", "coarse"]}
        outcome = "y"

        def model(n, kind):
            a = sample("a", dist.Normal())
            noise = numpyro.deterministic("noise", jax.random.normal(numpyro.prng_key(), (4,)))
            size = 0.1 if kind == "fine" else 1
            numpyro.deterministic("y", a + size * jnp.cumsum(noise)[n - 1])
    """)
    )
    gain = lab.eig([[1, "fine"], [4, "coarse"]])
    assert_right(gain.value, gain.stderr, np.log1p([100, 1 / 4]) / 2)
    assert list(lab.posterior().posterior) == ["a"]


def test_a_key_model_may_not_index_past_the_end():
    def model(day):
        path = numpyro.sample("a", dist.Normal()) + dist.Normal().sample(numpyro.prng_key(), (3,))
        numpyro.sample("y", dist.Normal(path[day]))

    with pytest.raises(InputError, match="At day = 3, index 3 is out of bounds"):
        boxlab.Lab(boxlab.Model(model, design={"day": range(4)}, outcome="y"))


def test_outcomes_may_be_named_vectors_or_labels():
    def simulate(latents, rng, arm):
        alive = rng.random() < {"drug": special.expit(latents["a"]), "none": 0.5}[arm]
        return {"alive": "yes" if alive else "no", "pair": rng.poisson(3, 2)}

    names = {"design": {"arm": ["drug", "none"]}, "labels": {"alive": ["no", "yes"]}}
    lab = lab_of(simulate, **names)
    lab.tell("drug", ["yes", 1, 2])
    with pytest.raises(ImpossibleObservation, match="only whole numbers"):
        lab.tell("drug", ["no", 1.5, 2])
    assert [column.name for column in lab._inquiry.outcomes] == ["alive", "pair_0", "pair_1"]
    assert lab.data == [({"arm": "drug"}, [1, 1, 2])]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return 1 // int(x < 0.9)", "line 9: ZeroDivisionError"),
        ("y = np.log(0.9 - x)\n    return y", "line 9: `simulate` returned NaN"),
        ("y = 0.0\n    return [y] * (1 + (x > 0.9))", "line 10: `simulate` changed its shape"),
        ("return None if x > 0.9 else 0", "line 9: `simulate` returned None for 'y'"),
    ],
)
def test_a_fault_is_named_with_its_line_latents_and_design(model_file, body, words):
    text = "design = {'x': (0, 1)}\n\ndef model(x):\n    sample('a', dist.Normal())\n\n"
    with pytest.raises(InputError, match=f"{words}.* design x = 1, with the latents a = -?[0-9]"):
        boxlab.Lab(model_file(f"{text}def simulate(latents, rng, x):\n    {body}\n")).eig([1])


def test_what_has_no_answer_is_refused(simulated_line):
    with pytest.raises(InputError, match="deterministic, so its information is infinite"):
        lab_of(lambda latents, rng, x: latents["a"] * x).ask()
    with pytest.raises(InputError, match="Draw all noise from its `rng`"):
        lab_of(lambda latents, rng, x: np.random.default_rng().normal())
    with pytest.raises(InputError, match=r"simulate\(latents, rng, x\)"):
        lab_of(lambda latents, x: 0.0, outcome="y")
    with pytest.raises(Unsupported, match="needs a likelihood"):
        boxlab.make(simulated_line)
    with pytest.raises(Unsupported, match="predictions needs a likelihood"):
        boxlab.Lab(simulated_line, predict_at=[1])


def test_helpers_of_these_names_are_left_alone(model_file):
    lab = boxlab.Lab(
        model_file("""
        design = {"x": (0, 1)}

        def simulate(a, b, x):
            return a + b * x

        def utility(wealth):
            return wealth

        def model(x):
            sample("y", dist.Normal(utility(simulate(0, sample("b", dist.Normal()), x))))
    """)
    )
    assert type(lab._inquiry).__name__ == "WorldInquiry"


@pytest.mark.pymc
@pytest.mark.slow
def test_the_priors_may_be_in_pymc():
    import pymc as pm

    with pm.Model() as model:
        pm.Deterministic("rate", pm.math.exp(pm.Normal("a", 0, 0.5)))

    def simulate(latents, rng, time):
        return rng.poisson(latents["rate"] * time)

    gain = boxlab.Lab(boxlab.Model(model, design={"time": (0, 5)}, simulate=simulate)).eig([3])
    right = summed(stats.poisson.pmf(np.arange(80), 3 * np.exp(GRID / 2)[:, None]))
    assert_right(gain.value, gain.stderr, right)
