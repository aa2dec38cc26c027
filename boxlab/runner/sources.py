"""The user's code and files behind an episode: hashed into its name, and sent to its worker."""

import dis
import hashlib
import inspect
import itertools
import os
import pickle
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from pydantic import BaseModel

from boxlab import registry
from boxlab.cache import cache_folder
from boxlab.errors import InputError
from boxlab.model.loader import Version, load
from boxlab.reads import by_module, digest, is_like_a_path
from boxlab.runner.config import EpisodeConfig
from boxlab.runner.modules import Module, mentions, modules_along, remember
from boxlab.runner.record import Event

_BOOKKEEPING = ("__", "_abc_")
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_OUTDATED = "outdated"  # imported before an edit, so it must not pass for the file's present code

MAX_FILES = 2000  # in one folder that a config names

_REGISTRIES = [found for found in vars(registry).values() if isinstance(found, registry.Registry)]
_OUTPUT_KEY = re.compile(r"(^|_)(logs?|logfile|out|output|cache)(_|$)")


class Fingerprint:
    """Covers the code and the global values that `root` uses, but no comment or line number."""

    def __init__(self, root: object) -> None:
        self.modules: set[str] = set()  # that it leans on
        self._seen: dict[int, object] = {}
        words = "\0".join(self._words(root))
        self.digest = hashlib.sha256(words.encode(errors="replace")).hexdigest()[:16]

    def _words(self, value: object) -> Iterator[str]:
        if value is None or isinstance(value, str | bytes | int | float | complex):
            yield repr(value)
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            yield value.__name__
            if sys.modules.get(value.__name__) is not value:
                yield _OUTDATED
        elif isinstance(value, type | FunctionType) and value.__module__ != "__main__":
            self.modules.add(str(value.__module__))
            yield f"{value.__module__}.{value.__qualname__}"
            if getattr(sys.modules.get(value.__module__), value.__name__, None) is not value:
                yield _OUTDATED
            if hasattr(value, "__wrapped__"):
                yield from self._words(value.__wrapped__)
        elif isinstance(value, set | frozenset):
            yield from sorted(Fingerprint(item).digest for item in value)
        elif id(value) in self._seen:
            yield "again"
        else:
            if not isinstance(value, tuple):  # equal ones may or may not be one object
                self._seen[id(value)] = value
            yield f"{type(value).__name__}("
            for part in _parts(value):
                yield from self._words(part)
            yield ")"


def _parts(value: object) -> list[object]:
    if isinstance(value, type):
        own = {
            name: member
            for name, member in vars(value).items()
            if inspect.isfunction(member) or not name.startswith(_BOOKKEEPING)
        }
        fields = value.model_fields if issubclass(value, BaseModel) else {}
        defaults = {name: (field.default, field.default_factory) for name, field in fields.items()}
        return [value.__name__, value.__doc__, value.__bases__, own, defaults]
    if isinstance(value, FunctionType):
        names = sorted(_names(value.__code__) & value.__globals__.keys())
        used = {name: value.__globals__[name] for name in names}
        enclosed = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is empty
                enclosed.append(cell.cell_contents)
        return [value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, used]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    with suppress(Exception):
        if callable(wrapped := getattr(value, "__wrapped__", None)):  # staticmethod, jax.jit
            return [wrapped]
        if type(value).__module__ == "__main__":
            return [type(value), vars(value)]
        return [hashlib.sha256(pickle.dumps(value, 4)).digest()]
    return [repr(value)]


