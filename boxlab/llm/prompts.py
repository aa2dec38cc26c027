"""Prompts are Jinja files in a package's `templates` folder, apart from the logic."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


class Prompts:
    """The templates beside the module `file`. Values are inserted as text, never as templates."""

    def __init__(self, file: str) -> None:
        self._environment = Environment(
            loader=FileSystemLoader(Path(file).with_name("templates")),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )

    def __call__(self, name: str, /, **values: Any) -> str:
        return self._environment.get_template(f"{name}.jinja").render(values).strip()
