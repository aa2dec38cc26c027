"""Prints all that is public. `python tests/release/surface.py > tests/release/surface.txt` pins it.

Once released, a line that changes or goes needs its upgrade step in CHANGELOG.md.
"""

import dataclasses
import inspect
import re
from importlib import import_module

from pydantic import BaseModel
from typer.main import get_command

from boxlab import registry
from boxlab.cli.main import app
from boxlab.llm.settings import LanguageModelConfig
from boxlab.runner import config
from boxlab.runner.scores import EpisodeScores

MODULES = (
    *("boxlab", "boxlab.agents", "boxlab.envs", "boxlab.goals", "boxlab.criticism.planted"),
    *("boxlab.adapters.gymnasium", "boxlab.adapters.inspect"),
)
NEVER_BUILT_BY_USERS = ("Briefing", "LanguageModel", "Report")
_OF_A_GOAL = (
    "get_system_message get_goal_eval_question evaluate_predictions expected_information_gain "
    "get_norm_factors norm_mu norm_sigma env eval_points eval_pointer"
)
MEMBERS = {
    "boxlab:Agent": "propose answer explain begin model_informed briefing",
    "boxlab:Box": "example sample format",
    "boxlab:Briefing": "text budget seed space inputs outcomes target explanation facts warn "
    "toolbox",
    "boxlab:Critic": "criticise",
    "boxlab:Designer": "propose begin model_informed briefing",
    "boxlab:Env": "run_experiment record step reset validate_input sample_random_input "
    "get_system_message generate_system_message observed_data latents world space include_prior "
    "narrator",
    "boxlab:Lab": "tell ask advise evaluate needed should_stop write_run_sheet criticize eig "
    "posterior model_probabilities data plot save open",
    "boxlab:LanguageModel": "preset ask",
    "boxlab:Proposer": "propose",
    "boxlab:Report": "episodes summary curves pairs breakdown figures save",
    "boxlab:Target": "question value reveals",
    "boxlab:World": "model design_space outcomes story targets cost num_particles",
    "boxlab.goals:Estimate": _OF_A_GOAL,
    "boxlab.goals:Goal": _OF_A_GOAL,
    "boxlab.goals:Predict": _OF_A_GOAL,
    # These are handed to users, who need not import them. So they may move, and be renamed.
    "boxlab.core.agent:Question": "text inputs",
    "boxlab.core.space:Observation": "design report inputs outcome",
    "boxlab.core.chat:Reply": "text reasoning truncated",
    "boxlab.core.criticism:PosteriorSample": "data replicates log_likelihood log_prior parameters "
    "source",
    "boxlab.core.data:Dataset": "inputs outcomes x y description",
    "boxlab.core.modelling:Round": "number data seed best criticism screen wanted",
    "boxlab.core.chat:Toolbox": "use left",
    "boxlab.adapters.criticize:Criticized": "findings passed plot",
    "boxlab.criticism.planted:Score": "false_alarms found named",
    "boxlab.criticism.planted:Case": "sample fault model",
    "boxlab.formulas.verdicts:Equivalence": "verdict reason counterexample moved",
    "boxlab.design.eig.precision:InformationGain": "value stderr bounds",
    "boxlab.design.planning:Advice": "best candidates batch findings notes",
    "boxlab.design.planning:Batch": "designs eig stderr bounds cost",
    "boxlab.design.planning:Candidate": "design eig stderr bounds cost",
    "boxlab.runner.policies:Comparison": "score curve difference seconds rollouts",
    "boxlab.design.policies.study:Rollout": "history terms",
    "boxlab.adapters.discover:Discovered": "models predict interrupted",
    "boxlab.adapters.dynamics:DiscoveredSystems": "equations plot",
}


def arguments(function):
    """Names, order and kinds, with `=…` for those that may be left out."""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("=0", "=…")


def names():
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            found = getattr(module, name)
            if inspect.isclass(found) and issubclass(found, Exception):
                yield f"{module.__name__}.{name}: {', '.join(b.__name__ for b in found.__bases__)}"
            elif callable(found) and name not in NEVER_BUILT_BY_USERS:
                yield f"{module.__name__}.{name}{arguments(found)}"
            else:
                yield f"{module.__name__}.{name}"


def members():
    for path, listed in MEMBERS.items():
        module, name = path.split(":")
        kind = getattr(import_module(module), name)
        for member in listed.split():
            found = getattr(kind, member, None)
            is_field = any(member in vars(base).get("__annotations__", ()) for base in kind.__mro__)
            if inspect.isroutine(found) and not is_field and callable(found):
                yield f"{name}.{member}{arguments(found)}"
            elif is_field or hasattr(kind, member) or _is_assigned(kind, member):
                yield f"{name}.{member}"


def _is_assigned(kind, member):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("boxlab")]
    assignment = rf"self\.{member}\b[^=(\n]* = "
    return any(re.search(assignment, inspect.getsource(base)) for base in ours)


def commands(command=None, words="boxlab"):
    command = command or get_command(app)
    for option in command.params:
        flags = [flag for flag in (*option.opts, *option.secondary_opts) if flag.startswith("-")]
        yield from (f"{words} {flag}" for flag in flags or [option.name.upper()])
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield f"{words} {name}"
        yield from commands(inner, f"{words} {name}")


def config_keys():
    for group in config.GROUPS:
        yield from (f"{group}={name}" for name in config.choices(group))
    groups = {"envs": config.EnvConfig, "exp": config.ExpConfig, "llms": LanguageModelConfig}
    for group, kind in groups.items():
        yield from (f"{group}.{key}" for key in kind.model_fields)
    yield from ("seed", "include_prior", *config.OTHER_MODELS)
    for each in vars(registry).values():
        if isinstance(each, registry.Registry):
            yield from [f"entry points {each.group}"] if each.group else []
            for name in each.names():
                yield f"{each.what} {name}: {' '.join(_keys(each.load(name)))}".rstrip()


def _keys(factory):
    if inspect.isclass(factory) and issubclass(factory, BaseModel):
        return list(factory.model_fields)
    return list(inspect.signature(factory).parameters)


def scores():
    return (f"episodes[].{field.name}" for field in dataclasses.fields(EpisodeScores))


def surface():
    return [line for part in (names, members, commands, config_keys, scores) for line in part()]


if __name__ == "__main__":
    print("\n".join(surface()))
