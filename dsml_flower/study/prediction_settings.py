"""What `--metric` and `--threshold` can say. `--help` imports this, so it stays light."""

import math
from contextlib import suppress
from typing import NamedTuple

from dsml_flower.families import family_named
from dsml_flower.report.contents import LOSSES, Measured
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import nearest

OF_PROBABILITIES = ("log_loss", "brier")
_OTHER_NAMES = {"roc_auc": "auc", "deviance": "mean_deviance", "brier_score": "brier"}


class Target(NamedTuple):
    """A threshold that is to be found."""

    measure: str
    share: float


def metric_named(name: str, family: str | None) -> str:
    known = family_named(family).metrics
    key = name.lower().replace("-", "_")
    key = _OTHER_NAMES.get(key, key)
    if key not in known:
        raise InputError(f"⟦metric⟧ takes one of: {', '.join(known)}.{nearest(key, known)}")
    return key


def threshold_of(given: float | str) -> float | Target:
    measure, equals, number = str(given).rpartition("=")
    with suppress(ValueError):
        if not equals and math.isfinite(value := float(number)):
            return value
        if measure.strip() in ("sensitivity", "specificity") and 0 < (value := float(number)) <= 1:
            return Target(measure.strip(), value)
    raise InputError("⟦threshold⟧ takes a number, or a share to reach, as in sensitivity=0.9 or specificity=0.9.")


def merit(scores: Measured, metric: str) -> tuple[float, float]:
    """Higher is better. The AUC breaks a tie, as among models that all never predict a rare class."""
    value = scores.of(metric)
    return -math.inf if value is None else -value if metric in LOSSES else value, scores.of("auc") or 0
