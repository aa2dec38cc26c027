"""One function at many arguments, in the workers of a sweep."""

import pickle
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

from boxlab.errors import BoxlabError
from boxlab.runner.sweeps.dispatch import LocalPool
from boxlab.runner.sweeps.shipping import Parcel

Job = TypeVar("Job")


def in_workers(function: bytes, jobs: Sequence[Job], count: int) -> Iterator[tuple[Job, Any]]:
    """Each job with what the pickled function gives for it, as they finish.

    Its errors, warnings and printing reach the caller.
    """
    waiting, left = iter(range(len(jobs))), len(jobs)
    with closing(LocalPool(count, Parcel({}, [], pickle.dumps({})))) as pool:
        pool.fill()
        while left:
            worker, mail = pool.inbox.get()
            if not isinstance(mail, bytes):
                raise BoxlabError(f"A worker ended early ({mail}). Try workers=1.")
            kind, number, *details = pickle.loads(mail)
            if kind == "print":
                sys.stderr.write(*details)
            elif kind == "hello":
                pool.send(worker, pickle.dumps(("parcel", None, pool.parcel)))
            elif kind == "raised":
                raise details[0]
            elif (following := next(waiting, None)) is not None:
                first = function if kind == "ready" else None
                pool.send(worker, pickle.dumps(("call", following, first, jobs[following])))
            if kind == "returned":
                left -= 1
                for warning in details[1]:
                    warnings.warn(warning, stacklevel=1)
                yield jobs[number], details[0]
