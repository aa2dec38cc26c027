"""Sends one run's answers to CritPt's server: never twice, nor past the daily limit."""

import json
import re
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias

import httpx2
from filelock import lock_descriptor

from boxlab.cache import cache_folder
from boxlab.core.modelling import Progress
from boxlab.errors import BoxlabError, InputError
from boxlab.files import NO_LOCKS, json_values, write_json
from boxlab.llm.keys import Key
from boxlab.llm.replies import read_fault
from boxlab.llm.settings import is_loopback
from boxlab.suites import digest_of
from boxlab.suites.challenges.answers import Epoch, is_asked_alike, listed
from boxlab.suites.challenges.grading import Grade, grade_answers
from boxlab.suites.challenges.problems import ChallengeSet, Problem, joint_digest
from boxlab.suites.challenges.source import LIBRARIES, code_in, other_imports
from boxlab.text import code_blocks, tidy

OFFICIAL_IDS = tuple(f"Challenge_{number}_main" for number in range(1, 71))

DAILY_LIMIT = 10
_DAY = 24 * 3600.0

# "sent" is all that is known until a reply comes. The server never took an "unsent" batch.
State: TypeAlias = Literal["sent", "scored", "failed", "unsent"]

TIMEOUT = 7200.0  # seconds of silence
_LONGEST_REPLY = 10_000_000
_NEVER_TAKEN = (401, 403, 404, 405, 429)
_REMEDIES = {401: "Check the key.", 429: "The server counts 10 batches in 24 hours."}


def choose_epoch(epochs: Sequence[Epoch], run: str | None, number: int | None) -> Epoch:
    named = [e for e in epochs if e.run == run] or [e for e in epochs if (run or "") in e.run]
    if len(chosen := [epoch for epoch in named if number in (None, epoch.number)]) == 1:
        return chosen[0]
    found = "".join(
        f"\n  {epoch.name} ({len(epoch.answers)} answers)" for epoch in chosen or epochs
    )
    fault = "A batch is one epoch of one run" if chosen else "No run and epoch fit that choice"
    raise InputError(f"{fault}. Choose with --run TEXT and --epoch N from:{found}")


@dataclass(frozen=True)
class Batch:
    epoch: Epoch
    problems: Mapping[str, Problem]

    @classmethod
    def of(cls, epoch: Epoch, challenges: ChallengeSet | None, ignore_others: bool) -> "Batch":
        """Raises unless the epoch answers exactly the official ids."""
        faults = []
        if missing := set(OFFICIAL_IDS) - epoch.answers.keys():
            faults.append(f"It lacks {len(missing)} of the 70 answers: {listed(missing)}.")
            if missing & epoch.unfinished.keys():
                faults.append("The same `boxlab run` resumes the episodes that failed.")
        if (others := epoch.answers.keys() - set(OFFICIAL_IDS)) and not ignore_others:
            faults.append(f"The server does not know {listed(others)}: add --ignore-others.")
        if faults:
            raise InputError(f"{epoch.name} cannot be submitted. {' '.join(faults)}")
        known = challenges.problems if challenges else epoch.asked
        if lacking := set(OFFICIAL_IDS) - known.keys():
            raise InputError(
                f"There is no template to check {listed(lacking, 3)} against. "
                "Name your copy of the 70 challenges with --challenges PATH."
            )
        problems = {name: known[name] for name in OFFICIAL_IDS}
        if changed := [
            n for n, p in problems.items() if not is_asked_alike(epoch.asked.get(n, p), p)
        ]:
            raise InputError(f"These were asked in another version: {listed(changed)}.")
        return cls(epoch, problems)

    def faults(self, **options: Any) -> list[Grade]:
        answers = [(p, self.epoch.answers[name].text) for name, p in self.problems.items()]
        return [g for g in grade_answers(answers, strict=True, **options) if g.is_faulty]

    def warnings(self, faults: Sequence[Grade]) -> list[str]:
        """What runs here, and may not at the server."""
        sound = self.problems.keys() - {grade.problem_id for grade in faults}
        texts = {name: self.epoch.answers[name].text for name in sound}
        warnings = []
        if names := [name for name, text in texts.items() if other_imports(code_in(text) or "")]:
            warnings.append(f"These import more than {', '.join(LIBRARIES)}: {listed(names)}.")
        if names := [name for name, text in texts.items() if len(code_blocks(text)) > 1]:
            warnings.append(f"The server may run another of the code blocks of {listed(names)}.")
        return warnings

    def body(self) -> dict[str, Any]:
        submissions = [
            {
                "problem_id": name,
                "generated_code": self.epoch.answers[name].text,
                "model": self.epoch.model,
                "generation_config": self.epoch.flags,
            }
            for name in OFFICIAL_IDS
        ]
        metadata = {"epoch": self.epoch.number, "model": self.epoch.model}
        metadata["challenges_sha256"] = joint_digest(self.problems.values())
        return {"submissions": submissions, "batch_metadata": metadata}

    def digest(self) -> str:
        return digest_of(self.body()["submissions"])

    def write(self, out: Path) -> Path:
        """Each batch has a folder of its own, so that none overwrites another's report."""
        model = re.sub(r"[^\w-]", "_", self.epoch.model)[:80]
        folder = out / model / f"epoch_{self.epoch.number}-{self.digest()[:8]}"
        body, now = self.body(), datetime.now(UTC).isoformat(timespec="seconds")
        for entry in body["submissions"]:
            stamp = self.epoch.answers[entry["problem_id"]].timestamp or now
            write_json(folder / f"{entry['problem_id']}.json", entry | {"timestamp": stamp})
        write_json(folder / "batch.json", body)
        return folder


