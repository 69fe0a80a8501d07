"""What weights change in a study's schema: those of classes, and those of rows."""

from dataclasses import replace

import numpy as np

from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.total_messages import SumWeightedMoments, WeightedMoments
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed
from dsml_flower.tables.class_weights import weights_by_class
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.schema import Schema

PARTLY_COUNTED = (
    "Some sites withheld their counts of a class (min-group-rows), so the class weights come from the other rows."
)
_MIN_VARIANCE = 1e-12  # of a standardised column. With less, the weighted rows are all alike


def balanced(schema: Schema, class_sizes: dict[str, float]) -> Schema:
    """Return the schema with class weights that make the classes count equally. One without rows takes no part."""
    assert isinstance(schema.outcome, Classes)
    sizes = np.array([class_sizes.get(name, 0) for name in schema.outcome.names], float)
    n_present = np.count_nonzero(sizes)
    if n_present < 2:
        withheld = [name for name in schema.outcome.names if not class_sizes.get(name)]
        raise InputError(
            f"⟦class_weight⟧ needs the rows of each class, and the sites withheld those of {listed(withheld)} "
            "(min-group-rows). Sites whose min-sites-in-total is 3 or more can give them as a masked total."
        )
    # This is scikit-learn's "balanced": n_rows / (n_classes * rows of the class).
    weights = np.divide(sizes.sum() / n_present, sizes, out=np.ones(len(sizes)), where=sizes > 0)
    return replace(schema, outcome=replace(schema.outcome, weights=tuple(weights.tolist())))


def with_given_weights(schema: Schema, *, of_all_rows: bool) -> Schema:
    """Return the schema with the class weights that the study lists."""
    assert isinstance(schema.outcome, Classes)
    weights = weights_by_class(schema.options, schema.outcome.names, of_all_rows=of_all_rows)
    return replace(schema, outcome=replace(schema.outcome, weights=weights))


def scaling_needs_weights(needs: Needs, options: ColumnOptions) -> bool:
    """Return whether a fit's columns must be scaled by weighted moments, which takes a trip.

    An unpenalised fit of complete rows is the same on any scale.
    """
    is_same_on_any_scale = needs.is_scale_free and options.complete_cases
    return options.weights is not None and not is_same_on_any_scale


def with_weighted_moments(sites: Federation) -> Schema:
    """Return the schema with the means and scales that repeating each row by its weight would give."""
    total = sites.total(SumWeightedMoments())
    numeric = [feature for feature in sites.design.features if feature.levels is None]
    rescaled = {feature.name: _rescaled(feature, total, index) for index, feature in enumerate(numeric)}
    features = tuple(rescaled.get(feature.name, feature) for feature in sites.design.features)
    return replace(sites.schema, design=replace(sites.design, features=features))


def _rescaled(feature: Feature, total: WeightedMoments, index: int) -> Feature:
    """Return the feature with its weighted mean and scale. `index` is its position among the numeric ones."""
    present_weight = float(total.present_weights[index])
    if present_weight <= 0 or feature.constant:
        return feature
    # The sums are of values that were standardised without weights, so the results are converted back at the end.
    value_sum = float(total.value_sums[index])
    squares_about_mean = float(total.value_squares[index]) - value_sum**2 / present_weight
    variance = squares_about_mean / float(total.all_weights[index])
    if variance <= _MIN_VARIANCE:
        return feature
    mean = feature.mean + feature.scale * value_sum / present_weight
    return replace(feature, mean=mean, scale=feature.scale * variance**0.5)
