"""From a config to the task and the agent that it names, and to what they will cost."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from boxlab.core.agent import Agent, Workload
from boxlab.core.seeds import Seeds
from boxlab.core.settings import build, taken_by
from boxlab.core.task import Task
from boxlab.design.env import Env
from boxlab.errors import InputError, unknown_name
from boxlab.llm.budget import estimate_cost
from boxlab.llm.settings import LanguageModelConfig
from boxlab.model.loader import find_world
from boxlab.model.world import World
from boxlab.registry import AGENTS, GOALS, WORLDS
from boxlab.runner.config import EpisodeConfig
from boxlab.runner.handwritten import as_agent, as_task
from boxlab.runner.record import library_versions
from boxlab.runner.services import GlobalStream, Services
from boxlab.runner.sources import Sources, sources_of

# For an agent in BoxingGym's style, which brings its own client.
_OWN_CLIENT_KEYS = ("model_name", "base_url", "temperature", "max_tokens")
_MODEL_KEYS = {"chat", *_OWN_CLIENT_KEYS}

ASK_ABOVE = 5.0  # dollars

_CHARACTERS_PER_TOKEN = 3  # briefings are dense with numbers
_REQUEST_TOKENS = 100
_REMEMBERED_TOKENS = 200  # of a reply; hidden reasoning is paid for once, and not sent back
_PAID_TOKENS = 1000
_PROGRAM_PROMPT_TOKENS = 3000


@dataclass(frozen=True, eq=False)
class Plan:
    """An episode that has been checked.

    Its config spells out every world parameter, and names just the language models that it uses.
    """

    config: EpisodeConfig
    workload: Workload | None = None
    briefing_length: int = 0  # characters, roughly
    needs_terminal: bool = False
    sources: Sources = field(default_factory=Sources)


def plan_episode(config: EpisodeConfig) -> Plan:
    """Raises `InputError` for a wrong name or key."""
    suite, world = config.suite(), _world(config)
    config = _with_narrator(config, world)
    if config.narrator_llms:
        world = _world(config)
    goal = _parameters(_goal_factory(config, world)[0])
    novice = _parameters(AGENTS.load(config.exp.novice)) if config.exp.has_novice else set()
    scientist, workload = _parameters(AGENTS.load(_agent_name(config))), None
    try:
        agent = make_agent(config, Services())
        workload = agent.workload if "chat" in scientist else None
        if world is None:
            make_task(config)
        if config.exp.has_novice:
            make_novice(config, Services())
    except InputError:
        raise
    except Exception:  # noqa: BLE001  (it will fail again, as its own episode)
        workload = Workload() if "chat" in scientist else None
    parameters = config.envs.env_params if world is None else world.model_dump(mode="json")
    sources = sources_of(config)
    update = {
        "envs": config.envs.model_copy(update={"env_params": parameters}),
        "code": config.code | {"boxlab": library_versions()["boxlab"]} | sources.digests,
        "llms": config.llms if workload or scientist & set(_OWN_CLIENT_KEYS) else None,
        "novice_llms": (config.novice_llms or config.llms) if novice & _MODEL_KEYS else None,
    }
    if "judges" not in goal:
        update |= {"judge_llms": None, "second_judge_llms": None}
    if suite and suite.pins_models:
        for key in ("llms", "judge_llms", "second_judge_llms"):
            model: Any = update.get(key, getattr(config, key))
            if model and not model.pinned_id:
                update[key] = model.model_copy(update={"pinned_id": model.model_name})
    length = 2000
    if suite and config.problem:
        length = suite.briefing_length(config.problem)
        workload = workload and (suite.workload(config.problem) or workload)
    elif world and (workload or novice):
        length = len(world.describe(world.space_for(Seeds.split(0)), include_prior=True))
    needs_terminal = "terminal" in scientist | novice
    return Plan(config.model_copy(update=update), workload, length, needs_terminal, sources)


def _world(config: EpisodeConfig) -> World | None:
    return None if config.problem else find_world(config.envs.env_name, config.envs.env_params)


def _with_narrator(config: EpisodeConfig, world: World | None) -> EpisodeConfig:
    """A world's `model_name` and `narrator_llms` each imply the other."""
    narrator = None
    if world is not None and type(world).narration is not World.narration:
        narrator = config.narrator_llms
        if (name := getattr(world, "model_name", None)) and (base := narrator or config.llms):
            pinned = base.pinned_id if name == base.model_name else None
            narrator = base.model_copy(update={"model_name": name, "pinned_id": pinned})
    named = {"model_name": narrator.model_name} if narrator else {}
    envs = config.envs.model_copy(update={"env_params": config.envs.env_params | named})
    return config.model_copy(update={"envs": envs, "narrator_llms": narrator})


