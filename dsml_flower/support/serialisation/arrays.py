"""Named arrays: checking them, joining several sets, and the archive."""

import hashlib
import io
from collections.abc import Sequence

import numpy as np

Arrays = dict[str, np.ndarray]
MAX_STACKED = 10_000  # The most models that `unstack` accepts in one set.


def checked(arrays: Arrays, name: str, shape: tuple[int | None, ...], kinds: str = "f") -> np.ndarray:
    """The array `name`, if it is finite and has this shape (None: any length) and one of these dtype kinds."""
    if name not in arrays:
        raise ValueError(f"the array '{name}' is missing")
    array = arrays[name]
    if not has_shape(array, shape):
        raise ValueError(f"'{name}' has the shape {array.shape}, not {str(shape).replace('None', 'any')}")
    if array.dtype.kind not in kinds:
        raise ValueError(f"'{name}' has the wrong type ({array.dtype})")
    require_finite({name: array})
    return array


def has_shape(array: np.ndarray, shape: tuple[int | None, ...]) -> bool:
    """Return whether the array has this shape, in which None allows any length."""
    if array.ndim != len(shape):
        return False
    return all(expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True))


def require_finite(arrays: Arrays) -> None:
    for name, array in arrays.items():
        if array.dtype.kind in "fc" and not np.isfinite(array).all():
            raise ValueError(f"{name!r} holds NaN or infinite values")


def stack(items: Sequence[Arrays]) -> Arrays:
    """Several models as one set of arrays: Flower's cost is per array, and DSVM sends sites^2 models.

    Only models whose arrays have the same names, dimensions and types can be joined. If there are several such *forms*,
    each is stacked under its number, and `forms` has that number for each model.
    """
    forms = [_form_of(item) for item in items]
    distinct = list(dict.fromkeys(forms))
    if len(distinct) == 1:
        return _stack_alike(items)
    stacked = {"forms": np.array([distinct.index(form) for form in forms], np.int64)}
    for number, form in enumerate(distinct):
        alike = [item for item, its_form in zip(items, forms, strict=True) if its_form == form]
        stacked |= {f"{number}/{name}": array for name, array in _stack_alike(alike).items()}
    return stacked


def _form_of(item: Arrays) -> frozenset[tuple[str, int, str]]:
    return frozenset((name, array.ndim, array.dtype.kind) for name, array in item.items())


def _stack_alike(items: Sequence[Arrays]) -> Arrays:
    stacked = {}
    for name in items[0]:
        stacked[f"each/{name}"] = np.concatenate([item[name].ravel() for item in items])
        stacked[f"shapes/{name}"] = np.array([item[name].shape for item in items], np.int64)
    return stacked


def unstack(stacked: Arrays) -> list[Arrays]:
    """Undo `stack`. The arrays come from another machine, so a set that does not add up is a ValueError."""
    if "forms" not in stacked:
        return _unstack_alike(stacked)
    forms = checked(stacked, "forms", (None,), "i")
    if len(forms) > MAX_STACKED:
        raise ValueError("it has too many models")
    by_position: dict[int, Arrays] = {}
    for number in np.unique(forms).tolist():
        prefix = f"{number}/"
        alike = _unstack_alike({key.removeprefix(prefix): stacked[key] for key in stacked if key.startswith(prefix)})
        positions = np.flatnonzero(forms == number).tolist()
        if len(alike) != len(positions):
            raise ValueError("the parts of 'forms' do not add up")
        by_position.update(zip(positions, alike, strict=True))
    return [by_position[position] for position in range(len(forms))]


def _unstack_alike(stacked: Arrays) -> list[Arrays]:
    names = [key.removeprefix("each/") for key in stacked if key.startswith("each/")]
    arrays_by_name = {name: _split_stacked(stacked, name) for name in names}
    return [dict(zip(names, arrays, strict=True)) for arrays in zip(*arrays_by_name.values(), strict=True)]


def _split_stacked(stacked: Arrays, name: str) -> list[np.ndarray]:
    """Return each model's array of this name."""
    values = checked(stacked, f"each/{name}", (None,), "fiuU")
    shapes = checked(stacked, f"shapes/{name}", (None, None), "i")
    ends = np.cumsum(shapes.prod(axis=1))
    if not 0 < len(shapes) <= MAX_STACKED or (shapes < 0).any() or ends[-1] != len(values):
        raise ValueError(f"the parts of '{name}' do not add up")
    flat_arrays = np.split(values, ends[:-1])
    return [flat.reshape(shape) for flat, shape in zip(flat_arrays, shapes, strict=True)]


def text_array(text: str) -> np.ndarray:
    """Return the text's UTF-8 bytes as an array, so that it can be stored without pickle."""
    return np.frombuffer(text.encode(), np.uint8)


def to_npz(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def digest_of(arrays: Arrays) -> bytes:
    """Return a SHA-256 of the arrays' names, shapes, types and values, whatever their order."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.shape} {array.dtype}".encode())
        digest.update(array.tobytes())
    return digest.digest()
