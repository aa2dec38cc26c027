import numpyro
import numpyro.distributions as dist

design = {"conc": (0.01, 2.0)}
outcome = "rate"


def model(conc):
    top = numpyro.sample("top", dist.Normal(200.0, 50.0))
    numpyro.sample("rate", dist.Normal(top * conc / (0.1 + conc), 10.0))
