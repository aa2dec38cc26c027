"""The four models in Pyro, and ladders of ever dearer settings for its two kinds of estimator."""

import pyro
import pyro.distributions as dist
import torch
from pyro.contrib.oed.eig import marginal_eig, nmc_eig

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
    return torch.cat(
        [nmc_eig(model, c, ["y"], ["latent"], N=outer, M=inner) for c in chunks]
    ).numpy()


def marginal(name, designs, steps):
    pyro.clear_param_store()
    schedule = {
        "optimizer": torch.optim.Adam,
        "optim_args": {"lr": 0.2},
        "gamma": 0.02 ** (1 / steps),
    }
    estimate = marginal_eig(
        globals()[name],
        torch.tensor(designs, dtype=torch.float32),
        ["y"],
        ["latent"],
        num_samples=100,
        num_steps=steps,
        guide=marginal_guide(name, len(designs)),
        optim=_Stepping(schedule),
        final_num_samples=40 * steps,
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
