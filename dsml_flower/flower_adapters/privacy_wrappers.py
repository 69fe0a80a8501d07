"""What Flower's differential-privacy wrappers assume, and do not check."""

from collections.abc import Mapping

import numpy as np
from flwr.app import ArrayRecord

from dsml_flower.protocol.wire import from_record
from dsml_flower.support.text import listed

CLIPPING_NORM = "clipping_norm"  # in the config, from a wrapper that leaves the clipping to the sites
_ROUNDING = 1.01  # A clipped update may exceed its norm by this factor, as float32 and SecAgg+ round it.


def doubts(start: ArrayRecord, weighted: bool) -> list[str]:
    """Return a warning for each assumption of the wrappers that this model or its weighting breaks."""
    warnings = []
    if weighted:
        warnings.append(
            "Flower's differential-privacy wrappers size their noise for sites of equal weight, so a larger site gets "
            "less protection than they state. Use OneShotSGD(weighted=False)."
        )
    integer_arrays = [name for name, array in from_record(start).items() if array.dtype.kind != "f"]
    if integer_arrays:
        warnings.append(
            f"Flower counts the integer arrays {listed(integer_arrays)} in an update's norm, so clipping may shrink "
            "the weights' update to nothing. Leave them out of the model; in place of BatchNorm, use GroupNorm."
        )
    return warnings


def unclipped(models: Mapping[str, ArrayRecord], start: ArrayRecord, norm: float) -> dict[str, str]:
    """Return the cause for each site whose update exceeds the norm that the wrapper's noise is sized for."""
    before = {name: array for name, array in from_record(start).items() if array.dtype.kind == "f"}
    cause = (
        "its update was not clipped, so the wrapper's noise would not hide it. Give it fixedclipping_mod or "
        "adaptiveclipping_mod: on your own train handler, or in add_handlers(mods=[...])."
    )

    def update_norm(model: ArrayRecord) -> float:
        after = from_record(model)
        if any(name not in after or after[name].shape != array.shape for name, array in before.items()):
            return np.inf
        norms = [np.linalg.norm(after[name].astype(float) - before[name]) for name in before]
        return float(np.linalg.norm(norms))

    return {site: cause for site, model in models.items() if update_norm(model) > _ROUNDING * norm}