def _names(code: CodeType) -> set[str]:
    """The global ones. `co_names` also has attributes, which a notebook's variables may share."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname in _LOADS}
    return own.union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


@dataclass
class Sources:
    digests: dict[str, str] = field(default_factory=dict)  # for `config.code`
    modules: dict[Module, str] = field(default_factory=dict)  # the user's own, with their hashes
    in_main: set[str] = field(default_factory=set)  # the classes of a notebook or a script
    files: set[Path] = field(default_factory=set)  # and folders, that its code may read
    paths: dict[str, Path] = field(default_factory=dict)  # config values that a worker must change
    model_file: Version | None = None
    downloads: Path | None = None  # a suite's folder in the cache


def sources_of(config: EpisodeConfig) -> Sources:
    """After its world, goal and agents have been loaded."""
    sources, suite, envs = Sources(), config.suite(), config.envs
    plugged_in = {key: path for known in _REGISTRIES for key, path in known.paths().items()}
    names = [envs.goal_name, config.agents["agent_name"]]
    names += [config.exp.novice] * config.exp.has_novice
    if envs.env_name.lower().endswith(".py"):
        _add_model_file(sources, envs.env_name)
    else:
        names.append(envs.env_name)
        # A suite has a hash for each problem, so an edit of one does not run all again.
        _add_options(sources, envs.env_params, plugged_in, are_files_hashed=suite is None)
    for name in names:
        module, _, attribute = plugged_in.get(name, name).replace(":", ".").rpartition(".")
        _add_code(sources, f"{module}.{attribute}")
        if home := getattr(getattr(sys.modules.get(module), attribute, None), "__module__", None):
            _add_code(sources, f"{home}.{attribute}")
    _add_options(
        sources, [envs.goal_params, config.agent_options], plugged_in, are_files_hashed=True
    )
    if suite:
        sources.downloads = cache_folder(envs.env_name) if envs.env_name.isidentifier() else None
        sources.files.update(path.absolute() for path in suite.inputs())
    return sources


def require_unchanged(config: EpisodeConfig, sources: Sources) -> None:
    """These are read anew for each episode, whose record would then carry the wrong hash."""
    if (planned := sources.model_file) and (now := load(planned.path)[0]) != planned:
        is_edited = now.sha256 != planned.sha256
        raise changed(planned.path if is_edited else f"What {planned.path} reads")
    suite = config.suite()
    if suite and suite.problems().get(str(config.problem)) != config.code["problem"]:
        raise changed(f"The problem {config.title}")


def files_read(config: EpisodeConfig) -> dict[str, str]:
    """What the user's modules have opened, which is known only once they have played.

    A file that has been edited since has no hash, so that the episode is played again.
    """
    owners = {key.removesuffix(".py").removesuffix("/__init__") for key in config.code}
    owners = {"__main__" if key.startswith("__main__.") else key for key in owners}
    found = {}
    for module, reads in list(by_module().items()):
        if module.replace(".", "/") in owners:
            edited = reads.changed()
            for file in reads.files():
                name = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
                found[name.as_posix()] = "edited" if file in edited else digest(file)
    return dict(sorted(found.items()))


def is_finished(last: Event) -> bool:
    """Whether a record that ends with this event holds the result that playing again would give."""
    files = last.get("files", {}).items()
    return last.get("status") == "ok" and all(digest(Path(name)) == was for name, was in files)


def changed(what: object) -> InputError:
    return InputError(f"{what} changed during the run. The same command goes on with the new one.")


def _add_options(
    sources: Sources, options: object, plugged_in: Mapping[str, str], are_files_hashed: bool
) -> None:
    for key, text in _texts(options):
        _add_code(sources, plugged_in.get(text, text))
        _add_path(sources, key, text, are_files_hashed)


def _texts(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _texts(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str):
        yield key, value


def _add_code(sources: Sources, path: str) -> None:
    module, _, attribute = path.replace(":", ".").rpartition(".")
    if module == "__main__" and (found := getattr(sys.modules[module], attribute, None)):
        fingerprint = Fingerprint(found)
        sources.in_main.add(attribute)
        sources.digests[f"__main__.{attribute}"] = fingerprint.digest
        for name in sorted(fingerprint.modules):
            _add_imported(sources, name)
    elif module:
        _add_imported(sources, module)
        for named in list(modules_along(module))[-1:]:  # a plug-in counts, but not its imports
            sources.digests[named.place.as_posix()] = digest(named.file)


def _add_imported(sources: Sources, name: str) -> None:
    for module in modules_along(name):
        if module.is_installed:
            return
        if module not in sources.modules:
            remember(module)
            sources.modules[module] = sources.digests[module.place.as_posix()] = digest(module.file)
            for imported in mentions(module).imports:
                _add_imported(sources, imported)
            named = _files_named_in(module)  # not hashed, since some may be its logs
            sources.files.update(file for text, file in named.items() if _may_travel(text))


def _add_model_file(sources: Sources, name: str) -> None:
    """Its own hash, and that of what it reads, are among its parameters."""
    sources.model_file, reads = load(name)
    module = Module("model", Path(sources.model_file.path))
    for imported in mentions(module).imports:  # it may share one that is already imported
        _add_imported(sources, imported)
    sources.paths[name] = module.file  # which is elsewhere if the name leads through a link
    sources.files.add(module.file)
    for file in reads.files():
        for folder in (module.file.parent, Path.cwd()):
            is_near = file in reads.relative or file.is_relative_to(folder)
            if is_near and _may_travel(os.path.relpath(file, folder)):
                sources.files.add(file)


def _files_named_in(module: Module) -> dict[str, Path]:
    found = {}
    for text in filter(is_like_a_path, mentions(module).strings):
        for folder in (Path.cwd(), module.file.parent):
            with suppress(OSError, ValueError, RuntimeError):
                if (file := folder / Path(text).expanduser()).is_file():
                    found[text] = file
    return found


def _add_path(sources: Sources, key: str, text: str, is_hashed: bool) -> None:
    if _OUTPUT_KEY.search(key) or not text.strip("./\\~"):
        return
    if is_hashed and not is_like_a_path(text):  # a word may chance to be a folder's name
        return
    with suppress(OSError, RuntimeError):
        if "\0" in text or not (path := Path(text).expanduser().absolute()).exists():
            return
        sources.files.add(path)
        if Path(text).expanduser().is_absolute():  # a worker stands in the mirror of this folder
            sources.paths[text] = path
        if is_hashed:
            files = files_in(path)
            names = (Path(text, file.relative_to(path)).as_posix() for file in files)
            sources.digests |= dict(zip(names, map(digest, files), strict=True))


def _may_travel(text: str) -> bool:
    """Of a path in code: only a relative one moves with it, and keys live in hidden files."""
    is_hidden = any(re.match(r"\.\w|~", part) for part in Path(text).parts)
    return not (is_hidden or Path(text).is_absolute())


def files_in(path: Path) -> list[Path]:
    """Without hidden files, or files of keys."""
    if not path.is_dir():
        return [path] if path.is_file() and ".env" not in (path.name, path.suffix) else []

    def walk() -> Iterator[Path]:
        for place, folders, names in os.walk(path):
            folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
            yield from (Path(place, name) for name in names if name[0] != ".")

    files = list(itertools.islice(walk(), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"The config names {path}, which holds more than {MAX_FILES:,} files.")
    return sorted(file for file in files if file.is_file() and file.suffix != ".env")
