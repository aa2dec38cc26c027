"""`Lab.posterior` beside posteriordb's reference draws, which are from long runs of Stan's NUTS.

Usage: python benchmarks/posterior_accuracy.py POSTERIORDB [MODEL ...]

POSTERIORDB is a checkout of github.com/stan-dev/posteriordb. The models are the files in
benchmarks/posteriors. Besides being a model file, each names its `reference`, and has a `table`
that turns the data into columns of designs and a list of outcomes. A flat prior of the reference
is a very wide proper one here.
"""

import json
import runpy
import sys
import time
import warnings
import zipfile
from pathlib import Path

import numpy as np

import boxlab

MODELS = Path(__file__).parent / "posteriors"


def read(folder, name):
    with zipfile.ZipFile(folder / f"{name}.json.zip") as archive:
        return json.loads(archive.read(f"{name}.json"))


def by_stan_name(draws):
    columns = {}
    for name, values in draws.items():
        if values.ndim == 1:
            columns[name] = values
        else:
            columns |= {f"{name}[{k}]": column for k, column in enumerate(values.T, 1)}
    return columns


def compare(database, path):
    model = runpy.run_path(str(path))
    inputs, outcomes = model["table"](
        read(database / "data/data", model["reference"].split("-")[0])
    )
    started, lab = time.process_time(), boxlab.Lab(path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", boxlab.InferenceWarning)
        for *design, outcome in zip(*inputs, outcomes, strict=True):
            lab.tell(dict(zip(model["design"], design, strict=True)), outcome)
        posterior = lab.posterior().posterior
    seconds = time.process_time() - started
    draws = {name: np.concatenate(chains.values) for name, chains in posterior.data_vars.items()}
    ours = by_stan_name(model.get("reported", dict)(draws))
    chains = read(database / "reference_posteriors/draws/draws", model["reference"])
    theirs = {name: np.concatenate([chain[name] for chain in chains]) for name in chains[0]}
    error = max(abs(ours[n].mean() - v.mean()) / v.std() for n, v in theirs.items())
    ratios = [ours[name].std() / values.std() for name, values in theirs.items()]
    is_warned = any(each.category is boxlab.InferenceWarning for each in caught)
    return (
        f"| {model['reference']} | {len(outcomes):,} | {len(theirs)} | {error:.3f} "
        f"| {min(ratios):.2f} to {max(ratios):.2f} | {seconds:.0f}{', warned' * is_warned} |"
    )


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    paths = [MODELS / f"{name}.py" for name in sys.argv[2:]] or sorted(MODELS.glob("*.py"))
    print("| posterior | rows | latents | largest error of a mean | ratios of sds | CPU s |")
    print("|---|---|---|---|---|---|")
    for path in paths:
        print(compare(Path(sys.argv[1], "posterior_database"), path), flush=True)


if __name__ == "__main__":
    main()