class Ledger:
    """For one server and key, of which only a hash is kept. A batch's last line counts."""

    def __init__(self, url: str, key: str) -> None:
        self.path = cache_folder("challenges") / f"batches-{digest_of([url, key])[:16]}.jsonl"

    def used(self) -> int:
        with self._locked() as file:
            return len(_recent(_read(file)))

    def claim(self, batch: str, again: bool) -> dict[str, Any]:
        """Counts the batch before it leaves, since an interrupted one may still be graded."""
        with self._locked() as file:
            entries = _read(file)
            twins = [e for e in entries if e["batch"] == batch and e["state"] in ("sent", "scored")]
            if twins and not again:
                fate = "was scored" if twins[-1]["state"] == "scored" else "may have been graded"
                raise InputError(
                    f"This very batch was sent at {_when(twins[-1]['time'])}, and {fate}. "
                    "Add --again to spend another of the day's batches on it."
                )
            if len(recent := _recent(entries)) >= DAILY_LIMIT:
                raise InputError(
                    f"The {DAILY_LIMIT} batches that 24 hours allow are used. "
                    f"The next can go at {_when(sorted(recent)[-DAILY_LIMIT] + _DAY + 60)}."
                )
            entry = {"id": uuid.uuid4().hex, "time": time.time(), "batch": batch, "state": "sent"}
            file.write(f"\n{json.dumps(entry)}")
        return entry

    def settle(self, entry: dict[str, Any], state: State) -> None:
        """If this cannot be written, the batch stays counted and its score is still shown."""
        with suppress(InputError), self._locked() as file:
            file.write(f"\n{json.dumps(entry | {'state': state})}")

    @contextmanager
    def _locked(self) -> Iterator[IO[str]]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a+", encoding="utf-8", errors="replace") as file:
                try:
                    lock_descriptor(file.fileno())
                except OSError as error:
                    if error.errno not in NO_LOCKS:
                        raise
                yield file
        except OSError as error:
            raise InputError(
                f"Cannot keep count of batches in {self.path}: {error.strerror}. "
                "Set BOXLAB_CACHE to a folder that can be written."
            ) from None


def _read(file: IO[str]) -> list[dict[str, Any]]:
    file.seek(0)
    entries = {}
    for line in file.read().splitlines():
        with suppress(ValueError, KeyError, TypeError):  # a torn line
            entry = json.loads(line)
            entries[entry["id"]] = entry
    return list(entries.values())


def _recent(entries: list[dict[str, Any]]) -> list[float]:
    return [e["time"] for e in entries if e["state"] != "unsent" and e["time"] > time.time() - _DAY]


