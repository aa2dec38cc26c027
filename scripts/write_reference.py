"""Writes docs/reference from the code. `make reference` runs it, and a test finds a stale page.

A function or class is described by its docstring, and a field by the comment on or above its line.
"""

import ast
import inspect
import runpy
from enum import EnumType
from functools import cache, cached_property
from importlib import import_module
from itertools import starmap
from pathlib import Path
from typing import get_args

import yaml
from pydantic import BaseModel
from typer.main import get_command

from boxlab import registry
from boxlab.cli.main import app
from boxlab.llm.settings import PROVIDERS, LanguageModelConfig
from boxlab.model.world import World
from boxlab.runner import config

ROOT = Path(__file__).parents[1]
PUBLIC = runpy.run_path(str(ROOT / "tests/release/surface.py"))
NOTICE = "<!-- Written by `make reference`. Edit the code that it describes. -->"
SUPPLIED = ("self", "chat", "notebook", "terminal", "options")  # arguments that are no config keys


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def docstring(thing):
    """Without the signature that a dataclass gets for want of one."""
    text = inspect.getdoc(thing) or ""
    return "" if text.startswith(f"{getattr(thing, '__name__', '')}(") else text


@cache
def comments(kind):
    """Each field's comment, by name, from the class and its bases."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("boxlab"):
            lines = inspect.getsource(base).splitlines()
            for node in ast.parse("\n".join(lines)).body[0].body:
                if isinstance(node, ast.AnnAssign | ast.Assign):
                    name = ast.unparse(getattr(node, "target", None) or node.targets[0])
                    above = lines[node.lineno - 2].strip()
                    beside = lines[node.end_lineno - 1].partition("  # ")[2]
                    if text := beside or (above[2:] if above.startswith("# ") else ""):
                        found[name] = text[0].upper() + text[1:].rstrip(".") + "."
    return found


def signature(name, function):
    def shown(parameter):
        is_plain = parameter.default is parameter.empty or "<" not in repr(parameter.default)
        default = parameter.default if is_plain else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [shown(p) for p in inspect.signature(function).parameters.values()]
    bare = inspect.Signature([p for p in parameters if p.name != "self"])
    return name + str(bare).replace("=Ellipsis", "=...")


def members(kind, names):
    for name in names.split():
        found = getattr(kind, name, None)
        is_field = any(name in vars(base).get("__annotations__", ()) for base in kind.__mro__)
        if isinstance(found, property | cached_property):
            yield name, docstring(found)
        elif callable(found) and not is_field:
            yield signature(name, found), docstring(found)
        else:
            yield name, comments(kind).get(name, "")


def member_list(kind, names):
    """Those that nothing describes share one line."""
    found = list(members(kind, names))
    lines = [f"* `{shown}`: {' '.join(text.split())}" for shown, text in found if text]
    bare = ", ".join(f"`{shown}`" for shown, text in found if not text)
    return "\n".join([f"* {bare}", *lines] if bare else lines)


def public_name(module, name):
    found = getattr(module, name)
    yield f"### `{name}`"
    if isinstance(found, dict):
        yield "The names " + ", ".join(f"`{key}`" for key in found) + "."
    elif not callable(found):
        yield "An agent's `propose` returns it to leave the rest of the budget unused."
    elif inspect.isclass(found) and issubclass(found, Exception):
        yield f"A kind of {' and '.join(f'`{base.__name__}`' for base in found.__bases__)}."
        yield docstring(found)
    else:
        if name not in PUBLIC["NEVER_BUILT_BY_USERS"]:
            yield f"`{signature(f'{module.__name__}.{name}', found)}`"
        yield docstring(found)
    yield member_list(found, PUBLIC["MEMBERS"].get(f"{module.__name__}:{name}", ""))


def python_page():
    yield "# Python"
    yield "Every [public](../api.md) name, with its public members."
    for module in map(import_module, PUBLIC["MODULES"]):
        if module.__all__:
            yield f"## In `{module.__name__}`"
        for name in sorted(module.__all__, key=str.lower):
            yield from public_name(module, name)
    yield "## Objects that you are handed"
    yield "Their members are public. Their classes may move or be renamed, so do not import them."
    for path, names in PUBLIC["MEMBERS"].items():
        module, name = path.split(":")
        if module not in PUBLIC["MODULES"] or name not in import_module(module).__all__:
            kind = getattr(import_module(module), name)
            yield from (f"### {name}", docstring(kind), member_list(kind, names))


def option_row(option):
    kind = option.type_descriptor.annotation
    enums = [each for each in (kind, *get_args(kind)) if isinstance(each, EnumType)]
    value = option.metavar or " or ".join(choice.value for each in enums for choice in each)
    flags = ", ".join(flag for flag in (*option.opts, *option.secondary_opts) if flag[0] == "-")
    default = getattr(option.default, "value", option.default)
    is_shown = default not in (None, "") and not isinstance(default, bool)
    return f"`{f'{flags} {value}'.strip()}`", f"`{default}`" if is_shown else "", option.help


def commands(command, words):
    for name, inner in getattr(command, "commands", {}).items():
        yield f"{'#' * (len(words) + 1)} {' '.join((*words, name))}"
        yield inner.help
        if inner.params:
            yield table(("argument", "default", "meaning"), map(option_row, inner.params))
        yield from commands(inner, (*words, name))


def commands_page():
    yield "# Commands"
    yield "This is each command's `--help`. [Exit statuses](../api.md#exit-statuses) are common."
    yield from commands(get_command(app), ("boxlab",))


def as_yaml(value):
    """A download's long address is left out."""
    text = yaml.safe_dump([value], default_flow_style=True, width=1000).strip()[1:-1]
    return "" if "https://" in text else text


