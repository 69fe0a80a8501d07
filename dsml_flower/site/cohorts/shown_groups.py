"""Which groups of a study may have figures of their own, given those that had some in the studies before it.

disclosure/one_apart.py says why. The verdict is stored with the study, so that a site always gives the same reply.
"""

from collections.abc import Sequence
from dataclasses import replace

from dsml_flower.disclosure.one_apart import NOT_ONE_APART, Checksums
from dsml_flower.families.likelihoods.spells import EVENT
from dsml_flower.site.cohorts.hearing import Figures, Hearing
from dsml_flower.site.cohorts.memory import Groups, Shown, StudyRecord
from dsml_flower.tables.formula.strata import strata_features


def with_shown_groups(record: StudyRecord, hearing: Hearing, total: Figures | None) -> StudyRecord:
    """Return the record with the verdict on its groups, once the hearing has all of them."""
    detail = hearing.detail
    is_description = hearing.rows.header.options.describing
    if record.shown is not None or detail is None or not (detail.by_term or is_description):
        return record
    earlier = [
        other.shown
        for other in sorted(hearing.studies.values(), key=lambda other: other.study)
        if other.shown is not None and other.progress != "stopped"
    ]
    comparisons = [(hearing.site_figures, [shown.at_site for shown in earlier])]
    if total is not None:  # The site's own rows stand in only where no total is known.
        comparisons = [
            (total, [shown.in_total for shown in earlier if shown.in_total is not None]),
            (hearing.site_figures, [shown.at_site for shown in earlier if shown.in_total is None]),
        ]
    terms: set[str] = set()
    withholds_hazards = False
    if not is_description:  # What it shows is for the rules on Table 1 to say.
        for figures, groups in comparisons:
            terms |= _terms_one_apart(hearing, figures, groups)
            withholds_hazards |= _hazards_are_one_apart(hearing, figures, groups)

    def groups_in(figures: Figures) -> Groups:
        by_term = _levels_by_term(hearing, figures)
        levels = [level for term, of_term in by_term.items() if term not in terms for level in of_term]
        all_rows = NOT_ONE_APART.known_by(figures.checksums[0])
        return Groups((all_rows, *levels), () if withholds_hazards else _behind_hazards(hearing, figures))

    in_total = None if total is None else groups_in(total)
    shown = Shown(groups_in(hearing.site_figures), in_total, tuple(sorted(terms)), withholds_hazards)
    return replace(record, shown=shown)


def _terms_one_apart(hearing: Hearing, figures: Figures, earlier: Sequence[Groups]) -> set[str]:
    shown = list(dict.fromkeys(level for groups in reversed(earlier) for level in groups.counted))[::-1]
    by_term = _levels_by_term(hearing, figures)
    return {term for term, levels in by_term.items() if NOT_ONE_APART.withholds(levels, shown)}


def _hazards_are_one_apart(hearing: Hearing, figures: Figures, earlier: Sequence[Groups]) -> bool:
    shown = list(dict.fromkeys(group for groups in reversed(earlier) for group in groups.behind_hazards))[::-1]
    return NOT_ONE_APART.withholds(_behind_hazards(hearing, figures), shown)


def _groups_by_division(hearing: Hearing, figures: Figures) -> dict[str, list[Checksums]]:
    by_division: dict[str, list[Checksums]] = {}
    for reading, checksums in zip(hearing.sets.readings, figures.reading_checksums, strict=True):
        if reading.is_group:
            by_division.setdefault(reading.name, []).append(NOT_ONE_APART.known_by(checksums))
    return by_division


def _levels_by_term(hearing: Hearing, figures: Figures) -> dict[str, list[Checksums]]:
    """Return the levels of each single column that have patients, but not the classes of a model's outcome."""
    schema = hearing.rows.schema
    features = schema.design.features if schema.options.describing else schema.design.predictors
    names = {feature.name for feature in features}
    by_division = _groups_by_division(hearing, figures)
    return {name: list(filter(any, levels)) for name, levels in by_division.items() if name in names}


def _behind_hazards(hearing: Hearing, figures: Figures) -> tuple[Checksums, ...]:
    """Return a survival model's patients with an event, and those of each stratum."""
    schema = hearing.rows.schema
    if schema.options.describing or not schema.family.has_baseline_hazard:
        return ()
    by_division = _groups_by_division(hearing, figures)
    all_rows = NOT_ONE_APART.known_by(figures.checksums[0])
    strata = [level for feature in strata_features(schema) for level in by_division.get(feature.name, ())]
    return tuple(filter(any, [by_division[schema.outcome.column][EVENT], *(strata or [all_rows])]))
