"""Another project's file, which is downloaded once and known by its hash."""

import hashlib
import uuid
from dataclasses import dataclass
from pathlib import Path

from boxlab.cache import cache_folder
from boxlab.errors import InputError
from boxlab.files import read_bytes

_MAX_DOWNLOAD = 5_000_000  # bytes, which is more than any pinned file has


@dataclass(frozen=True)
class PinnedFile:
    project: str
    url: str
    sha256: str
    alternative: str  # a suite that needs no download

    def cached(self, url: str) -> Path:
        """A missing or damaged copy is fetched from `url`, which may be a mirror."""
        path = cache_folder(self.project.lower()) / f"{self.sha256}.json"
        if path.is_file() and self._matches(read_bytes(path)):
            return path
        if not self._matches(content := self._download(url)):
            raise InputError(f"{url} is not the pinned file, whose SHA-256 is {self.sha256}.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{uuid.uuid4().hex}")
            partial.write_bytes(content)
            partial.replace(path)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Set BOXLAB_CACHE.") from None
        return path

    def own_name(self, path: str | None) -> dict[str, str]:
        """What tells a user's file from others in a report. A copy of this one needs no name."""
        file = Path(path).expanduser() if path else None
        return {} if file is None or self._matches(read_bytes(file)) else {"file": file.stem}

    def _matches(self, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256

    def _download(self, url: str) -> bytes:
        import httpx2  # slow to import

        from boxlab.llm.settings import is_loopback

        content = b""
        try:
            with httpx2.stream(
                "GET", url, follow_redirects=True, timeout=30, trust_env=not is_loopback(url)
            ) as response:
                response.raise_for_status()
                for chunk in response.iter_bytes():
                    if len(content := content + chunk) > _MAX_DOWNLOAD:
                        break
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise InputError(
                f"Cannot download {self.project}'s problems from {url}: {cause}. Give a copy of "
                f"{self.url.rpartition('/')[2]} as envs.path, or use envs={self.alternative}, "
                "which needs none."
            ) from None
        return content
