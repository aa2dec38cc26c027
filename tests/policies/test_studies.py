from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import plate, sample
from scipy import special, stats

import boxlab
from boxlab import Box, Column, Index, InferenceWarning, InputError, Real, Unsupported, World, make
from boxlab.agents.bayesian import Oracle
from boxlab.core.seeds import subseed
from boxlab.design.policies.choices import FunctionDesigner
from boxlab.design.policies.sampling import draw_truth
from boxlab.goals import Predict
from boxlab.registry import DESIGNERS
from boxlab.runner.policies import compare_policies, make_study


class Line(World):
    """y = a + b x + noise, whose total information is ½ ln det(I + s² X'X / noise²)."""

    num_particles: int = 1024
    noise: float = 1.0
    spread: float = 1.0

    def model(self, x):
        a, b = (sample(name, dist.Normal(0, self.spread)) for name in "ab")
        sample("y", dist.Normal(a + b * x, self.noise))

    def design_space(self, rng):
        return Box(x=Real(-1, 1, bounded=False))

    def outcomes(self):
        return (Column("y"),)

    def story(self):
        return "A test."

    def information(self, designs):
        rows = np.vander(designs, 2) * self.spread / self.noise
        return np.linalg.slogdet(np.eye(2) + rows.T @ rows).logabsdet / 2


def ends(history, rng):
    return (-1, 1)[len(history) % 2]


def designs_of(rollout):
    return [seen.design for seen in rollout.history]


def first_designs(world, policy, **settings):
    result = compare_policies(world, {"it": policy}, rollouts=1, near_contrasts=0, **settings)
    return designs_of(result.rollouts["it"][0])


def assert_near(mean, exact, most_stderr=0.11):
    assert mean.stderr < most_stderr
    assert mean.value == pytest.approx(exact, abs=3 * mean.stderr + 1e-12)


@pytest.mark.slow
def test_all_four_bounds_match_a_linear_gaussian_closed_form():
    result = compare_policies(Line(), ends, steps=4, rollouts=400, contrasts=5000)
    for bound in ("sPCE", "sNMC", "sACE", "sVNMC"):
        assert_near(result.score("ends", bound), np.log(5))
    # Rollout by rollout too, since the posterior is normal.
    assert np.std([r.terms["sACE"] for r in result.rollouts["ends"]]) < 0.05
    for step in range(5):
        exact = Line().information([-1, 1, -1, 1][:step])
        for bound in ("sPCE", "sNMC", "sACE", "sVNMC"):
            assert_near(result.curve("ends", bound)[step], exact)
    assert str(result).split()[:6] == ["policy", "sPCE", "sNMC", "sACE", "sVNMC", "ends"]


@pytest.mark.slow
def test_contrasts_near_the_posterior_see_past_the_cap():
    designs = [0, 0, 1e6, -1e6]
    far = {"far": lambda history, rng: designs[len(history)]}
    result = compare_policies(Line(), far, steps=4, rollouts=100, contrasts=5000)
    assert result.score("far", "sPCE").value == pytest.approx(np.log(5001), abs=0.05)
    for bound in ("sACE", "sVNMC"):
        assert_near(result.score("far", bound), Line().information(designs), 0.17)


@pytest.mark.slow
def test_many_contrasts_give_the_exact_evidence():
    study = make_study(Line(), steps=4, contrasts=200_001, near_contrasts=0)
    rows = np.vander([-1, 1, -1, 1], 2, increasing=True)
    for index in range(3):
        rollout = study.rollout(FunctionDesigner(ends), index)
        truth = draw_truth(study.actual.program, subseed(study.seeds.world, index))[0]
        y = np.ravel([seen.outcome for seen in rollout.history])
        evidence = stats.multivariate_normal(cov=np.eye(4) + rows @ rows.T).logpdf(y)
        exact = stats.norm.logpdf(y, rows @ truth).sum() - evidence
        assert rollout.terms["sNMC"] == pytest.approx(exact, abs=0.03)


def test_few_contrasts_still_bracket_the_information():
    result = compare_policies(Line(), ends, steps=4, rollouts=300, contrasts=5, near_contrasts=0)
    lower, upper = result.score("ends", "sPCE"), result.score("ends", "sNMC")
    assert lower.value + 3 * lower.stderr < np.log(5) < upper.value - 3 * upper.stderr


@pytest.mark.parametrize("policy", ["static", "d_optimal", "greedy", "lookahead"])
def test_each_policy_finds_the_best_design_of_a_line(policy):
    designs = first_designs(Line(), policy, steps=4)
    assert Line().information(designs) == pytest.approx(np.log(5), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["static", "replanning"])
