"""A site's arrays and frames as tensors, of the types that its network and its loss take. Imports torch."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted

_REJECTIONS = (RuntimeError, TypeError, ValueError)  # torch's layers differ in which they raise for a wrong type


def dataset_of(data: tuple[Any, ...]) -> Any:
    if len(data) != 2:
        raise InputError(f"load_data must give (X, y) or a Dataset, and gave a tuple of {len(data)}.")
    X = _tensor(data[0], "X")
    y = _tensor(data[1], "y")
    if X.shape[:1] != y.shape[:1]:
        raise InputError("load_data gave an X and a y of different lengths. Give one label for each row.")
    return torch.utils.data.TensorDataset(X, y)


def converter(model: Any, criterion: Callable[[Any, Any], Any], X: Any, y: Any) -> Callable[[Any, Any], Any]:
    """Return a function that turns a batch like this one into the model's input and the loss's target.

    Whole numbers may be measurements, or indices for an embedding or a class. Only a trial tells which.
    """
    device = next(model.parameters()).device
    X = X.to(device)
    y = y.to(device)
    input_type = _input_type(model, X)
    target_type = _target_type(model, criterion, X, input_type, y)

    def convert(X: Any, y: Any) -> tuple[Any, Any]:
        return _cast(X, input_type, "X").to(device), _cast(y, target_type, "y").to(device)

    return convert


def _types_to_try(model: Any, values: Any) -> list[Any]:
    """Return the types in which the model or its loss may want these values, the likeliest first."""
    if values.is_complex():
        return [values.dtype]
    float_type = next((weights.dtype for weights in model.parameters() if weights.is_floating_point()), torch.float32)
    if values.is_floating_point():
        return [float_type, torch.int64]
    return list(dict.fromkeys([values.dtype, torch.int64, float_type]))


def _input_type(model: Any, X: Any) -> Any:
    """Return the first type in which the model takes X."""
    reasons = {}
    for dtype in _types_to_try(model, X):
        try:
            with torch.no_grad():
                model(_cast(X, dtype, "X"))
            return dtype
        except InputError:  # X has fractions, so it holds no indices.
            continue
        except _REJECTIONS as error:
            reasons[dtype] = str(error).partition("\n")[0]
    tried = " ".join(f"As {dtype}: {reason.rstrip('.')}." for dtype, reason in reasons.items())
    raise InputError(f"The model does not take load_data's X, whose rows have shape {tuple(X.shape[1:])}. {tried}")


def _target_type(model: Any, criterion: Callable[[Any, Any], Any], X: Any, input_type: Any, y: Any) -> Any:
    """Return the first type in which the loss takes y. The trial's gradients are cleared."""
    candidates = _types_to_try(model, y)
    target_type = candidates[0]  # If none will do, the loss gives its own reason later.
    for dtype in candidates:
        with suppress(Exception):
            loss = criterion(model(X.to(input_type)), _cast(y, dtype, "y"))
            loss.backward()  # Some losses object only on the way back.
            target_type = dtype
            break
    model.zero_grad()
    return target_type


def _cast(values: Any, dtype: Any, name: str) -> Any:
    """Return the values in another type, but refuse to cut a fraction off."""
    cast = values.to(dtype)
    if values.is_floating_point() and not cast.is_floating_point() and not (cast == values).all():
        raise InputError(f"load_data's {name} must hold indices, but has a fraction or a missing value.")
    return cast


def _tensor(values: Any, name: str) -> Any:
    """Return an array, a sparse matrix, a frame or a series as a tensor. `name` is for the error."""
    if torch.is_tensor(values):
        return values
    if hasattr(values, "toarray"):  # scikit-learn's encoders give sparse matrices
        values = values.toarray()
    if hasattr(values, "iloc") and values.ndim == 2:  # as a whole, a frame of mixed types is an array of objects
        columns = [_numbers(cells, f"Column {quoted(str(column))} of {name}") for column, cells in values.items()]
        values = np.column_stack(columns) if columns else values
    array = _numbers(values, name)
    dtype: type
    if array.dtype.kind != "f":
        dtype = np.int64
    elif array.itemsize <= 4:
        dtype = np.float32
    else:
        dtype = np.float64
    return torch.from_numpy(np.array(array, dtype, order="C"))


def _numbers(values: Any, name: str) -> np.ndarray:
    """Return the values as a numeric array, or raise an error that quotes none of them."""
    with suppress(TypeError, ValueError):  # their text would quote a cell
        array = np.asarray(values)
        if array.dtype == object:
            cells = values.to_numpy(object, na_value=np.nan) if hasattr(values, "iloc") else array
            array = np.array(cells.tolist())
        if array.dtype == object:
            array = array.astype(np.float64)
        if array.dtype.kind in "biuf":
            return array
    raise InputError(
        f"{name} from load_data does not hold numbers alone. Encode it the same way at every site, or leave it out."
    )
