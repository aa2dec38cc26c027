"""An output folder, in which only files that boxlab wrote, and nobody edited, are replaced."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from boxlab.errors import InputError
from boxlab.files import write_whole

Writer = Callable[[Path], object]

_LEDGER = ".boxlab-files.json"  # each written file's checksums


class OutputFolder:
    """Made and checked at once, so that a clash costs no waiting.

    `names` are all the files that may be written. Those in `inputs` are never replaced.
    """

    def __init__(self, path: Path, names: Collection[str], inputs: Sequence[Path] = ()) -> None:
        self.path, self._names = path.expanduser(), names
        with self._explained():
            if self.path.exists() and not self.path.is_dir():
                raise InputError(f"{path} is a file. Name a folder for --out.")
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
            for name in self._own_files():
                if any((self.path / name).samefile(each.expanduser()) for each in inputs):
                    raise InputError(f"{path / name} is an input. Name another folder for --out.")

    def write(self, writers: Mapping[str, Writer]) -> None:
        """All are complete before any is put in place. An earlier run's other files go."""
        with self._explained(), tempfile.TemporaryDirectory(".tmp", ".boxlab-", self.path) as name:
            staged = {each: Path(name, each) for each in writers}
            for each, path in staged.items():
                writers[each](path)
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            old, new = self._own_files(), {each: _checksum(path) for each, path in staged.items()}
            # Old and new are both ours, should the renaming be cut short.
            self._record(old, new)
            for each, path in staged.items():
                path.replace(self.path / each)
            for each in old.keys() - new.keys():
                (self.path / each).unlink()
            self._record(new)

    def _own_files(self) -> dict[str, str]:
        """The checksums of those that are there. Raises if one is somebody else's."""
        ledger = _ledger(self.path)
        found = {}
        for name in self._names:
            if os.path.lexists(path := self.path / name):
                is_plain = path.is_file() and not path.is_symlink()
                found[name] = _checksum(path) if is_plain else ""
                if found[name] not in ledger.get(name, []):
                    why = "has been edited" if name in ledger else "was not written by boxlab"
                    raise InputError(
                        f"{path} {why}, so it is not replaced. "
                        "Move it, or name another folder for --out."
                    )
        return found

    def _record(self, *versions: Mapping[str, str]) -> None:
        ledger = {
            name: [each[name] for each in versions if name in each]
            for name in self._names
            if any(name in each for each in versions)
        }
        write_whole(self.path / _LEDGER, json.dumps(ledger, indent=1).encode())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror or error}.") from None


def written_names(folder: Path) -> list[str]:
    """The files that boxlab last wrote there."""
    with suppress(OSError):  # `OutputFolder` will say what is wrong
        return list(_ledger(folder))
    return []


def _ledger(folder: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads((folder / _LEDGER).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        return {}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
