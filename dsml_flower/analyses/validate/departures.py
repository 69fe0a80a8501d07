"""How the sites' columns depart from those that a saved model was trained on."""

from collections.abc import Iterator, Mapping

import numpy as np

from dsml_flower.models.model import Model
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.checks.units import apart
from dsml_flower.tables.design import Design, Feature, level_indices
from dsml_flower.tables.names import column_key


def departures(model: Model, agreed: Design, summaries: Mapping[str, Summary]) -> Iterator[str]:
    """Warnings of columns that are unlike the training rows'. A masked study knows only all sites' together."""
    held, design = {column_key(one.name): one for one in agreed.features}, model._schema.design
    for feature in design.predictors:
        name, found = quoted(feature.name), held.get(column_key(feature.name))
        if found is None:
            yield f"No site has values of {name}, so every row is scored as if it were missing."
        elif feature.levels is None:
            yield from _other_unit(feature, found, summaries)
        elif not feature.other_level:
            places = level_indices(model._schema.options, feature.name, found.levels or (), feature.levels, -1)
            if unseen := [level for level, at in zip(found.levels or (), places, strict=True) if at < 0]:
                taken = f"none of {listed(feature.levels)}" if feature.stand_in is None else quoted(feature.stand_in)
                yield (
                    f"Column {name} holds {listed(unseen)}, which the model has never seen and takes as "
                    f"{taken}. If they mean the same, use ⟦recode=COL:OLD=NEW⟧."
                )


def _other_unit(feature: Feature, found: Feature, summaries: Mapping[str, Summary]) -> Iterator[str]:
    own = {
        f"site {quoted(site)}": (column.mean, np.sqrt(column.squares / column.present))
        for site, summary in summaries.items()
        for column in summary.columns
        if column_key(column.name) == column_key(feature.name) and column.mean is not None and column.present >= 5
    }
    for where, (mean, spread) in (own or {"the sites": (found.mean, found.scale * (not found.constant))}).items():
        if not feature.constant and apart(np.array([mean, feature.mean]), np.array([spread, feature.scale])):
            yield (
                f"Column {quoted(feature.name)} averages {mean:.4g} at {where}, and {feature.mean:.4g} in the model's "
                "training rows. Is the unit different, or does a code stand for missing (⟦missing⟧)?"
            )
