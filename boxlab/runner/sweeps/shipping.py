"""What a worker needs of the user's own code and files, and how it takes them in."""

import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from boxlab.cache import cache_folder
from boxlab.errors import InputError
from boxlab.files import write_whole
from boxlab.model.loader import Version, load
from boxlab.reads import listen
from boxlab.runner.config import EpisodeConfig
from boxlab.runner.modules import Module
from boxlab.runner.sources import Sources, files_in

MAX_BYTES = 100_000_000  # of all the files that go to a cluster


class Unfit(InputError):
    """Workers cannot play these episodes."""


@dataclass
class Parcel:
    modules: dict[Module, str]  # with their hashes
    imported: list[str]  # those of them that are loaded here
    in_main: bytes  # the classes of a notebook or a script, pickled
    # The rest is for a worker that does not share this disk, which mirrors it in its own folder.
    files: dict[Path, bytes] | None = None
    cwd: Path = field(default_factory=Path.cwd)
    search_path: list[Path] = field(default_factory=list)
    paths: dict[str, Path] = field(default_factory=dict)  # for values in a config
    models: list[Version] = field(default_factory=list)
    downloads: dict[Path, bytes] = field(default_factory=dict)  # by their place in the cache

    def unpack(self) -> None:
        """In a new worker. Its modules load at once, so that a later edit does not reach it."""
        if self.files is not None:
            self._mirror(self.files, Path.cwd())
        if self.modules:
            listen()
        for name in self.imported:
            import_module(name)
        for model in self.models:  # or a file that is missing here could pass for a default
            if load(model.path)[0] != model:
                raise InputError(
                    f"{Path(model.path).name} reads other files or variables here than in the "
                    "command. Keep its files beside it, and none of them hidden"
                )
        vars(sys.modules["__main__"]).update(pickle.loads(self.in_main))

    def relocated(self, config: EpisodeConfig) -> EpisodeConfig:
        if not self.paths:
            return config
        envs = config.envs.model_copy(update=self._relocated(dict(config.envs)))
        return config.model_copy(update={"envs": envs, "agents": self._relocated(config.agents)})

    def _relocated(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._relocated(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._relocated, value))
        return str(self.paths.get(value, value)) if isinstance(value, str) else value

    def _mirror(self, files: Mapping[Path, bytes], root: Path) -> None:
        def mirrored(path: Path) -> Path:
            return Path(root, *Path(os.path.normpath(path)).parts[1:])

        for path, content in files.items():
            _write(mirrored(path), content)
        for place, content in self.downloads.items():
            if not (path := cache_folder("") / place).exists():
                _write(path, content)
        mirrored(self.cwd).mkdir(parents=True, exist_ok=True)
        os.chdir(mirrored(self.cwd))
        sys.path[:0] = [str(mirrored(folder)) for folder in self.search_path]
        self.models = [m._replace(path=str(mirrored(Path(m.path)).resolve())) for m in self.models]
        self.paths = {text: mirrored(path) for text, path in self.paths.items()}


def pack(sources: Sequence[Sources], with_files: bool) -> Parcel:
    modules = {module: known for each in sources for module, known in each.modules.items()}
    imported = [module.name for module in modules if module.name in sys.modules]
    parcel = Parcel(modules, imported, _pickled({n for each in sources for n in each.in_main}))
    if not with_files:
        return parcel
    places = {place for each in sources for place in each.files}
    files = {module.file for module in modules}.union(*map(files_in, places))
    cached = {each.downloads for each in sources if each.downloads}
    downloads = {path for folder in cached for path in files_in(folder)}
    sizes = {path: path.stat().st_size for path in files | downloads}
    if sum(sizes.values()) > MAX_BYTES:
        raise InputError(
            f"At most {MAX_BYTES:,} bytes of files go to a cluster's workers, and these have "
            f"{sum(sizes.values()):,}. The largest is {max(sizes, key=sizes.__getitem__)}."
        )
    parcel.files = {path: path.read_bytes() for path in files}
    parcel.downloads = {p.relative_to(cache_folder("")): p.read_bytes() for p in downloads}
    roots = [module.file.parents[len(module.place.parts) - 1] for module in modules]
    parcel.search_path = list(dict.fromkeys(roots))
    parcel.paths = {text: path for each in sources for text, path in each.paths.items()}
    parcel.models = list(dict.fromkeys(each.model_file for each in sources if each.model_file))
    return parcel


def _pickled(names: set[str]) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps({n: getattr(sys.modules["__main__"], n) for n in names}))
    except Exception as error:  # noqa: BLE001  (pickling runs the user's code)
        listed = ", ".join(sorted(names))
        raise Unfit(f"{listed} cannot be sent to a worker ({error}).") from None


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)  # workers on one node share the cache
