"""Measuring and removing the one folder in which sandboxed code can write."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MAX_FILES = 10_000


def is_overfull(folder: str, megabytes: float, pids: list[int]) -> bool:
    """Whether the folder, with the deleted files that `pids` hold open, is past its limits."""
    sizes = {}
    try:
        for count, file in enumerate(_files_under(folder)):
            if count >= MAX_FILES:
                return True
            sizes[file.st_ino] = file.st_blocks * 512
    except OSError:  # a folder too deep or too private to measure could hold anything
        return True
    sizes |= {file.st_ino: file.st_blocks * 512 for pid in pids for file in _deleted_files(pid)}
    return sum(sizes.values()) > megabytes * 2**20


def remove_tree(folder: str) -> None:
    """Unlike shutil.rmtree, this copes with any depth and with folders that have no permissions."""
    top = Path(folder)
    with suppress(OSError):
        top.chmod(0o700)
        pending = [top]
        while pending:
            current = pending.pop()
            for entry in list(current.iterdir()):
                if stat.S_ISDIR(entry.lstat().st_mode):
                    entry.chmod(0o700)
                    pending.append(entry.rename(top / os.urandom(12).hex()))
                else:
                    entry.unlink()
            if current != top:
                current.rmdir()
        top.rmdir()


def _files_under(folder: str) -> Iterator[os.stat_result]:
    pending = [folder]
    while pending:
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield entry.stat(follow_symlinks=False)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)


def _deleted_files(pid: int) -> Iterator[os.stat_result]:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                if (file := descriptor.stat()).st_nlink == 0:
                    yield file
