"""The coordinator's counts at each level, as the rules let a report give them."""

from collections.abc import Iterator

import numpy as np

from dsml_flower.disclosure.level_counts import ROUNDED_LEVELS
from dsml_flower.methods.regression.levels.columns import features_with_levels, levels_of
from dsml_flower.methods.regression.levels.contents import CountsByLevel, LevelCount
from dsml_flower.methods.regression.levels.messages import CompareHazards, CountLevels, kinds_of_patients
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.terms import Terms
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed
from dsml_flower.tables.feature import Feature

WAYS_OUT = "What may help: take exactly that study's rows (⟦cohort=DIR⟧), or impute the rows with gaps (⟦impute=20⟧)."


def min_cell_of(sites: Federation) -> int:
    """Return the fewest patients that may stand behind a figure of the total."""
    return 1 if sites.totals is None else sites.totals.min_cell


def count_levels(sites: Federation, settings: FitSettings) -> CountsByLevel | None:
    """Return the counts for the table of the final fit, in one trip. A model without levels takes none."""
    features = features_with_levels(sites.design)
    if not (sites.delivered and features):
        return None
    options = sites.schema.options
    min_cell = min_cell_of(sites)
    has_frequencies = options.weights is not None and settings.weight_unit is None and options.group is None
    by_frequency = has_frequencies and not ROUNDED_LEVELS.applies(min_cell)
    total = sites.evidence(CountLevels(features=tuple(feature.name for feature in features), by_frequency=by_frequency))
    rounded_by_sites = bool(total.sites[-1])
    is_weighted = by_frequency and not rounded_by_sites
    counts = np.rint(total.copies if is_weighted else total.counts)

    terms = Terms(sites.schema, profiled=True, references=settings.reference)
    levels: list[LevelCount] = []
    start = 0
    one_apart = tuple(feature.name for feature, n_sites in zip(features, total.one_apart, strict=True) if n_sites > 0)
    for feature in features:
        of_feature = slice(start, start + len(levels_of(feature)))
        is_withheld = (total.sites[of_feature] > 0) | (feature.name in one_apart)
        levels += _levels(feature, counts[of_feature], is_withheld, terms, min_cell)
        start = of_feature.stop
    return CountsByLevel(
        levels=levels,
        rounded_to=min_cell,
        rounded_by_sites=rounded_by_sites,
        ignores_weights=options.weights is not None and not is_weighted,
        one_apart=one_apart,
    )


def notes_on_levels(counts: CountsByLevel | None) -> list[Notice]:
    if counts is None or not counts.one_apart:
        return []
    return [
        Notice.general(
            f"The events at each level of {listed(counts.one_apart)} are withheld, with any standardised risk or plot "
            "over time: a level has the same patients as in an earlier study, but for one (min-group-rows). "
            f"{WAYS_OUT}"
        )
    ]


def _levels(
    feature: Feature, counts: np.ndarray, withheld_by_a_site: np.ndarray, terms: Terms, min_cell: int
) -> Iterator[LevelCount]:
    """Yield the counts at each level of one column."""
    outcome = terms.schema.outcome
    is_withheld = withheld_by_a_site
    if ROUNDED_LEVELS.applies(min_cell):
        is_withheld = ROUNDED_LEVELS.withheld(counts[:, : kinds_of_patients(terms.schema)], min_cell, is_withheld)
    shown = ROUNDED_LEVELS.rounded(counts, min_cell).astype(int).tolist()
    for index, level in enumerate(levels_of(feature)):
        patients, *by_outcome = shown[index]
        count = LevelCount(feature.name, level, is_number=feature.levels is None, patients=patients)
        if not by_outcome:
            yield count
        elif is_withheld[index]:
            yield count._replace(withheld=True)
        elif outcome.count > 2:
            yield count._replace(classes=dict(zip(outcome.names, by_outcome, strict=True)))
        else:  # The events are the last, unless the user has made the second class the reference.
            yield count._replace(events=by_outcome[0] if terms.base_class else by_outcome[-1])


def hazards_are_withheld(sites: Federation) -> bool:
    """Return whether the baseline hazard, less an earlier one, would show a patient's time. No fold's is ever shown."""
    return sites.delivered and bool(sites.evidence(CompareHazards()).one_apart[0] > 0)


def levels_of_few(sites: Federation, feature: Feature) -> np.ndarray:
    """Flag the levels whose outcomes would show a few patients, and those that cover for them. It takes a trip."""
    total = sites.evidence(CountLevels(features=(feature.name,), by_frequency=False))
    patients = np.rint(total.counts[:, : kinds_of_patients(sites.schema)])
    if sites.outcome.kind == "survival":  # A risk by some time does not show how few were never seen to have it.
        patients = patients[:, [0, -1]]
    # What a site has withheld matters only if the other sites have nobody with that outcome.
    is_unknown = (total.sites[:-1] > 0) & (patients == 0).any(axis=1)
    is_unknown |= total.one_apart[0] > 0
    return ROUNDED_LEVELS.withheld(patients, min_cell_of(sites), is_unknown)
