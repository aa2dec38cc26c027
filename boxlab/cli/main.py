"""The `boxlab` command. Each command imports its libraries when it runs, to keep --help quick."""

import atexit
import gc
import io
import os
import sys
import warnings

import typer

from boxlab.cli.challenge import challenge
from boxlab.cli.criticize import criticize
from boxlab.cli.demo import demo
from boxlab.cli.design import design
from boxlab.cli.discover import discover
from boxlab.cli.doctor import doctor
from boxlab.cli.importing import import_results
from boxlab.cli.listing import list_names
from boxlab.cli.report import report
from boxlab.cli.run import run
from boxlab.cli.serve import serve
from boxlab.cli.study import study
from boxlab.errors import BoxlabError
from boxlab.progress import messages

# Help is plain text, because loading and drawing Rich's panels would double its time.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def boxlab() -> None:
    """Probabilistic scientific discovery: worlds, information gain and model-building agents."""


app.command()(demo)
app.command()(run)
app.command()(report)
app.command()(design)
app.command()(discover)
app.command()(criticize)
app.command("import")(import_results)
app.add_typer(study, name="study")
app.command()(serve)
app.command("list")(list_names)
app.command()(doctor)
app.add_typer(challenge, name="challenge")


def _print_any_character() -> None:
    """Windows gives a file or a pipe its code page, which lacks "−" and "σ"."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors="backslashreplace")


def main() -> None:
    # Imports make millions of lasting objects, which the collector would scan again and again.
    gc.set_threshold(100_000, 50, 50)
    atexit.register(gc.freeze)
    _print_any_character()
    # ArviZ 0.x says this daily, and in a read-only home folder every time.
    warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
    try:
        app()
    except BoxlabError as error:
        messages.print(f"boxlab: {error}", soft_wrap=True)
        sys.exit(2)
