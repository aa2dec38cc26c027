"""The five models in Pyro, and ladders of ever dearer settings for its two kinds of estimator."""

import pyro
import pyro.distributions as dist
import torch
from pyro.contrib.oed.eig import marginal_eig, marginal_likelihood_eig, nmc_eig

pyro.enable_validation(False)


def death(design):
    with pyro.plate_stack("designs", design.shape[:-1]):
        # Pyro has no truncated normal, so the latent is its quantile.
        share = pyro.sample("latent", dist.Uniform(0.158655, 0.841345))
        rate = 1 + torch.special.ndtri(share)
        chance = (1 - torch.exp(-rate * design[..., 0])).clamp(0, 1)
        return pyro.sample("y", dist.Binomial(50, chance))


def discounting(design):
    with pyro.plate_stack("designs", design.shape[:-1]):
        z = pyro.sample("latent", dist.Normal(torch.zeros(2), 1).to_event(1))
        k, alpha = torch.exp(-4.25 + 0.5 * z[..., 0]), 2 * z[..., 1].abs() + 1e-12
        now, later, days = design.unbind(-1)
        chance = 0.01 + 0.98 * torch.special.ndtr((later / (1 + k * days) - now) / alpha)
        return pyro.sample("y", dist.Bernoulli(chance))


def location(design):
    with pyro.plate_stack("designs", design.shape[:-1]):
        sources = pyro.sample("latent", dist.Normal(torch.zeros(3, 2), 1).to_event(2))
        distances = ((sources - design[..., None, :]) ** 2).sum(-1)
        return pyro.sample("y", dist.Normal(0.1 + (1 / (1e-4 + distances)).sum(-1), 0.5))


def linear(design):
    with pyro.plate_stack("designs", design.shape[:-1]):
        weights = pyro.sample("latent", dist.Normal(torch.zeros(10), 1).to_event(1))
        return pyro.sample("y", dist.Normal((weights * design).sum(-1), 0.5))


def decay(design):
    with pyro.plate_stack("designs", design.shape[:-1]):
        rate = torch.exp(0.7 * pyro.sample("latent", dist.Normal(0.0, 1.0)))
        z = pyro.sample("nuisance", dist.Normal(torch.zeros(2), 1).to_event(1))
    # Outside the plates, since `nmc_eig` shares the nuisances among the outcomes.
    mean = 0.3 * z[..., :1] + (2 + 0.5 * z[..., 1:]) * torch.exp(-rate[..., None] * design)
    return pyro.sample("y", dist.Normal(mean, 0.2).to_event(1))


def decay_guides(size):
    """The marginal is a mixture along the decay curve. The likelihood's family holds the truth."""

    def parameter(label, *start):
        return pyro.param(label, torch.tensor(start).expand(size, -1).clone())

    def readings(label, rate, design, scales):
        """Normal, with a factor for each nuisance. `rate` has a last axis of components."""
        curve = torch.exp(-rate[..., None] * design[..., None, :])
        height, floor, noise = parameter(label, *scales).exp().T[..., None, None]
        factors = torch.stack([height * curve, floor.expand_as(curve)], -1)
        covariance = factors @ factors.mT + noise[..., None] ** 2 * torch.eye(3)
        return 2 * curve, torch.linalg.cholesky(covariance)

    def mixture_guide(design, observation_labels, target_labels):
        rates = parameter("rates", -1.2, -0.6, 0.0, 0.6, 1.2).exp()
        mean, root = readings("marginal", rates, design[0], (-0.5, -1.0, -1.5))
        weights = dist.Categorical(logits=parameter("shares", -1.5, -0.4, 0.0, -0.4, -1.5))
        pyro.sample(
            "y", dist.MixtureSameFamily(weights, dist.MultivariateNormal(mean, None, None, root))
        )

    def likelihood_guide(latents, design, observation_labels, target_labels):
        rate = torch.exp(0.7 * latents["latent"])[..., None]
        mean, root = readings("likelihood", rate, design, (-0.5, -1.0, -1.5))
        pyro.sample("y", dist.MultivariateNormal(mean[..., 0, :], scale_tril=root[..., 0, :, :]))

    return mixture_guide, likelihood_guide


def marginal_guide(name, size):
    """A family that holds the true marginal, or for location finding a heavy-tailed mixture."""

    def parameter(label, *start):
        return pyro.param(label, torch.tensor(start).expand(size, -1).clone())

    def guide(design, observation_labels, target_labels):
        if name == "death":
            marginal = dist.Categorical(logits=parameter("logits", *[0.0] * 51))
        elif name == "discounting":
            marginal = dist.Bernoulli(logits=parameter("logit", 0.0)[:, 0])
        elif name == "linear":
            marginal = dist.Normal(0.0, parameter("log_scale", 0.0)[:, 0].exp())
        else:
            centres = parameter("centres", -0.5, 0.5, 1.2, 2.0, 3.0, 4.5).exp()
            scales = parameter("scales", -0.7, -0.5, 0.0, 1.0, 2.0, 4.0).exp()
            parts = dist.StudentT(
                parameter("tails", 2.0, 2.0, 2.0, 1.0, 1.0, 0.0).exp(), centres, scales
            )
            weights = dist.Categorical(logits=parameter("shares", 2.0, 2.0, 1.0, 0.0, -1.0, -2.0))
            marginal = dist.MixtureSameFamily(weights, parts)
        pyro.sample("y", marginal)

    return guide


def nested(name, designs, outer):
    """Twenty designs at a time, which keeps the largest settings in memory."""
    inner, model = round(2 * outer**0.5), globals()[name]
    chunks = torch.tensor(designs, dtype=torch.float32).split(20)
    sizes = {"N": outer, "M": inner}
    if name == "decay":
        sizes |= {"M_prime": inner, "independent_priors": True}
    return torch.cat([nmc_eig(model, c, ["y"], ["latent"], **sizes) for c in chunks]).numpy()


def marginal(name, designs, steps):
    pyro.clear_param_store()
    schedule = {
        "optimizer": torch.optim.Adam,
        "optim_args": {"lr": 0.2},
        "gamma": 0.02 ** (1 / steps),
    }
    estimator, guides = marginal_eig, [marginal_guide(name, len(designs))]
    if name == "decay":  # with nuisances, the likelihood needs a guide too
        estimator, guides = marginal_likelihood_eig, decay_guides(len(designs))
    problem = globals()[name], torch.tensor(designs, dtype=torch.float32), ["y"], ["latent"]
    estimate = estimator(
        *problem, 100, steps, *guides, _Stepping(schedule), final_num_samples=40 * steps
    )
    return estimate.detach().numpy()


class _Stepping:
    """Adam with a falling rate. `marginal_eig` never steps a scheduler by itself."""

    def __init__(self, schedule):
        self.scheduler = pyro.optim.ExponentialLR(schedule)

    def __call__(self, parameters):
        self.scheduler(parameters)
        self.scheduler.step()


LADDERS = {
    "nested Monte Carlo": (nested, [100 * 2**power for power in range(9)]),
    "variational marginal": (marginal, [12 * 2**power for power in range(10)]),
}
