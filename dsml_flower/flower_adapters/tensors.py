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
    X, y = _tensor(data[0], "X"), _tensor(data[1], "y")
    if X.shape[:1] != y.shape[:1]:
        raise InputError("load_data gave an X and a y of different lengths. Give one label for each row.")
    return torch.utils.data.TensorDataset(X, y)


def converter(model: Any, criterion: Callable[[Any, Any], Any], X: Any, y: Any) -> Callable[[Any, Any], Any]:
    """What turns a batch like this one into the model's input and the loss's target.

    Whole numbers may be measurements, or indices for an embedding or a class. Only a trial tells which.
    """
    device = next(model.parameters()).device
    real = next((weights.dtype for weights in model.parameters() if weights.is_floating_point()), torch.float32)

    def types_for(values: Any) -> list[Any]:
        return [real, torch.int64] if values.is_floating_point() else [values.dtype, torch.int64, real]

    X, y, reasons = X.to(device), y.to(device), {}
    for input_type in [X.dtype] if X.is_complex() else dict.fromkeys(types_for(X)):
        try:
            with torch.no_grad():
                model(_cast(X, input_type, "X"))
            break
        except InputError:
            continue
        except _REJECTIONS as error:
            reasons[input_type] = str(error).partition("\n")[0]
    else:
        tried = " ".join(f"As {kind}: {reason.rstrip('.')}." for kind, reason in reasons.items())
        raise InputError(f"The model does not take load_data's X, whose rows have shape {tuple(X.shape[1:])}. {tried}")
    target_types = [y.dtype] if y.is_complex() else types_for(y)
    target_type = target_types[0]  # if none will do, the loss gives its own reason
    for kind in dict.fromkeys(target_types):
        with suppress(Exception):
            criterion(
                model(X.to(input_type)), _cast(y, kind, "y")
            ).backward()  # some losses object only on the way back
            target_type = kind
            break
    model.zero_grad()
    return lambda X, y: (_cast(X, input_type, "X").to(device), _cast(y, target_type, "y").to(device))


def _cast(values: Any, kind: Any, name: str) -> Any:
    cast = values.to(kind)
    if values.is_floating_point() and not cast.is_floating_point() and not (cast == values).all():
        raise InputError(f"load_data's {name} must hold indices, but has a fraction or a missing value.")
    return cast


def _tensor(values: Any, name: str) -> Any:
    if torch.is_tensor(values):
        return values
    if hasattr(values, "toarray"):  # scikit-learn's encoders give sparse matrices
        values = values.toarray()
    if hasattr(values, "iloc") and values.ndim == 2:  # as a whole, a frame of mixed types is an array of objects
        columns = [_numbers(cells, f"Column {quoted(str(column))} of {name}") for column, cells in values.items()]
        values = np.column_stack(columns) if columns else values
    array = _numbers(values, name)
    kind = np.int64 if array.dtype.kind != "f" else np.float32 if array.itemsize <= 4 else np.float64
    return torch.from_numpy(np.array(array, kind, order="C"))


def _numbers(values: Any, name: str) -> np.ndarray:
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
