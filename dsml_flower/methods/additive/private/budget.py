"""The trips of a private additive model, and the share of the study's rho that each total gets."""

from typing import NamedTuple

CENSUS = {"patients": 0.003, "columns": 0.04, "outcome": 0.012}  # in each of two trips
N_CENSUS_TRIPS = 2
FIRST_OVERLAP = 0.01
# These two are for an outcome that is a number. With classes, they go to the gradients.
SIZES = 0.008  # in each stage
EXCESS = 0.03


class Stage(NamedTuple):
    """Some steps with the same weights for the columns. The first also measures the curvature and the overlap."""

    n_steps: int
    gradients: float  # its part of what is left for them
    curvature: float
    overlap: float
    memory: float  # At each step, the earlier gradients keep so much of their weight.


# The early steps only have to get near, and are soon forgotten. The last are pooled, and get most of the budget.
FIRST_GRADIENT = 0.03  # at a flat model, of what is left for the gradients
STAGES = (
    Stage(n_steps=4, gradients=0.10, curvature=0.01, overlap=0.01, memory=0.55),
    Stage(n_steps=5, gradients=0.22, curvature=0.02, overlap=0.01, memory=0.8),
    Stage(n_steps=9, gradients=0.65, curvature=0.03, overlap=0.015, memory=0.98),
)


def left_for_gradients(has_classes: bool) -> float:
    spent = N_CENSUS_TRIPS * sum(CENSUS.values()) + FIRST_OVERLAP
    spent += sum(stage.curvature + stage.overlap for stage in STAGES)
    if not has_classes:
        spent += len(STAGES) * SIZES + EXCESS
    return 1 - spent
