"""Rows on which the search, or the designer that uses it, once gave no answer."""

import numpy as np
import pandas as pd
import pytest

import boxlab
from boxlab.agents.scientist import apprentice
from boxlab.goals import Predict


def test_a_formula_with_no_number_gets_a_coefficient():
    x = np.resize([0, 1, 1], 30)
    table = pd.DataFrame({"x": x, "noise": np.random.default_rng(0).normal(size=30), "y": x})
    found = boxlab.discover(
        table, "proposer.baseline=x", "rounds=1", target="y", agents="apprentice"
    )
    assert found.predict(table).mean(axis=0)[:, 0] == pytest.approx(x, abs=0.1)


def test_forms_that_cannot_be_sampled_make_way_for_others(monkeypatch):
    from boxlab.agents.apprentice import regressions

    def fussy(search, form, *others, sampled=regressions._sampled):
        if form.of("noise"):
            raise regressions.ProgramError("It gives the data no probability.")
        return sampled(search, form, *others)

    monkeypatch.setattr(regressions, "_sampled", fussy)
    x = np.linspace(0, 4, 120)
    table = pd.DataFrame({"x": x, "y": np.exp(1.5 * x) * np.random.default_rng(0).normal(size=120)})
    first = boxlab.discover(table, "rounds=2", target="y", agents="apprentice").models.iloc[0]
    assert "noise" not in first.summary
    assert "failed and were dropped" in " ".join(first.cautions), first.summary


def test_it_designs_although_its_first_models_are_undefined_at_some_questions():
    env, agent = boxlab.make("morals", seed=33), apprentice()
    agent.begin(Predict(env).briefing(30, model_informed=False))
    for _ in range(6):
        assert env.run_experiment(agent.propose(tuple(env.observations), None))[1]
