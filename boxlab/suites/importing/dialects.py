"""How each of BoxingGym's worlds wrote its results, and which scores they can bear."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from boxlab.core.reading import NUMBER, quote, read_numbers
from boxlab.core.space import Design
from boxlab.design.env import Env
from boxlab.errors import InputError, unknown_name
from boxlab.model.spaces import Roster
from boxlab.suites.importing.files import ResultFile

_PREDICTION_GOALS = ("direct", "direct_discovery")
_NO_GOAL = "The novice was told neither the goal nor the answer format."


class Dialect:
    """A world whose files mean what ours would. A subclass states how another differs."""

    targets: ClassVar[tuple[str, ...]] = ()
    # What the original's own figure for predictions is.
    measure: ClassVar[str] = "mean squared error"
    # Questions were redrawn until half of the truths were of each kind.
    forced_labels: ClassVar[bool] = False
    # The parameters under which our world asks the questions that the original did.
    question_params: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, run: ResultFile) -> None:
        self.run = run
        self.predicts = run.config.envs.goal_name in _PREDICTION_GOALS

    def why_no_eig(self) -> str | None:
        return None

    def why_no_error(self) -> str | None:
        if self.run.data.results[-1].truths is None:
            return "The file stores neither the truths nor the answers."
        return None

    def caveats(self) -> list[str]:
        """What to know of the scores that are given."""
        return []

    def prepare(self, env: Env) -> None:
        """Give the world the designs that were on offer. Raises if the file does not show them."""

    def design(self, env: Env, query: str | None) -> Design:
        """The experiment that the original ran for a query that it accepted."""
        return env.space.parse(query)

    def outcome(self, response: Any) -> Any:
        return response

    def truth(self, stored: Any) -> Any:
        return stored


class DeathProcess(Dialect):
    targets = ("infection",)

    def why_no_error(self) -> str | None:
        if self.predicts and not all(re.search("[0-9]", text) for text in self.run.questions):
            return "The questions never said which time to predict."
        return super().why_no_error()

    def caveats(self) -> list[str]:
        if self.predicts or "rate" in self.run.questions[0]:
            return []
        return ["The question's text was lost, so only the instructions asked for the rate."]


class GrowthCurve(Dialect):
    question_params: ClassVar[Mapping[str, Any]] = {"lower_limit": 0, "upper_limit": 5}


class LotkaVolterra(Dialect):
    measure = "mean absolute error"
    question_params: ClassVar[Mapping[str, Any]] = {
        "lower_limit": 0,
        "upper_limit": 50,
        "early_questions": True,
        "noise": 0.01,
    }

    def why_no_eig(self) -> str:
        return "Its counts have no noise and ours do, so our EIG is that of another experiment."

    def caveats(self) -> list[str]:
        caveats = ["Its questions lie below t = 4, and z is measured on such questions."]
        if self.run.is_discovery:
            caveats.append("The novice's instructions asked for one number, its questions for two.")
        return caveats


class TemporalDiscount(Dialect):
    targets = ("discount",)
    measure = "accuracy"
    forced_labels = True

    def caveats(self) -> list[str]:
        return [_NO_GOAL] if self.run.is_discovery else []


class LocationFinding(Dialect):
    targets = ("source",)

    def caveats(self) -> list[str]:
        return [_NO_GOAL] if self.run.is_discovery and not self.why_no_error() else []


class ItemResponse(Dialect):
    targets = ("best_student", "difficult_question", "discriminate_question")
    measure = "error rate"
    forced_labels = True

    def why_no_error(self) -> str | None:
        if not self.predicts:
            return "The file stores one right index, and not the table that would show ties."
        data = self.run.data
        accepted = [query for query, ok in zip(data.queries, data.successes, strict=True) if ok]
        if any("-" in str(query) for query in accepted):
            return "The agent used a negative index, which can read the cells that are asked about."
        return super().why_no_error()

    def caveats(self) -> list[str]:
        caveats = []
        if self.predicts and len(set(self.run.questions)) < len(self.run.questions):
            caveats.append("Some cells were asked about twice, and count twice.")
        if self.run.is_discovery and not self.run.config.include_prior:
            caveats.append("The novice was told of students, although the run has no prior.")
        return caveats

    def prepare(self, env: Env) -> None:
        for question in self.run.questions if self.predicts else ():
            env.withhold(env.space.read(re.findall(r"\b[0-9]+\b", question)))

    def design(self, env: Env, query: str | None) -> Design:
        """NumPy counted a negative index from the end."""
        sizes = [len(column.levels) for column in env.space.columns]
        cell = read_numbers(query)
        if len(cell) == len(sizes):
            cell = [i + size if i < 0 else i for i, size in zip(cell, sizes, strict=True)]
        return env.space.read(cell)


class Survival(Dialect):
    measure = "accuracy"
    forced_labels = True

    def why_no_error(self) -> str | None:
        if not self.run.config.include_prior and not self.run.program_answers:
            return (
                "The questions gave two unnamed inputs in the reverse of the patient list's order."
            )
        return super().why_no_error()

    def prepare(self, env: Env) -> None:
        assert isinstance(env.space, Roster)
        rows = re.findall(rf"^([0-9]+): ({NUMBER}, [01]) *$", self.run.briefing, re.MULTILINE)
        if [index for index, _ in rows] != list(map(str, env.space.every_design())):
            raise InputError("The transcript does not list the patients.")
        features = env.space.features
        cases = [features.read(case) for _, case in rows]
        env.space = env.belief.space = Roster(features, cases)


class Emotion(Dialect):
    measure = "mean absolute error"

    def why_no_eig(self) -> str:
        return "The file stores a language model's sentences, and not the ratings behind them."

    def why_no_error(self) -> str:
        return "The truths were simulated with the prize's position (0 to 2) in place of the prize."


class Morals(Dialect):
    measure = "accuracy"
    forced_labels = True

    def caveats(self) -> list[str]:
        caveats = ["EIG is that of the choices. The agent also read reasons that hint at weights."]
        if self.run.config.use_ppl:
            caveats.append("The Apprentice's count and age features were always 0.")
        if self.run.program_answers:
            caveats.append("Its predictions were cut at 0.5, although the labels are 1 and 2.")
        return caveats

    def outcome(self, response: Any) -> Any:
        choice = re.search(
            r"^(?:[^:]*:)?\W*I (?:choose|chose) to save group ([12])\b", str(response), re.I
        )
        if choice is None:
            raise InputError(f"{quote(response)} does not state a choice in the usual words.")
        return int(choice[1])


class RatTumor(Dialect):
    measure = "signed mean error"
    question_params: ClassVar[Mapping[str, Any]] = {"max_num_rats": 299}  # U(0, 300), cut

    def caveats(self) -> list[str]:
        return ["Its questions ask about up to 300 rats, and z is measured on such questions."]

    def truth(self, stored: Any) -> Any:
        """It was stored after the number of rats."""
        return read_numbers(stored)[-1:]


DIALECTS: dict[str, type[Dialect]] = {
    "death_process": DeathProcess,
    "dugongs": GrowthCurve,
    "emotion": Emotion,
    "hyperbolic_temporal_discount": TemporalDiscount,
    "irt": ItemResponse,
    "location_finding": LocationFinding,
    "lotka_volterra": LotkaVolterra,
    "morals": Morals,
    "peregrines": GrowthCurve,
    "rat_tumor": RatTumor,
    "survival": Survival,
}


def dialect_of(run: ResultFile) -> Dialect:
    """Only these names pass: the registry would take any other as a module or a file to run."""
    envs = run.config.envs
    if envs.env_name not in DIALECTS:
        raise unknown_name("BoxingGym world", envs.env_name[:80], DIALECTS)
    dialect = DIALECTS[envs.env_name]
    goals = (*_PREDICTION_GOALS, *dialect.targets)
    if envs.goal_name not in goals:
        raise unknown_name(f"goal of {envs.env_name}", envs.goal_name[:80], goals)
    return dialect(run)
