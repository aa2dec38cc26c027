"""The peer: plain posterior predictive p-values, with the critic's patterns and its correction."""

from itertools import chain

import numpy as np

from boxlab.core.criticism import Critic, Criticism, Finding
from boxlab.criticism.directions import Axis, interaction_patterns, mean_patterns, spread_patterns
from boxlab.criticism.significance import Check, corrected, two_sided, upper_tail


class PlainCritic(Critic):
    """Statistics of Pearson residuals, each against the replicates as they are."""

    def criticise(self, sample, seed):
        data, replicates = sample.data, sample.replicates[:, :, 0]
        tables = np.vstack([data.y.T, replicates]).T
        spread = np.maximum(replicates.std(axis=0), 1e-3)
        residuals = (tables - replicates.mean(axis=0)[:, None]) / spread[:, None]
        standard = (residuals - residuals.mean(axis=0)) / residuals.std(axis=0)
        sizes = np.abs(residuals) - np.abs(residuals[:, 1:]).mean(axis=1)[:, None]
        axes = [Axis(column, x) for column, x in zip(data.inputs, data.x.T, strict=True)]
        even = np.ones(len(data))
        weights = even if data.outcomes[0].kind == "real" else spread
        checks = []

        def add(name, p_value, inputs=()):
            checks.append(Check(name, p_value, 0.0, "", "", dict, inputs=inputs))

        for pattern in chain(
            mean_patterns(axes, weights),
            interaction_patterns(axes, weights),
            spread_patterns(axes, even),
        ):
            field = sizes if pattern.name == "changing_spread" else residuals
            values = ((pattern.basis.T @ field) ** 2).sum(axis=0)
            inputs = tuple(axis.label for axis in pattern.axes)
            add(pattern.name, upper_tail(values[0], values[1:]), inputs)
        squares = standard * standard
        for name, values in (
            ("autocorrelation", (standard[1:] * standard[:-1]).mean(axis=0)),
            ("dispersion", residuals.std(axis=0)),
            ("skew", (squares * standard).mean(axis=0)),
            ("tails", np.log((squares * squares).mean(axis=0))),
            ("tails", np.abs(standard).max(axis=0)),
            ("zeros", (tables == 0).sum(axis=0)),
        ):
            if np.ptp(values) > 0:
                add(name, two_sided(values[0], values[1:], 1.0, step=float(name == "zeros")))
        ranked = sorted(zip(corrected(checks), checks, strict=True), key=lambda pair: pair[0])
        return Criticism(
            [Finding(c.name, p, "", 0.0, "y", c.inputs) for p, c in ranked if p < 0.05]
        )