def make_task(config: EpisodeConfig, services: Services | None = None) -> Task:
    world, services = _world(config), services or Services()
    factory, options = _goal_factory(config, world)
    if "judges" in _parameters(factory):
        options = options | {"judges": list(map(services.chat, config.judges()))}

    def goal_for(env: Any) -> Any:
        first = next(iter(inspect.signature(factory).parameters), "env")
        return build(factory, {first: env} | options, config.envs.goal_name)

    if config.problem and (suite := config.suite()):
        if not isinstance(own := goal_for(suite.make(config.problem, config.seed)), Task):
            raise InputError(f"The goal {config.envs.goal_name!r} does not suit {config.env}.")
        return own

    def make_goal() -> Any:
        if world is None:
            name = config.envs.env_name
            env = build(_constructor(WORLDS.load(name)), config.envs.env_params, name)
            if hasattr(env, "reset"):
                env.reset()
        else:
            env = Env(world, config.seed)
            if config.narrator_llms:
                env.narrator = services.chat(config.narrator_llms)
        env.include_prior = config.include_prior
        goal = goal_for(env)
        goal.env = env
        return goal

    with GlobalStream(Seeds.split(config.seed).world):
        goal = make_goal()
    return as_task(goal, make_goal, config.seed, config.include_prior, config.exp.num_random)


def make_agent(config: EpisodeConfig, services: Services) -> Agent:
    return _agent(_agent_name(config), config.agent_options, config.llms, services)


def make_novice(config: EpisodeConfig, services: Services) -> Agent:
    return _agent(config.exp.novice, {}, config.novice_llms or config.llms, services)


def _agent(
    name: str, options: dict[str, Any], model: LanguageModelConfig | None, services: Services
) -> Agent:
    lent = {key: getattr(model, key) for key in _OWN_CLIENT_KEYS if model}
    if model and model.provider != "openai":
        lent["base_url"] = model.url  # to a client of one's own, None means OpenAI
    lent |= {"chat": model and services.chat(model), "terminal": services.terminal}
    factory = _constructor(AGENTS.load(name))
    return as_agent(build(factory, taken_by(factory, **lent) | options, name), name)


def _agent_name(config: EpisodeConfig) -> str:
    if "agent_name" not in config.agents:
        raise InputError(f"The agents config {config.agent!r} has no agent_name.")
    name: str = config.agents["agent_name"]
    suite = config.suite()
    return suite.stand_ins.get(name, name) if suite else name


def _parameters(factory: Callable[..., Any]) -> set[str]:
    return set(inspect.signature(_constructor(factory)).parameters)


def _constructor(found: object) -> Callable[..., Any]:
    if not callable(found):
        raise InputError(f"{getattr(found, '__name__', found)!r} is not a class or a function.")
    return found


def _goal_factory(
    config: EpisodeConfig, world: World | None
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The goal's constructor and its options."""
    name, options = config.envs.goal_name, config.envs.goal_params
    targets = list(world.targets()) if world else []
    if name in targets:
        name, options = "estimate", options | {"target": name}
    elif name not in GOALS.names() and not {".", ":"} & set(name):
        raise unknown_name("goal", name, [*GOALS.names(), *targets])
    return GOALS.load(name), options


@dataclass(frozen=True)
class Forecast:
    calls: int
    dollars: float  # for the models whose prices are known
    unpriced: tuple[str, ...]


def forecast(plans: Iterable[Plan]) -> Forecast:
    calls, dollars, unpriced = 0, 0.0, set()
    for plan, times in Counter(plans).items():  # one plan stands for all its seeds
        for model, count, prompt_tokens, reply_tokens in _batches(plan):
            cost = estimate_cost(model, count * prompt_tokens, count * reply_tokens)
            calls, dollars = calls + times * count, dollars + times * (cost or 0.0)
            if cost is None and count:
                unpriced.add(model.model_name)
    return Forecast(calls, dollars, tuple(sorted(unpriced)))


def _batches(plan: Plan) -> Iterator[tuple[LanguageModelConfig, int, int, int]]:
    """A model, a number of calls, and the mean tokens of their prompts and of their replies."""
    config, work = plan.config, plan.workload or Workload()
    checkpoints, questions = config.exp.num_experiments, config.envs.num_evals
    budget, limit = checkpoints[-1], config.envs.com_limit
    opening = plan.briefing_length // _CHARACTERS_PER_TOKEN + 2 * _REQUEST_TOKENS
    if model := config.llms:
        reply = min(model.max_tokens, work.reply_tokens)
        turn = work.per_experiment * (_REQUEST_TOKENS + min(reply, _REMEMBERED_TOKENS))
        yield model, work.per_experiment * budget, opening + turn * budget // 2, reply
        asked = work.per_question * (1 if config.exp.has_novice else questions)
        for step in checkpoints:
            yield model, asked, opening + turn * step + work.history_tokens, reply
        fits = len(checkpoints) + budget * work.fits_to_design
        yield model, work.per_fit * fits, _PROGRAM_PROMPT_TOKENS, _PAID_TOKENS
    if model := config.novice_llms:
        reply = min(model.max_tokens, _PAID_TOKENS)
        yield model, questions * len(checkpoints), opening + 2 * limit, reply
    if config.judges() and config.problem and (suite := config.suite()):
        for model in config.judges():
            yield model, *suite.judging(config.problem), min(model.max_tokens, _PAID_TOKENS)
    if model := config.narrator_llms:
        yield model, budget, 2 * _REQUEST_TOKENS, min(model.max_tokens, _PAID_TOKENS)
