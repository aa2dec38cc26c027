"""A world, a goal and an agent in BoxingGym's style, with no NumPyro program."""

import random
import re

import numpy as np
from scipy import stats

from boxlab.goals import Goal, Predict


class Coin:
    def __init__(self, most_flips=10):
        self.most_flips = most_flips
        self.reset()

    def reset(self):
        self.bias = random.random()
        self.observed_data = []

    def step(self, flips):
        return np.random.binomial(flips, self.bias)

    def sample_random_input(self):
        return random.randint(1, self.most_flips)

    def validate_input(self, text):
        flips = int(text)
        return flips if 1 <= flips <= self.most_flips else "Flip fewer coins."

    def run_experiment(self, text):
        flips = self.validate_input(text)
        if isinstance(flips, str):
            return flips, False
        self.observed_data.append((flips, self.step(flips)))
        return self.observed_data[-1][1], True


class Bare:
    """No base class, EIG or constants."""

    def __init__(self, env):
        self.env = env

    def get_system_message(self, include_prior):
        return "Flip a biased coin." if include_prior else "Give a number."

    def get_goal_eval_question(self, include_prior):
        return "What do 100 flips give?", self.env.step(100)

    def evaluate_predictions(self, predictions, measurements):
        errors = [abs(float(p.strip()) - m) for p, m in zip(predictions, measurements, strict=True)]
        return np.mean(errors), np.std(errors)


class CountHeads(Bare, Goal):
    def expected_information_gain(self, query_point, num_outer_samples=10, num_inner_samples=10):
        a = 1 + sum(heads for _, heads in self.env.observed_data)
        b = 1 + sum(flips - heads for flips, heads in self.env.observed_data)
        y = np.arange(query_point + 1)
        after = stats.beta.entropy(a + y, b + query_point - y)
        return stats.beta.entropy(a, b) - stats.betabinom.pmf(y, query_point, a, b) @ after

    def get_norm_factors(self):
        self.env.reset()
        return 25.0, 15.0


class Flipper:
    def __init__(self, first_try, model_name=None, stubborn=False, crash_after=None):
        self.tries, self.stubborn, self.crash_after = [str(first_try)], stubborn, crash_after
        self.model_name, self.results = model_name, []

    def set_system_message(self, message):
        print("Told:", message, "Model:", self.model_name)

    def generate_actions(self, experiment_results=None):
        if experiment_results is not None and not isinstance(experiment_results, str):
            self.results.append(experiment_results)
        if len(self.results) == self.crash_after:
            raise RuntimeError("out of coins")
        if self.stubborn:
            return self.tries[0]
        return self.tries.pop() if self.tries else "20"

    def generate_predictions(self, request):
        seen = self.results + [int(n) for n in re.findall(r"latest result is (\d+)", request)]
        return str(5 * np.mean(seen or [10]))


class Literal(Bare):
    """Sample counts without defaults, and constants as plain attributes."""

    norm_mu, norm_sigma = 0.0, 2.0

    def expected_information_gain(self, query_point, num_outer_samples, num_inner_samples):
        return num_inner_samples / num_outer_samples


class WorstError(Predict):
    def evaluate_predictions(self, predictions, measurements):
        return np.abs(np.ravel(predictions) - measurements).max(), 0.0
