"""Runs the `boxlab` command in this process, which spares each test the start of JAX."""

import json
import sys
from typing import NamedTuple

import pytest

from boxlab.cli.main import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run_command(capsys, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["boxlab", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
    return Result(ending.value.code, *capsys.readouterr())


def events_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
