"""The parent's side of the worker: one shared process, and columns as programs see them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from boxlab.core.data import Column, Floats
from boxlab.workers.process import Worker

WORKER = Worker(
    "PyMC",
    Path(__file__).with_name("handler.py"),
    environment={
        # PyTensor only builds graphs and runs them in NumPy: no compiler, no shared lock.
        "PYTENSOR_FLAGS": os.environ.get("PYTENSOR_FLAGS", "")
        + ",cxx=,mode=FAST_COMPILE,floatX=float64",
        "JAX_PLATFORMS": "cpu",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    },
)


def ask(job: str, timeout: float, **arguments: Any) -> Any:
    """The result of the function `job` in `jobs.py`."""
    return WORKER.call({"job": job, **arguments}, timeout)


def table(columns: Sequence[Column], values: Floats) -> dict[str, list[float]]:
    """The `data` that a program's `build` function takes."""
    return {
        column.name: as_list(column, column_values)
        for column, column_values in zip(columns, values.T, strict=True)
    }


def as_list(column: Column, values: Floats) -> list[float]:
    """Counts and codes become ints, which is how the worker tells them from real numbers."""
    whole = column.kind != "real" and np.array_equal(values, np.rint(values))
    return list((values.astype(np.int64) if whole else values.astype(np.float64)).tolist())
