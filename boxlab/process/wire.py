"""Arrays and data sets as JSON. Nothing that a worker sends is ever unpickled."""

import base64
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from boxlab.core.data import Column, Dataset


def pack(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        content = np.ascontiguousarray(value, dtype=np.float64).tobytes()
        return {"$array": [base64.b64encode(content).decode(), value.shape]}
    if isinstance(value, Dataset):
        columns = [[asdict(column) for column in side] for side in (value.inputs, value.outcomes)]
        arrays = [np.asarray(a) for a in (value.x, value.y, value.censored) if a is not None]
        return {"$data": pack([*columns, *arrays])}
    if isinstance(value, Mapping):
        return {key: pack(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [pack(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def unpack(value: Any) -> Any:
    match value:
        case {"$array": [str(content), shape]}:
            return np.frombuffer(bytearray(base64.b64decode(content))).reshape(shape)
        case {"$data": [inputs, outcomes, x, y, *sides]}:
            censored = unpack(sides[0]) if sides else None
            return Dataset(_columns(inputs), _columns(outcomes), unpack(x), unpack(y), "", censored)
        case dict():
            return {key: unpack(item) for key, item in value.items()}
        case list():
            return [unpack(item) for item in value]
    return value


def _columns(fields: list[dict[str, Any]]) -> tuple[Column, ...]:
    return tuple(replace(Column(**one), levels=tuple(one["levels"])) for one in fields)
