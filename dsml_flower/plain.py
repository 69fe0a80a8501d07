"""Typed values to and from JSON and plain arrays, checked on the way in."""

from functools import cache
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

Arrays = dict[str, np.ndarray]


@cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind)


def to_json(kind: Any, value: Any) -> str:
    return _adapter(kind).dump_json(value).decode()


def from_json(kind: Any, text: str) -> Any:
    try:
        return _adapter(kind).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc'])) or 'a field'}: {first['msg']}") from None


def checked(arrays: Arrays, name: str, shape: tuple[int | None, ...], kinds: str = "f") -> np.ndarray:
    """The array `name`, if it is finite and has this shape (None: any length) and one of these dtype kinds."""
    if name not in arrays:
        raise ValueError(f"the array '{name}' is missing")
    array = arrays[name]
    if array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        raise ValueError(f"'{name}' has the shape {array.shape}, not {str(shape).replace('None', 'any')}")
    if array.dtype.kind not in kinds:
        raise ValueError(f"'{name}' has the wrong type ({array.dtype})")
    require_finite({name: array})
    return array


def require_finite(arrays: Arrays) -> None:
    for name, array in arrays.items():
        if array.dtype.kind in "fc" and not np.isfinite(array).all():
            raise ValueError(f"{name!r} holds NaN or infinite values")


def nested(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: Arrays) -> Arrays:
    return {name[len(prefix) + 1 :]: array for name, array in arrays.items() if name.startswith(f"{prefix}/")}