def _when(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%d %H:%M UTC")


class ServerError(BoxlabError):
    def __init__(self, message: str, state: State) -> None:
        super().__init__(message)
        self.state = state


def check_address(url: str) -> str:
    try:
        address = httpx2.URL(url.strip())
    except httpx2.InvalidURL:
        raise InputError("--server-url is not an address.") from None
    is_local = address.scheme == "http" and address.host and is_loopback(str(address))
    if not address.host or address.userinfo or not (address.scheme == "https" or is_local):
        raise InputError(
            "--server-url must begin with https:// (or http:// on this machine), since the key "
            "goes there, and cannot hold a password."
        )
    return str(address)


def send(
    url: str, key: Key, body: Mapping[str, Any], streaming: bool, progress: Progress
) -> dict[str, Any]:
    """The server's result, which has an `accuracy`."""

    def clean(text: object) -> str:
        return key.hide_in_error(tidy(str(text)[:20_000]))[:1000].rstrip(".")

    address = httpx2.URL(url).copy_merge_params({"stream_progress": "true"} if streaming else {})
    headers = {"x-api-key": key.value, "content-type": "application/json"}
    content, lost = b"", ""
    try:
        with (
            httpx2.Client(trust_env=not is_loopback(url)) as client,
            client.stream(
                "POST",
                address,
                content=json.dumps(body),
                headers=headers,
                timeout=httpx2.Timeout(TIMEOUT, connect=30.0),
            ) as response,
        ):
            for chunk in response.iter_bytes():
                content += chunk
                _show_progress(chunk, progress)
                if len(content) > _LONGEST_REPLY:
                    raise ServerError("The server's reply is endless.", "sent")
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        raise ServerError(f"Cannot reach {url} ({clean(error)}).", "unsent") from None
    except httpx2.HTTPError as error:
        lost = f"The connection was lost ({clean(error) or type(error).__name__})."
        if not content:
            raise ServerError(f"{lost} The batch may still be graded.", "sent") from None
    text = content.decode("utf-8-sig", errors="replace")
    values, status = _values(text), response.status_code
    if not response.is_success:
        said = read_fault(status, values[0] if values else text, {})
        if response.is_redirect:
            raise ServerError(f"HTTP {status}: the address redirects elsewhere.", "unsent")
        state: State = "unsent" if status in _NEVER_TAKEN else "failed"
        remedy = _REMEDIES.get(status, "")
        raise ServerError(f"The server refused. {clean(said)}. {remedy}".strip(), state)
    for value in values:
        result = value.get("payload") if value.get("type") == "result" else value
        if value.get("type") == "error" or value.get("error"):
            said_text = value.get("message") or value.get("error") or value
            raise ServerError(f"The server failed: {clean(said_text)}.", "failed")
        if value.get("type") in (None, "result") and _has_accuracy(result):
            return dict(key.hide_in_data(result))
    ending = clean(text.strip()[-500:]) or "nothing"
    raise ServerError(f"{lost} The reply has no accuracy. It ends with: {ending}".strip(), "sent")


def _values(text: str) -> list[dict[str, Any]]:
    """The objects of a JSON reply, or of those lines of a stream that can be read."""
    try:
        values = json_values(text)
    except InputError:
        values = []
        for line in text.splitlines():
            with suppress(InputError):
                values += json_values(line.removeprefix("data:"))
    # NaN is not JSON, so it could not be printed.
    values = json.loads(json.dumps(values), parse_constant=lambda _: None)
    return [value for value in values if isinstance(value, dict)]


def _has_accuracy(result: Any) -> bool:
    accuracy: Any = result.get("accuracy") if isinstance(result, dict) else None
    return type(accuracy) in (int, float) and bool(0 <= accuracy <= 1)


def _show_progress(chunk: bytes, progress: Progress) -> None:
    for value in _values(chunk.decode(errors="replace")):
        done, total = value.get("completed"), value.get("total")
        if value.get("type") == "progress" and isinstance(done, int) and isinstance(total, int):
            progress(f"The server has graded {done} of {total}")
