import itertools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample

import boxlab
from boxlab.design.search import search
from boxlab.design.smooth import smooth_objective
from boxlab.model.spaces import DeclaredSpace


class Formula:
    """A guide that is any function of rows of inputs."""

    work, landmarks = 1e4, np.empty(0)

    def __init__(self, values, cost=lambda design: None):
        self.values, self.cost = values, cost

    def gradients(self, x):
        steps = 1e-7 * np.eye(x.shape[1])
        slopes = [self.values(x + step) - self.values(x - step) for step in steps]
        return self.values(x), np.transpose(slopes) / 2e-7

    def finer(self):
        return self


def best(space, truth, guide):
    def score(designs, rough):
        rows = np.array([space.inputs(design) for design in designs])
        return truth(rows) / [guide.cost(design) or 1 for design in designs]

    return search(space, score, [], 1, 0, guide=guide)[0]


def test_the_best_of_many_corners():
    table = np.random.default_rng(3).uniform(-1, 1, (24, 14))
    covariance = np.linalg.inv(np.eye(14) + 4 * table.T @ table)

    def gain(x):
        return np.log1p(np.sum(x @ covariance * x, axis=1))

    space = DeclaredSpace({f"x{i}": (-1, 1) if i % 3 else range(-1, 2) for i in range(14)})
    found = space.read_inputs(best(space, gain, Formula(gain)))
    assert gain(found)[0] == pytest.approx(
        gain(np.array([*itertools.product([-1, 1], repeat=14)])).max()
    )


def test_a_line_between_the_points_of_a_scan_under_one_label():
    def gain(x):
        return x[:, 0] / 700 + 3 * (x[:, 1] == 1) * np.exp(-(((x[:, 0] - 512.3456) / 0.01) ** 2))

    space = DeclaredSpace({"x": (400, 700), "lamp": ["off", "on", "broken"]})
    found = best(space, gain, Formula(gain))
    assert (found["x"], found["lamp"]) == (pytest.approx(512.3456, abs=3e-4), "on")


@pytest.mark.parametrize("size", [2000, 60_000])
def test_a_spike_in_a_long_range(size):
    def gain(x):
        return x[:, 0] / size + 2.0 * (x[:, 0] == 1237)

    assert best(DeclaredSpace({"n": range(size)}), gain, Formula(gain)) == {"n": 1237}


def test_a_wrong_guide_does_no_harm():
    def gain(x):
        return 2 - np.sum((x - 0.3) ** 2, axis=1)

    found = best(DeclaredSpace({"a": (0, 1), "b": (0, 1)}), gain, Formula(lambda x: x.sum(axis=1)))
    assert found == pytest.approx({"a": 0.3, "b": 0.3}, abs=0.01)


def test_counts_with_a_fixed_total_are_shared_out_for_their_cost():
    sizes = np.array([0.2, 1, 3, 0.07])

    def gain(x):
        return np.log1p(x * sizes).sum(axis=1)

    space = DeclaredSpace(dict.fromkeys("abcd", range(41)), lambda **n: sum(n.values()) == 40)
    every = np.array([(*n, 40 - sum(n)) for n in np.ndindex(41, 41, 41) if sum(n) <= 40])
    found = best(space, gain, Formula(gain, lambda design: 50 + design["c"]))
    worth = gain(space.read_inputs(found))[0] / (50 + found["c"])
    assert worth == pytest.approx(np.max(gain(every) / (50 + every[:, 2])), rel=1e-9)


def blend(a, b, c, wave):
    k, height = sample("k", dist.Normal()), sample("height", dist.Normal(0, 2))
    line = jnp.exp(-(((wave - 656.28) / 0.01) ** 2))
    sample("y", dist.Normal(27 * a * b * c * (k * wave / 700 + height * line), 0.5))


def blend_model():
    design = dict.fromkeys("abc", (0, 1)) | {"wave": (400, 700)}
    return boxlab.Model(blend, design=design, constraint=lambda a, b, c: a + b + c == 1)


@pytest.mark.slow
def test_a_mixture_at_a_narrow_line_and_its_picture():
    lab = boxlab.Lab(blend_model())
    found = lab.advise().best
    assert list(found.design.values()) == pytest.approx([1 / 3, 1 / 3, 1 / 3, 656.28], abs=0.005)
    assert found.eig == pytest.approx(0.5 * np.log1p(((656.28 / 700) ** 2 + 4) / 0.25), abs=0.02)
    first, _, _, wave = lab.plot().axes
    share, gain = first.lines[0].get_data()
    exact = 0.5 * np.log1p((27 * share * (1 - share) ** 2 / 4) ** 2 * 4.879 / 0.25)
    assert gain == pytest.approx(exact, abs=0.05)
    assert np.ptp(wave.child_axes[0].get_xlim()) < 1


def test_the_stand_in_is_exact_for_a_linear_model_with_a_nuisance():
    inquiry = boxlab.Lab(blend_model(), about="height")._inquiry
    x = np.array([[0.2, 0.3, 0.5, 656.285]])

    def exact(x):
        size, line = 27 * x[:, :3].prod(axis=1), np.exp(-(((x[:, 3] - 656.28) / 0.01) ** 2))
        return 0.5 * np.log1p(4 * (size * line) ** 2 / (0.25 + (size * x[:, 3] / 700) ** 2))

    values, gradients = smooth_objective(inquiry, inquiry.cost).gradients(x)
    assert values == pytest.approx(exact(x))
    assert gradients == pytest.approx(Formula(exact).gradients(x)[1], rel=1e-4)
