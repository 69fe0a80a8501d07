"""How the sites' columns depart from those that a saved model was trained on."""

from collections.abc import Iterator, Mapping

import numpy as np

from dsml_flower.models.model import Model
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, quoted, sites_named
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.checks.units import apart
from dsml_flower.tables.design import Design, level_indices
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.names import column_key

_MIN_VALUES = 5  # With fewer, a site's mean says too little.


def departures(model: Model, agreed: Design, summaries: Mapping[str, Summary]) -> Iterator[Notice]:
    """Yield a warning for each column that is unlike the training rows'.

    A masked study has no `summaries`, and knows only the `agreed` columns of all sites together.
    """
    agreed_by_key = {column_key(feature.name): feature for feature in agreed.features}
    for trained in model._schema.design.predictors:
        at_sites = agreed_by_key.get(column_key(trained.name))
        if at_sites is None:
            yield Notice.general(
                f"No site has values of {quoted(trained.name)}, so every row is scored as if it were missing."
            )
        elif trained.levels is None:
            yield from _other_unit(trained, at_sites, summaries)
        elif not trained.other_level:
            yield from _unseen_levels(model, trained, at_sites)


def _unseen_levels(model: Model, trained: Feature, at_sites: Feature) -> Iterator[Notice]:
    """Yield a warning if the sites have levels of a category that the training rows did not."""
    known = trained.levels or ()
    levels = at_sites.levels or ()
    indices = level_indices(model._schema.options, trained.name, levels, known, -1)
    unseen = [level for level, index in zip(levels, indices, strict=True) if index < 0]
    if unseen:
        taken_as = f"none of {listed(known)}" if trained.stand_in is None else quoted(trained.stand_in)
        yield Notice.general(
            f"Column {quoted(trained.name)} holds {listed(unseen)}, which the model has never seen and takes as "
            f"{taken_as}. If they mean the same, use ⟦recode=COL:OLD=NEW⟧."
        )


def _other_unit(trained: Feature, at_sites: Feature, summaries: Mapping[str, Summary]) -> Iterator[Notice]:
    """Yield a warning for each site at which a number's mean is far from the training rows'."""
    if trained.constant:
        return
    moments: dict[str | None, tuple[float, float]] = dict(_moments_by_site(trained.name, summaries).items())
    if not moments:
        # No site's own mean is known, so the mean over all sites is compared. Its key is None.
        moments = {None: (at_sites.mean, 0.0 if at_sites.constant else at_sites.scale)}
    for site, (mean, spread) in moments.items():
        if apart(np.array([mean, trained.mean]), np.array([spread, trained.scale])):
            sites = [] if site is None else [site]
            place = sites_named(sites) if sites else "the sites"
            yield Notice.about(
                sites,
                f"Column {quoted(trained.name)} averages {mean:.4g} at {place}, and {trained.mean:.4g} in the "
                "model's training rows. Is the unit different, or does a code stand for missing (⟦missing⟧)?",
            )


def _moments_by_site(name: str, summaries: Mapping[str, Summary]) -> dict[str, tuple[float, float]]:
    """Return a column's mean and standard deviation at each site that has enough values of it."""
    moments = {}
    for site, summary in summaries.items():
        for column in summary.columns:
            is_wanted = column_key(column.name) == column_key(name)
            if is_wanted and column.mean is not None and column.present >= _MIN_VALUES:
                moments[site] = (column.mean, np.sqrt(column.squares / column.present))
    return moments
