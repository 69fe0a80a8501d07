"""An estimator's fit with `epsilon`. Its rows go to the study as they are, since nothing may be learnt from them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dsml_flower.api.estimators.rows import LABEL
from dsml_flower.support.errors import InputError

Range = tuple[float, float]
StatedBounds = Mapping[str, Range] | Range | None
StatedLevels = Mapping[str, Sequence[Any]] | None


def frame_of(X: Any, y: np.ndarray) -> pd.DataFrame:
    """Return X and y as one table. The columns of an array are x0, x1 and so on, as scikit-learn calls them."""
    if hasattr(X, "columns"):
        frame = pd.DataFrame(X, columns=X.columns).rename(columns=str)
    else:
        frame = pd.DataFrame(X).infer_objects().add_prefix("x")
    return frame.assign(**{LABEL: y})


def bounds_by_column(bounds: StatedBounds, levels: StatedLevels, frame: pd.DataFrame) -> dict[str, Range]:
    """Return the bounds by column. One pair is for every column that has no levels."""
    if bounds is None or isinstance(bounds, Mapping):
        return dict(bounds or {})
    return {name: bounds for name in frame.columns if name != LABEL and name not in (levels or {})}


def require_epsilon_for(**settings: Any) -> None:
    """Refuse these settings in a fit without `epsilon`."""
    given = [name for name, value in settings.items() if value is not None]
    if given:
        raise InputError(f"Only a fit with epsilon takes {' and '.join(given)}.")
