"""What is reported of ⟦effect⟧."""

from typing import Literal, NamedTuple

Measure = Literal["mean", "difference", "ratio"]
Quantity = Literal["risk", "rate", "mean"]


class Output(NamedTuple):
    """What is predicted of each patient, where the model predicts several things."""

    outcome: str | None = None  # a class
    time: float | None = None


class Effect(NamedTuple):
    """One figure with its 95% interval. Without an estimate it is withheld, or else not estimable."""

    output: Output
    level: str
    measure: Measure
    estimate: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None  # of a difference or a ratio
    withheld: bool = False
