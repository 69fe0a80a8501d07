"""The average of opaque models."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from flwr.app import Array, ArrayRecord

from dsml_flower.support.errors import RunError
from dsml_flower.support.text import quoted

Layout = frozenset[tuple[str, tuple[int, ...], bool]]


def misfits(models: Mapping[str, ArrayRecord], start: ArrayRecord) -> dict[str, str]:
    """The sites whose arrays differ in name or shape from those sent out or, failing any such site, from most."""
    layouts = {site: _layout(model) for site, model in models.items()}
    usual = _layout(start) if _layout(start) in layouts.values() else Counter(layouts.values()).most_common(1)[0][0]
    causes = {}
    for site, layout in layouts.items():
        if layout != usual:
            name = min(layout ^ usual)[0]
            theirs, ours = ({key: shape for key, shape, _ in one}.get(name, "missing") for one in (layout, usual))
            difference = "is not of the others' type" if theirs == ours else f"has the shape {theirs}, not {ours}"
            causes[site] = f"its array {quoted(name)} {difference}, so it cannot be averaged. Give all sites one model."
    return causes


def average(models: Sequence[ArrayRecord], weights: Sequence[float]) -> ArrayRecord:
    """Each array keeps its type: an integer buffer, such as a batch count, is rounded."""
    if not sum(weights):
        raise RunError("Every site reported 0 examples, so there is nothing to average.")
    mean = ArrayRecord()
    for name, first in models[0].items():
        arrays = (model[name].numpy() for model in models)
        dtype = np.result_type(*(model[name].dtype for model in models))
        if dtype.kind not in "biufc":
            if any(not np.array_equal(array, first.numpy()) for array in arrays):
                raise RunError(f"The array {quoted(name)} is not numeric and differs between sites: it has no average.")
            mean[name] = first
            continue
        wide = np.result_type(dtype, np.float64)
        total = sum(weight * array.astype(wide) for weight, array in zip(weights, arrays, strict=True)) / sum(weights)
        mean[name] = Array(np.asarray(total if dtype.kind in "fc" else np.rint(total), dtype))
    return mean


def _layout(model: ArrayRecord) -> Layout:
    return frozenset((name, tuple(array.shape), np.dtype(array.dtype).kind in "biufc") for name, array in model.items())
