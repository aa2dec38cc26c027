"""BoxingGym's result and regret files, read as plain data and checked."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from boxlab.errors import InputError
from boxlab.files import decode, read_bytes
from boxlab.text import tidy

MAX_EXPERIMENTS = 1000
REGRET_PREFIX = "regret_"
_ATTEMPTS = 3  # refusals in a row, after which BoxingGym gives an experiment up


class _Part(BaseModel):
    model_config = ConfigDict(protected_namespaces=())


class _Envs(_Part):
    env_name: str
    goal_name: str
    com_limit: int = Field(200, ge=1)
    env_params: dict[str, Any] | None = None


class _Exp(_Part):
    experiment_type: Literal["oed", "discovery"]
    num_experiments: list[Annotated[int, Field(ge=0, le=MAX_EXPERIMENTS)]] = Field(min_length=1)

    @field_validator("num_experiments")
    @classmethod
    def _rising(cls, counts: list[int]) -> list[int]:
        if counts != sorted(set(counts)):
            raise ValueError("The counts must rise")
        return counts


class _Llms(_Part):
    model_name: str = Field(min_length=1, max_length=200)
    temperature: float | None = None
    max_tokens: int | None = None

    _tidy = field_validator("model_name")(tidy)


class _Config(_Part):
    seed: int | str = Field(union_mode="left_to_right")  # one published file has a typo here
    include_prior: bool
    use_ppl: bool = False
    llms: _Llms
    exp: _Exp
    envs: _Envs

    @field_validator("use_ppl", mode="before")
    @classmethod
    def _as_python_tests_it(cls, value: Any) -> bool:
        return bool(value)  # some published files say "tru"


class Checkpoint(_Part):
    """Older files end after the questions."""

    figures: tuple[float, float]  # the original's mean and standard deviation
    questions: list[str] = Field(min_length=1)
    truths: list[Any] | None = None
    answers: list[Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        if not isinstance(value, list) or len(value) not in (2, 4):
            raise ValueError("A checkpoint is a list of two or four parts")
        return dict(zip(cls.model_fields, value, strict=False))

    @model_validator(mode="after")
    def _one_each(self) -> Self:
        lengths = {None if part is None else len(part) for part in (self.truths, self.answers)}
        if lengths not in ({None}, {len(self.questions)}):
            raise ValueError("Its questions, truths and predictions differ in number")
        return self


class _Data(_Part):
    results: list[Checkpoint]
    queries: list[str | None]
    observations: list[Any]
    successes: list[bool]
    explanations: list[str] = []
    eigs: list[float] = []
    programs: list[Any] = []


class Attempt(NamedTuple):
    query: str | None
    response: Any  # the outcome, or why the query was refused
    is_accepted: bool


class ResultFile(_Part):
    config: _Config
    data: _Data
    scientist_messages: list[str] = []

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        data, counts = self.data, self.config.exp.num_experiments
        if not len(data.queries) == len(data.observations) == len(data.successes):
            raise ValueError("Its queries, observations and successes differ in number")
        if len(data.results) != len(counts):
            raise ValueError(f"It has {len(data.results)} results for {len(counts)} checkpoints")
        if self.is_discovery and len(data.explanations) != len(counts):
            raise ValueError("It does not have one explanation for each checkpoint")
        if len(self.steps()) != counts[-1]:
            raise ValueError(f"It holds {len(self.steps())} experiments, not {counts[-1]}")
        if len({json.dumps(checkpoint.truths) for checkpoint in data.results}) > 1:
            raise ValueError("Its checkpoints do not share their truths")
        return self

    @property
    def is_discovery(self) -> bool:
        return self.config.exp.experiment_type == "discovery"

    @property
    def program_answers(self) -> bool:
        """Whether the Apprentice's program gave the answers, in place of a language model."""
        return self.config.use_ppl and not self.is_discovery

    @property
    def briefing(self) -> str:
        first = next(iter(self.scientist_messages), "").replace("\r\n", "\n")
        label = re.match(r"role:system, messa+ge:", first)
        return first[label.end() :] if label else ""

    @property
    def questions(self) -> list[str]:
        """Without their first line, which tells of the latest result."""
        asked = self.data.results[-1].questions
        return asked if self.program_answers else [q.split("\n", 1)[-1].strip() for q in asked]

    def steps(self) -> list[list[Attempt]]:
        """Each experiment's attempts. It was lost if the last one was refused too."""
        data = self.data
        steps: list[list[Attempt]] = [[]]
        for attempt in map(Attempt, data.queries, data.observations, data.successes):
            steps[-1].append(attempt)
            if attempt.is_accepted or len(steps[-1]) == _ATTEMPTS:
                steps.append([])
        return [attempts for attempts in steps if attempts]


class RegretFile(_Part):
    eigs_regret: list[float]
    eigs_max: list[float]
    inputs_max: list[Any]
    eigs: list[float] = []


Content = TypeVar("Content", ResultFile, RegretFile)


def read_file(path: Path, kind: type[Content]) -> tuple[Content, str]:
    """The file's content and its SHA-256. Its errors leave the file to be named."""
    if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises where access is denied)
        raise InputError("This is not a regular file that can be read.")
    content = read_bytes(path)
    values = _parse(content)
    what = "result" if kind is ResultFile else "regret"
    if kind is ResultFile and isinstance(values, dict) and "eigs_regret" in values:
        raise InputError(
            f"A regret file holds no run. It is read along with the result file beside it that "
            f"has the same name without {REGRET_PREFIX!r}."
        )
    required = [name for name, field in kind.model_fields.items() if field.is_required()]
    if not isinstance(values, dict) or not values.keys() >= set(required):
        raise InputError(f"It is not a BoxingGym {what} file, whose keys include {required}.")
    try:
        return kind.model_validate(values), hashlib.sha256(content).hexdigest()
    except ValidationError as error:
        fault = error.errors()[0]
        place = f" at {'.'.join(map(str, fault['loc']))}" if fault["loc"] else ""
        reason = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"This {what} file is malformed{place}. {reason}.") from None


def _parse(content: bytes) -> Any:
    if not content.strip():
        raise InputError("It is empty.")
    try:
        values = json.loads(decode(content))
        if _depth(values) <= 20:
            return values
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"It is not valid JSON: {error.msg} ({place}).") from None
    except ValueError:
        raise InputError("It holds a number with too many digits.") from None
    except RecursionError:
        pass
    raise InputError("It is nested too deeply to be one of BoxingGym's files.")


def _depth(value: Any) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, items), default=0)