def defaults(factory):
    """Its keys, each with its default as a user would type it, or with nothing."""
    if inspect.isclass(factory) and issubclass(factory, BaseModel):
        return {
            key: ""
            if field.is_required()
            else as_yaml(field.get_default(call_default_factory=True))
            for key, field in factory.model_fields.items()
        }
    return {
        key: "" if parameter.default is parameter.empty else as_yaml(parameter.default)
        for key, parameter in inspect.signature(factory).parameters.items()
        if key not in SUPPLIED
    }


def key_table(kind, prefix):
    def row(key, value):
        meaning = comments(kind).get(key, "").replace("None:", "`null`:")
        return f"`{prefix}{key}`", f"`{value}`" if value else "", meaning

    return table(("key", "default", "meaning"), starmap(row, defaults(kind).items()))


def named_table(what, factories):
    def keys(factory):
        pairs = defaults(factory).items()
        return ", ".join(f"`{key}={value}`" if value else f"`{key}`" for key, value in pairs)

    rows = [
        (f"`{name}`", docstring(factory).partition("\n")[0], keys(factory))
        for name, factory in factories.items()
    ]
    return table((what, "description", "keys and defaults"), rows)


def built_in(names):
    """Plug-ins that happen to be installed are left out."""
    ours = getattr(import_module(names.package), names.table)
    return {name: names.load(name) for name in sorted(ours)}


def preset_line(name):
    values = yaml.safe_load((ROOT / f"conf/llms/{name}.yaml").read_text("utf-8"))
    provider = PROVIDERS[values.pop("provider")]
    values.pop("base_url", None)
    keys = " or ".join(f"`{variable}`" for variable in provider.key_variables) or "none"
    settings = ", ".join(f"`{key}={as_yaml(value)}`" for key, value in values.items())
    return f"- `llms={name}` is `{provider.url}`, with {settings}. Key: {keys}."


def config_page():
    yield "# Config keys and worlds"
    yield "[`boxlab run`](../runs.md) takes these as `KEY=VALUE`. A group's config may set others."
    yield "## Groups"
    chosen = yaml.safe_load((ROOT / "conf/boxlab.yaml").read_text("utf-8"))["defaults"]
    first = {group: name for each in chosen[:-1] for group, name in each.items()}
    rows = [
        (f"`{group}`", f"`{first[group]}`", ", ".join(f"`{n}`" for n in config.choices(group)))
        for group in config.GROUPS
    ]
    yield table(("group", "default", "configs"), rows)
    yield "## Episodes"
    yield key_table(config.EnvConfig, "envs.")
    yield key_table(config.ExpConfig, "exp.")
    yield "## Language models"
    yield "\n".join(map(preset_line, config.choices("llms")))
    yield key_table(LanguageModelConfig, "llms.")
    worlds = built_in(registry.WORLDS)
    simple = {name: kind for name, kind in worlds.items() if issubclass(kind, World)}
    yield "## Worlds"
    yield "Set a [world](../worlds.md)'s keys as `envs.env_params.KEY`, or in `boxlab.make`."
    yield named_table("world", simple)
    yield "## Suites"
    yield "Set a suite's keys as `envs.KEY`. Most mean what they do in [physgym](#physgym)."
    described = {name: worlds[name] for name in ("physgym", "critpt", "physics")}
    others = {name: kind for name, kind in worlds.items() if name not in simple | described}
    yield named_table("suite", others)
    for name, kind in described.items():
        yield from (f"### {name}", docstring(kind), key_table(kind, "envs."))
    yield "## Agents"
    yield "Set keys as `agents.KEY`. `apprentice`, `operon` and `pysr` also take their modeller's."
    yield named_table("agent", built_in(registry.AGENTS))
    for parts in (registry.DESIGNERS, registry.MODELLERS, registry.PROPOSERS, registry.CRITICS):
        yield f"## {parts.what.capitalize()}s"
        yield named_table(parts.what, built_in(parts))


def pages():
    parts = {"python": python_page, "commands": commands_page, "config": config_page}
    for name, page in parts.items():
        title, *rest = filter(None, page())
        text = "\n\n".join([title, NOTICE, *rest]) + "\n"
        yield ROOT / f"docs/reference/{name}.md", text


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, "utf-8")
