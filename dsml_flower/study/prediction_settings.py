"""What `--metric` and `--threshold` can say. `--help` imports this, so it stays light."""

import math
from typing import NamedTuple

from dsml_flower.families import family_named
from dsml_flower.report.scores import LOSSES, Measured
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import nearest

OF_PROBABILITIES = ("log_loss", "brier")
_OTHER_NAMES = {"roc_auc": "auc", "deviance": "mean_deviance", "brier_score": "brier"}


class Target(NamedTuple):
    """A threshold that is to be found: the one at which the sensitivity or the specificity reaches a share."""

    measure: str
    share: float


def metric_named(name: str, family: str | None) -> str:
    """Return the family's metric that the user means by this name."""
    known = family_named(family).metrics
    key = name.lower().replace("-", "_")
    key = _OTHER_NAMES.get(key, key)
    if key not in known:
        raise InputError(f"⟦metric⟧ takes one of: {', '.join(known)}.{nearest(key, known)}")
    return key


def threshold_of(given: float | str) -> float | Target:
    """Read a threshold, which is a number or a target such as "sensitivity=0.9"."""
    measure, equals_sign, number = str(given).rpartition("=")
    measure = measure.strip()
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not equals_sign and math.isfinite(value):
        return value
    if measure in ("sensitivity", "specificity") and 0 < value <= 1:
        return Target(measure, value)
    raise InputError("⟦threshold⟧ takes a number, or a share to reach, as in sensitivity=0.9 or specificity=0.9.")


def merit(scores: Measured, metric: str) -> tuple[float, float]:
    """Return a key by which a better model sorts higher.

    The AUC breaks a tie, as among models that all never predict a rare class.
    """
    value = scores.of(metric)
    tie_breaker = scores.of("auc") or 0
    if value is None:
        return -math.inf, tie_breaker
    if metric in LOSSES:
        return -value, tie_breaker
    return value, tie_breaker
