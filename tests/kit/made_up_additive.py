"""An additive model of the columns of `kit.hospitals.patients`, whose values are made up and not fitted."""

import numpy as np

from dsml_flower.methods.additive.grid import Cuts, Grid, Pair
from dsml_flower.methods.additive.predictor import AdditivePredictor
from dsml_flower.models.model import Model
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.schema import Schema

NO_EDGES = np.empty(0)
NO_SLOTS = np.empty(0, np.int64)
FEATURES = (
    Feature(name="age", mean=60, scale=10),
    Feature(name="dose", had_gaps=True),
    Feature(name="ward", levels=("east", "north", "west")),
)
GRID = Grid(
    columns=(
        Cuts("age", np.array([50.2, 60.9]), NO_SLOTS, gap_cell=1),
        Cuts("dose", np.array([0.0]), NO_SLOTS, gap_cell=2),
        Cuts("ward", NO_EDGES, np.array([0, 0, 1]), gap_cell=0),
    ),
    pairs=(Pair(0, 2, np.array([0, 0, 1]), np.array([0, 1]), np.array([[0, 1], [2, 2]])),),
)
AGE, DOSE, WARD, AGE_WITH_WARD = [-1, 0, 1.5], [0.5, -0.25, 2], [-0.125, 0.75], [0.0625, -4, 8]
INTERCEPT = -0.5


def made_up_model(classes=("no", "yes")):
    """With more than two classes, each has the same values in another order."""
    values = np.concatenate([AGE, DOSE, WARD, AGE_WITH_WARD])
    n_functions = 1 if len(classes) == 2 else len(classes)
    by_function = np.column_stack([np.roll(values, shift) for shift in range(n_functions)])
    schema = Schema(
        outcome=Classes(kind="classes", column="label", names=classes, as_text=True),
        design=Design(features=FEATURES, order=("age", "dose", "ward"), variance=1.0),
        options=ColumnOptions(label="label"),
    )
    return Model(schema, AdditivePredictor(GRID, by_function, INTERCEPT * np.arange(1, n_functions + 1)))
