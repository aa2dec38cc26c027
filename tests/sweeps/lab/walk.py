"""A world that compiles nothing, and an agent that can wait or die halfway."""

import os
import random
import time
from pathlib import Path

from walk_steps import STEP


class Line:
    def reset(self):
        self.end = random.random()

    def validate_input(self, text):
        return float(text)

    def run_experiment(self, text):
        return self.end + random.gauss(0, float(text)), True


class FindEnd:
    def __init__(self, env):
        self.env = env

    def get_system_message(self, include_prior):
        return "Find the end."

    def get_goal_eval_question(self, include_prior):
        return "Where is it?", self.env.end

    def evaluate_predictions(self, predictions, measurements):
        return abs(float(predictions[0]) - measurements[0]), 0.0


class Walker:
    def __init__(self, fate="live", hint=None, log_file=None):
        self.fate, self.hint, self.log_file, self.seen = fate, hint, log_file, []

    def generate_actions(self, experiment_results=None):
        if experiment_results is not None:
            self.seen.append(experiment_results)
            self.halfway()
        return str(STEP * random.random())

    def halfway(self):
        if self.fate == "die":
            os._exit(3)
        if self.log_file:
            with Path(self.log_file).open("a") as log:
                log.write("halfway\n")
        print("Walking in", os.getpid(), "from", __file__, "with", self.hint)
        if gate := os.environ.get("WALK_GATE"):
            Path(f"{gate}.{os.getpid()}").touch()
            deadline = time.monotonic() + 600
            while not Path(gate).exists() and time.monotonic() < deadline:
                time.sleep(0.05)

    def generate_predictions(self, request):
        return str(sum(self.seen) + (float(Path(self.hint).read_text()) if self.hint else 0))