def test_a_list_keeps_to_a_tight_constraint_in_a_model_file(tmp_path, policy):
    (path := tmp_path / "arms.py").write_text(
        "from numpyro import sample, distributions as dist\n"
        'design, outcome = {"x": (0, 1000), "arm": ["a", "b"]}, "y"\n'
        "constraint = lambda x: x <= 4\n"
        "def model(x, arm):\n"
        '    sample("y", dist.Normal(x * sample("w", dist.Normal().expand([2]))[arm]))\n'
    )
    designs = first_designs(path, policy, steps=2)
    assert {design["arm"] for design in designs} == {"a", "b"}
    assert all(3 < design["x"] <= 4 for design in designs)


def test_a_rollout_does_not_depend_on_those_before_it():
    whole = compare_policies(
        Line(), ["random", "greedy", "replanning"], steps=4, rollouts=3, contrasts=5000
    )
    for name, rollouts in whole.rollouts.items():
        study = make_study(Line(), steps=4, contrasts=5000, near_contrasts=1024)
        assert study.rollout(DESIGNERS.load(name)(), 2) == rollouts[2]
    assert whole.difference("greedy", "random").value == pytest.approx(
        whole.score("greedy").value - whole.score("random").value
    )


class Questions(Line):
    """One of nine values. Questions 1 and 2 name it together; question 0 tells most alone."""

    def model(self, x):
        value = sample("value", dist.Categorical(jnp.full(9, 1 / 9)))
        answers = jnp.array([[0, 0, 1, 1, 1, 1, 2, 2, 3], np.arange(9) // 3, np.arange(9) % 3])
        sample("y", dist.Categorical(jnp.eye(4)[answers[x, value]]))

    def design_space(self, rng):
        return Box(x=Index(3))


@pytest.mark.slow
def test_looking_ahead_escapes_a_trap_for_greedy_design():
    settings = {"steps": 2, "rollouts": 100, "contrasts": 4096, "near_contrasts": 0}
    result = compare_policies(Questions(), ["greedy", "lookahead", "auto"], **settings)
    assert designs_of(result.rollouts["greedy"][0])[0] == 0
    assert_near(result.score("lookahead"), np.log(9), 0.01)
    assert_near(result.score("auto"), np.log(9), 0.01)
    assert_near(result.score("greedy"), 7 / 9 * np.log(9) + 2 / 9 * np.log(4.5))
    with pytest.raises(Unsupported, match="continuous latents"):
        compare_policies(Questions(), "d_optimal", **settings)


class Cells(Line):
    """Two independent copies of a mean that three cells show once each."""

    plate = "copies"
    fixed_outcomes = True

    def model(self, x):
        with plate("copies", 2):
            sample("y", dist.Normal(sample("mean", dist.Normal()) * (x + 1), 1))

    def design_space(self, rng):
        return Box(x=Index(3))

    def outcomes(self):
        return Column("y1"), Column("y2")

    def observed_sites(self):
        return ("y",)


@pytest.mark.slow
def test_factors_add_up_and_a_fixed_outcome_counts_once():
    policies = {"stuck": lambda history, rng: 2, "d_optimal": "d_optimal"}
    result = compare_policies(
        Cells(), policies, steps=2, rollouts=200, contrasts=4096, near_contrasts=0
    )
    first, second = result.rollouts["stuck"][0].history
    assert first == second
    assert sorted(designs_of(result.rollouts["d_optimal"][0])) == [1, 2]
    assert_near(result.score("stuck"), np.log(1 + 9))
    assert_near(result.score("d_optimal"), np.log(1 + 9 + 4))


def test_the_truth_of_another_world_gives_the_outcomes_and_the_scores():
    truth = Line(spread=3.0, noise=2.0)
    result = compare_policies(
        Line(), ends, steps=4, rollouts=300, contrasts=4096, near_contrasts=0, truth=truth
    )
    assert_near(result.score("ends"), truth.information([-1, 1, -1, 1]))
    outcomes = [rollout.history[0].outcome for rollout in result.rollouts["ends"]]
    assert np.var(outcomes) == pytest.approx(2 * 3**2 + 2**2, rel=0.25)


def test_a_designer_goes_on_after_an_outcome_that_its_model_rules_out():
    class Shifted(Line):
        def model(self, x):
            sample("y", dist.Normal(sample("mean", dist.Normal(1e9, 1)), 1))

    with pytest.warns(InferenceWarning, match="cannot explain an outcome"):
        result = compare_policies(
            Line(), "greedy", steps=4, rollouts=1, near_contrasts=0, truth=Shifted()
        )
    assert np.abs(designs_of(result.rollouts["greedy"][0])) == pytest.approx(1, abs=0.05)


def slope_information(designs):
    rows = np.vander(designs, 2)
    return -np.log(np.linalg.inv(np.eye(2) + rows.T @ rows)[0, 0]) / 2


def test_information_about_one_latent_matches_its_marginal_variance():
    designs = [3.0, 2.0, 2.5]
    result = compare_policies(Line(), [designs], steps=3, rollouts=60, about="b", contrasts=4096)
    for step in (1, 3):
        exact = slope_information(designs[:step])
        assert_near(result.curve("list", "sACE")[step], exact, 0.01)
        assert_near(result.curve("list", "sVNMC")[step], exact, 0.01)
        assert_near(result.curve("list", "sPCE")[step], exact, 0.15)


class Ray(Line):
    """The intercept is best seen at 0, and all of the line at both ends."""

    def design_space(self, rng):
        return Box(x=Real(0, 3))


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["static", "greedy", "replanning", "auto"])
def test_policies_aim_at_what_is_asked_about(policy):
    assert max(first_designs(Ray(), policy, steps=2, about="a")) < 0.3


class Family(Line):
    """The latents b and c have no quantile function, and their priors depend on a."""

    def model(self, x):
        a = sample("a", dist.Normal())
        b = sample("b", dist.MultivariateNormal(jnp.array([a]), jnp.eye(1)))[0]
        sample("y", dist.Normal(x * b + sample("c", dist.Normal(a, 2)), 1))


@pytest.mark.slow
def test_the_other_latents_are_drawn_given_the_chosen_ones():
    result = compare_policies(Family(), [[2.0]], steps=1, rollouts=300, about="a", contrasts=4096)
    for bound in ("sPCE", "sNMC", "sACE", "sVNMC"):
        assert_near(result.score("list", bound), np.log(1 + 3**2 / (4 + 4 + 1)) / 2, 0.05)
    with pytest.raises(Unsupported, match="those that its prior depends on"):
        compare_policies(Family(), "random", steps=1, about="b")


def test_a_rollout_ends_before_it_overspends():
    settings = {"steps": 4, "rollouts": 8, "cost": lambda x: 0.1 * x, "budget": 0.3}
    result = compare_policies(Ray(), {"list": np.array([1.0, 2.0, 1.0, 0.5])}, **settings)
    assert designs_of(result.rollouts["list"][0]) == [1, 2]
    costs = [mean.value for mean in result.curve("list", "cost")]
    assert costs == pytest.approx([0, 0.1, 0.3, 0.3, 0.3])
    assert result.score("list", "sACE").value == pytest.approx(Ray().information([1, 2]), abs=0.03)


@pytest.mark.parametrize("policy", ["greedy", "d_optimal"])
def test_policies_seek_information_for_each_unit_of_cost(policy):
    grid = np.linspace(0, 3, 301)
    rates = np.log(2 + grid**2) / (4 + grid**3)
    (design,) = first_designs(Ray(), policy, steps=1, cost=lambda x: 4 + x**3)
    assert np.interp(design, grid, rates) > 0.99 * rates.max()


@pytest.mark.parametrize("policy", ["greedy", "static"])
def test_a_budget_is_spent_for_the_most_information(policy):
    settings = {"steps": 2, "cost": lambda x: 1 + x**3}
    assert max(first_designs(Ray(), policy, budget=1e6, **settings)) > 2.7
    designs = first_designs(Ray(), policy, budget=3, **settings)
    assert designs
    assert sum(1 + x**3 for x in designs) <= 3


def test_a_budget_may_end_a_list_but_not_before_its_start():
    assert first_designs(Ray(), [2.0], steps=4, cost=lambda x: x, budget=2) == [2]
    with pytest.raises(InputError, match="fits the budget of 1"):
        first_designs(Ray(), [2.0], steps=4, cost=lambda x: x, budget=1)


class Enzyme(Line):
    def model(self, x):
        top, half = (sample(name, dist.LogNormal(0, 0.1)) for name in ("top", "half"))
        sample("y", dist.Normal(top * x / (half + x), 0.01))

    def design_space(self, rng):
        return Box(x=Real(0, 1e6))


@pytest.mark.parametrize("policy", ["d_optimal", "greedy"])
def test_a_box_that_spans_decades_gets_the_textbook_design(policy):
    low, high = sorted(first_designs(Enzyme(), policy, steps=2))
    assert 0.5 < low < 2
    assert high > 20


def labelled(arms):
    def model(x, arm):
        sample("y", dist.Normal(x * sample("w", dist.Normal()) * (arm == "drug")))

    return boxlab.Model(model, design={"x": (0, 10), "arm": arms}, outcome="y")


def test_a_truth_with_labels_in_another_order_is_refused():
    with pytest.raises(InputError, match="labels of inputs"):
        first_designs(
            labelled(["none", "drug"]), "random", steps=1, truth=labelled(["drug", "none"])
        )


def test_a_policy_may_edit_the_designs_that_it_is_shown():
    def doubling(history, rng):
        design = history[-1].design if history else {"x": 0.5, "arm": "drug"}
        design["x"] *= 2
        return design

    designs = first_designs(labelled(["none", "drug"]), doubling, steps=3)
    assert [design["x"] for design in designs] == [1, 2, 4]


class Ends(boxlab.Designer):
    def propose(self, observations, correction):
        return ends(observations, None) if correction else "no number"


def test_one_policy_runs_in_a_study_and_in_an_episode():
    result = compare_policies(Line(), [Ends, ends], steps=2, rollouts=2, near_contrasts=0)
    assert result.rollouts["Ends"] == result.rollouts["ends"]
    assert result.seconds("Ends") > 0
    env = boxlab.Env(Line())
    for choice in (Ends(), ends, [-1, 1], "d_optimal"):
        agent = Oracle(choice)
        agent.begin(Predict(env).briefing(2, model_informed=True))
        assert abs(agent.propose((), "Try again.")) == 1


@pytest.mark.slow
def test_workers_give_the_same_rollouts_and_pass_errors_on(tmp_path):
    (path := tmp_path / "decay.py").write_text(
        "from numpyro import sample, distributions as dist\n"
        'design, outcome = {"x": (0, 4)}, "y"\n'
        "constraint, cost = lambda x: x <= 3, lambda x: 1 + x\n"
        "def model(x):\n"
        '    sample("y", dist.Normal(x * sample("w", dist.Normal())))\n'
    )
    policies = {"plan": "replanning", "own": lambda history, rng: rng.uniform(0, 3)}
    run = partial(compare_policies, path, steps=2, rollouts=3, budget=6, near_contrasts=0)
    alone, shared = run(policies, workers=1), run(policies, workers=2)
    for name in policies:
        for one, other in zip(alone.rollouts[name], shared.rollouts[name], strict=True):
            assert designs_of(one) == designs_of(other)
            assert one.terms == pytest.approx(other.terms)
    with pytest.raises(InputError, match=r"The policy chose 3\.5 at step 1"):
        run(lambda history, rng: 3.5, workers=2)


def test_the_death_process_matches_a_sum_over_outcomes():
    rates = stats.truncnorm(-1, np.inf, 1, 1).ppf((np.arange(2000) + 0.5) / 2000)
    table = stats.binom.pmf(np.arange(51)[:, None], 50, -np.expm1(-1.5 * rates))
    exact = special.entr(table.mean(axis=1)).sum() - special.entr(table).sum(axis=0).mean()
    policy = {"once": lambda history, rng: 1.5}
    result = compare_policies(
        "dad_death", policy, steps=1, rollouts=500, contrasts=1000, near_contrasts=0
    )
    assert_near(result.score("once"), exact, 0.05)


def test_random_locations_are_standard_normal_and_hints_map_back():
    space, rng = make("dad_location").space, np.random.default_rng(0)
    designs = np.array([space.sample(rng) for _ in range(2000)])
    assert stats.kstest(designs.ravel(), "norm").pvalue > 0.01
    assert space.from_unit(space.to_unit(designs)[0]) == pytest.approx(designs[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"policies": "gready"}, "Did you mean 'greedy'"),
        ({"policies": []}, "at least one policy"),
        ({"policies": [ends, ends]}, "Two policies are called 'ends'"),
        ({"policies": lambda history: 0}, r"function of \(history, rng\)"),
        ({"policies": 3}, "must be a name"),
        ({"policies": lambda history, rng: [0, 1]}, "at step 1. An input has one number"),
        ({"policies": {"mine": [0.5, 1]}}, r"2 design\(s\), too few for 4 steps"),
        ({"policies": [0.5, 1, 0, 2]}, "or a list of designs, as in"),
        ({"about": "c"}, "Unknown latent 'c'"),
        ({"budget": 3}, "A budget needs a cost"),
        ({"cost": lambda x: x, "budget": 0}, "budget must be a positive number"),
        ({"cost": lambda x: x}, "must be positive, not -"),
        ({"cost": lambda z: 1}, "design variable in cost: 'z'"),
        ({"workers": 0}, "workers must be"),
        ({"steps": 0}, "steps must be a whole number of at least 1"),
        ({"rollouts": 2.5}, "rollouts must be"),
        ({"contrasts": 0}, "contrasts must be"),
        ({"seed": -1}, "A seed is"),
        ({"world": "dad_deth"}, "Did you mean 'dad_death'"),
        ({"world": 3}, "A model is a world's name"),
        ({"truth": "dad_death"}, r"inputs, \['x'\], but has \['time'\]"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        compare_policies(**({"world": Line(), "policies": ends, "steps": 4} | change))
