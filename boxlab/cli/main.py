"""The `boxlab` command. Each command imports its libraries when it runs, to keep --help quick."""

import sys

import typer

from boxlab.cli.discover import discover
from boxlab.cli.output import messages
from boxlab.errors import BoxlabError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def boxlab() -> None:
    """Probabilistic scientific discovery: worlds, information gain and model-building agents."""


app.command()(discover)


def main() -> None:
    try:
        app()
    except BoxlabError as error:
        messages.print(f"boxlab: {error}", soft_wrap=True)
        sys.exit(2)
