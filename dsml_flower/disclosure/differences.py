"""Whether sums and differences of a study's sets of patients and of earlier ones leave only a few patients.

This is query auditing (Chin and Özsoyoglu, 1982), for a few patients as for one. It needs only figures that can be
added over the sites, so thirty patients more at one site hide one more at another.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from dsml_flower.disclosure.checksums import patients_counted
from dsml_flower.disclosure.spans import ROUNDING, Combination, Projection, Span

# safe:      sums and differences of the safe sets leave no few patients, so whatever they make may be asked for again
# inner:     it is near another set of its own study, which is the business of the rules on one study
# near:      it is near earlier sets, and is remembered only if an operator lets it pass
Standing = Literal["safe", "inner", "near"]

_SLIGHT_COEFFICIENT = 0.25


class Sets(NamedTuple):
    """At one site, or added over the sites."""

    overlaps: np.ndarray  # the rows that each two of them share
    checksums: Sequence[np.ndarray]


class Difference(NamedTuple):
    """One that leaves a few patients."""

    combination: Combination
    patients: int  # at most


@dataclass
class Comparison:
    standings: dict[int, Standing] = field(default_factory=dict)  # of the new sets that are worth remembering
    near: dict[int, list[int]] = field(default_factory=dict)  # by new set, the earlier ones that it is near


def compare(sets: Sets, safe: Sequence[int], unsafe: Sequence[int], min_patients: int, is_model: bool) -> Comparison:
    """The earlier sets come first in `sets`, and each is either `safe` or `unsafe`. The rest are one study's."""
    first_new = len(safe) + len(unsafe)
    own_sets = Sets(sets.overlaps[first_new:, first_new:], sets.checksums[first_new:])
    apart, inner = ([first_new + place for place in places] for places in _sort_out(own_sets, min_patients, is_model))
    safe_span = Span(sets.overlaps, safe)
    whole_span = safe_span
    if unsafe or inner:
        whole_span = safe_span.copy()
        whole_span.extend(unsafe)
    comparison = Comparison()

    def note(new: int, difference: Difference) -> None:
        earlier = [int(place) for place in difference.combination.sets if place < first_new]
        comparison.standings[new] = "near" if earlier else "inner"
        if earlier:
            comparison.near[new] = earlier

    own_span = Span(sets.overlaps, [*apart, *inner]) if inner else None
    for new in inner:
        difference = _few_left(safe_span.project(new), sets, min_patients)
        if difference and own_span and not own_span.holds(difference.combination):
            note(new, difference)

    for new in apart:
        projection = safe_span.project(new)
        if projection.is_exact:
            continue
        difference = _few_left(projection, sets, min_patients)
        if difference is None and unsafe:
            difference = _few_left(whole_span.project(new), sets, min_patients)
        if difference is not None:
            note(new, difference)
            continue
        comparison.standings[new] = "safe"
        safe_span.extend([new])
        if whole_span is not safe_span:
            whole_span.extend([new])

    for new in inner:
        if new not in comparison.standings and not whole_span.project(new).is_exact:
            comparison.standings[new] = "inner"
            whole_span.extend([new])
    return comparison


def _sort_out(sets: Sets, min_patients: int, is_model: bool) -> tuple[list[int], list[int]]:
    """Of one study's sets, those that are well apart, and those that are near the larger of these.

    No figure is given of a set that is itself too small. No model is given that has such a set, or whose sets leave a
    single patient. The sets that are at fault are then passed over, so that the model can be mended either way.
    """
    largest_first = np.argsort(-sets.overlaps.diagonal(), kind="stable").tolist()
    span = Span(sets.overlaps)
    inner: dict[int, Difference] = {}
    has_small_set = False
    for place in largest_first:
        if _patients_if_few(Combination(np.array([place]), np.array([1])), sets, min_patients):
            has_small_set = True
            continue
        difference = _few_left(span.project(place), sets, min_patients)
        if difference is None:
            span.extend([place])
        else:
            inner[place] = difference
    at_fault = set[int]()
    for difference in inner.values():
        if is_model and (has_small_set or difference.patients == 1):
            at_fault.update(difference.combination.sets.tolist())
    at_fault.discard(0)  # all the study's rows, whose means are asked for before any model
    return [place for place in span.basis if place not in at_fault], [place for place in inner if place not in at_fault]


def _few_left(projection: Projection, sets: Sets, min_patients: int) -> Difference | None:
    if projection.is_exact:
        return None
    for combination in projection.differences(most_rows=min_patients - 1):
        patients = _patients_if_few(combination, sets, min_patients)
        if patients:
            return Difference(combination, patients)
    if projection.squared_distance < 1 - ROUNDING:
        # Where the sets are nearly as many as the patients, fractions of them can single one out.
        coefficients = projection.span.coefficients_of(projection.coordinates)
        used = np.flatnonzero(np.abs(coefficients) >= min(_SLIGHT_COEFFICIENT, np.abs(coefficients).max()))
        places = np.append(np.array(projection.span.basis)[used], projection.target)
        return Difference(Combination(places, np.append(-coefficients[used], 1)), min_patients - 1)
    return None


def _patients_if_few(combination: Combination, sets: Sets, min_patients: int) -> int:
    """Nought if it leaves none, or enough."""
    checksums = [sets.checksums[place] for place in combination.sets]
    length = min(map(len, checksums))  # an earlier study may have been under a laxer policy
    patients = patients_counted(combination.times @ np.array([line[:length] for line in checksums]))
    if patients is None:
        patients = round(combination.squared_length(sets.overlaps))
    return patients if patients < min_patients else 0
