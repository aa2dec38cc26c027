"""What can be checked of an example without running it."""

import argparse
import ast
import json
import os
import re
import runpy
import sys
import tomllib
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import yaml
from doc_pages import ROOT, commands, operators, words
from typer.main import get_command

from boxlab.cli.main import app

_PUBLIC = re.compile(r"boxlab(\.goals|\.criticism\.planted|\.adapters(\.\w+)?)?")
_READERS = {"json": json.loads, "toml": tomllib.loads, "yaml": yaml.safe_load}


def _make(arguments):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    assert {word for word in arguments[1:] if "=" not in word} <= set(targets), arguments


def _install(arguments):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for word in arguments[2:]:
        assert not re.match(r"boxlab(?!-discovery)\b", word), "that is an unrelated package"
        for listed in re.findall(r"(?:^\.|boxlab[\w-]*)\[(.+?)\]", word):
            assert set(listed.split(",")) <= set(extras["optional-dependencies"]), word


def _activate(arguments):
    assert arguments[1:] == [".venv/bin/activate"]


def _clone(arguments):
    assert any(word.startswith("https://") for word in arguments), arguments


class _Parsed(BaseException):
    pass


def _benchmark(arguments):
    """Imports it, and gives its own parser the arguments."""
    script, parse = ROOT / arguments[1], argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, *_):
        parse(parser, arguments[2:])
        raise _Parsed

    has_parser = "parse_args(" in script.read_text()
    with (
        patch.object(argparse.ArgumentParser, "parse_args", parse_and_stop),
        patch.object(sys, "path", [str(script.parent), *sys.path]),
        patch.dict(os.environ),
        suppress(_Parsed),
    ):
        try:
            runpy.run_path(str(script), run_name="__main__" if has_parser else "benchmark")
        except ModuleNotFoundError as error:
            if f"pip install {error.name}" not in script.read_text():  # a peer that it asks for
                raise


# The commands that are never run: how each is checked, and why.
NEVER_RUN = {
    r"make\b": (_make, "CI is itself run by these targets"),
    r"pip install\b": (_install, "scripts/check-install does the installing"),
    r"source ": (_activate, "the tests are already in that environment"),
    r"git clone\b": (_clone, "tests use no network"),
    r"(\.venv/bin/)?python benchmarks/": (_benchmark, "they take minutes, and time the machine"),
}


def check_instead(command):
    """Whether this is one of the commands that are never run. If so, it has been checked."""
    for start, (check, _) in NEVER_RUN.items():
        if re.match(start, command):
            check(words(command))
            return True
    return False


def subcommand(arguments):
    """The command that the words after `boxlab` name, and the words that are left."""
    found, rest = get_command(app), list(arguments)
    while hasattr(found, "commands") and rest and not rest[0].startswith(("-", "…")):
        assert rest[0] in found.commands, f"boxlab has no command {rest[0]!r}"
        found = found.commands[rest.pop(0)]
    return found, rest


def check_mention(span):
    """Inline code may hold placeholders, so only the command and its flags are checked."""
    found, rest = subcommand(span.split()[1:])
    flags = {flag for option in found.params for flag in (*option.opts, *option.secondary_opts)}
    assert {word for word in rest if word.startswith("--")} <= flags | {"--help"}, span


def check_unrun(block):
    if block.language == "python":
        check_names(block.text)
    elif block.language == "sh":
        for command in commands(block.text):
            if not check_instead(command) and command.startswith("boxlab "):
                _check_command(command)
    else:
        _READERS[block.language](block.text)


def _check_command(command):
    from boxlab.runner.config import expand

    simple = re.split(r"\s[|&;<>]", command)[0] if operators(command) else command
    found, rest = subcommand(words(simple)[1:])
    given = found.make_context("boxlab", rest).params
    if found.name == "run" and "config_dir" in given:
        folder = given["config_dir"] and Path(given["config_dir"])
        assert expand(given["overrides"] or [], folder)


def check_names(source):
    """Whatever the code takes from boxlab is public."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            used = [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            used = [(node.module, alias.name) for alias in node.names]
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            used = [(node.value.id, node.attr)]
        else:
            continue
        for module, name in used:
            if module.partition(".")[0] == "boxlab":
                assert _PUBLIC.fullmatch(module), f"{module} is not public"
                names = import_module(module).__all__
                assert name is None or name in names, f"{module}.{name} is not public"
