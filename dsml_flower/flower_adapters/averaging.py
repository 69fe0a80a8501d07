"""The average of models that are known only as named arrays. A *layout* is their names, shapes and kinds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from flwr.app import Array, ArrayRecord

from dsml_flower.support.errors import RunError
from dsml_flower.support.text import quoted

_NUMERIC_KINDS = "biufc"  # NumPy's codes for boolean, integer, unsigned, floating and complex.


class _ArrayForm(NamedTuple):
    name: str
    shape: tuple[int, ...]
    is_numeric: bool


Layout = frozenset[_ArrayForm]


def misfits(models: Mapping[str, ArrayRecord], start: ArrayRecord) -> dict[str, str]:
    """Return the cause for each site whose arrays cannot be averaged with the others'.

    Names and shapes must be those that were sent out or, if no site has those, the ones that most sites have.
    """
    layouts = {site: _layout(model) for site, model in models.items()}
    usual = _layout(start)
    if usual not in layouts.values():
        usual, _ = Counter(layouts.values()).most_common(1)[0]
    return {site: _why_misfit(layout, usual) for site, layout in layouts.items() if layout != usual}


def _why_misfit(layout: Layout, usual: Layout) -> str:
    """Describe the first array, by name, in which two layouts differ."""
    name = min(layout ^ usual).name
    shape = _shape_in(layout, name)
    usual_shape = _shape_in(usual, name)
    difference = "is not of the others' type" if shape == usual_shape else f"has the shape {shape}, not {usual_shape}"
    return f"its array {quoted(name)} {difference}, so it cannot be averaged. Give all sites one model."


def _shape_in(layout: Layout, name: str) -> tuple[int, ...] | str:
    shapes = {array.name: array.shape for array in layout}
    return shapes.get(name, "missing")


def average(models: Sequence[ArrayRecord], weights: Sequence[float]) -> ArrayRecord:
    """Return the weighted mean of the models. Each array keeps its type, so an integer buffer is rounded."""
    if not sum(weights):
        raise RunError("Every site reported 0 examples, so there is nothing to average.")
    mean = ArrayRecord()
    for name, first in models[0].items():
        arrays = (model[name].numpy() for model in models)
        dtype = np.result_type(*(model[name].dtype for model in models))
        if dtype.kind not in _NUMERIC_KINDS:
            if any(not np.array_equal(array, first.numpy()) for array in arrays):
                raise RunError(f"The array {quoted(name)} is not numeric and differs between sites: it has no average.")
            mean[name] = first
            continue
        wide_dtype = np.result_type(dtype, np.float64)
        weighted_sum = sum(weight * array.astype(wide_dtype) for weight, array in zip(weights, arrays, strict=True))
        values = weighted_sum / sum(weights)
        mean[name] = Array(np.asarray(values if dtype.kind in "fc" else np.rint(values), dtype))
    return mean


def _layout(model: ArrayRecord) -> Layout:
    return frozenset(
        _ArrayForm(name, tuple(array.shape), np.dtype(array.dtype).kind in _NUMERIC_KINDS)
        for name, array in model.items()
    )
