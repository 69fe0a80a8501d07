"""Whether sums and differences of a study's sets of patients and of earlier ones leave only a few patients.

This is query auditing (Chin and Özsoyoglu, 1982), for a few patients as for one. It needs only figures that can be
added over the sites, so thirty patients more at one site hide one more at another.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from dsml_flower.disclosure.checksums import patients_counted
from dsml_flower.disclosure.cohort_sets import Role
from dsml_flower.disclosure.covering import covering_rank
from dsml_flower.disclosure.spans import ROUNDING, Combination, Projection, Span

# safe:      sums and differences of the safe sets leave no few patients, so whatever they make may be asked for again
# inner:     it is near another set of its own study, which is the business of the rules on one study
# near:      it is near earlier sets, and is remembered only if an operator lets it pass
# adjusted:  it is a level of an adjusted model, and with all the other sets it leaves no single patient
Standing = Literal["safe", "inner", "near", "adjusted"]
StudyKind = Literal["description", "model", "scoring"]

_SLIGHT_COEFFICIENT = 0.25
_MORE_THAN_ONE = 2


class Sets(NamedTuple):
    """The figures of some sets of patients, at one site or added over the sites."""

    overlaps: np.ndarray  # the rows that each two of them share
    checksums: Sequence[np.ndarray]
    roles: Mapping[int, Role] = {}  # by place, of the new study's sets

    def at(self, places: Sequence[int]) -> "Sets":
        roles = {line: self.roles[place] for line, place in enumerate(places) if place in self.roles}
        return Sets(self.overlaps[np.ix_(places, places)], [self.checksums[place] for place in places], roles)


class Difference(NamedTuple):
    """A sum or difference of sets that leaves a few patients."""

    combination: Combination
    patients: int  # at most


@dataclass
class Comparison:
    standings: dict[int, Standing] = field(default_factory=dict)  # of the new sets that are worth remembering
    near: dict[int, list[int]] = field(default_factory=dict)  # by new set, the earlier ones that it is near

    def note(self, new: int, difference: Difference, first_new: int) -> None:
        """Record that a new set leaves a few patients, with earlier sets or only with its own study's."""
        earlier = [int(place) for place in difference.combination.sets if place < first_new]
        if earlier:
            self.standings[new] = "near"
            self.near[new] = earlier
        else:
            self.standings[new] = "inner"


def compare_with_adjusted(sets: Sets, standings: Sequence[Standing], min_patients: int, study: StudyKind) -> Comparison:
    """Give each new set a standing. The earlier sets come first in `sets`, with their `standings`.

    Without the levels of adjusted models, they must leave no few patients. With those, they must leave no single one.
    """
    first_new = len(standings)
    adjusted = {place for place, standing in enumerate(standings) if standing == "adjusted"}
    adjusted |= {place for place, role in sets.roles.items() if role.is_adjusted}
    safe = [place for place, standing in enumerate(standings) if standing == "safe"]
    unsafe = [place for place, standing in enumerate(standings) if standing in ("inner", "near")]
    if not adjusted:
        return compare(sets, safe, unsafe, min_patients, study)

    others = [place for place in range(len(sets.overlaps)) if place not in adjusted]
    without_adjusted = compare(
        sets.at(others),
        np.searchsorted(others, safe).tolist(),
        np.searchsorted(others, unsafe).tolist(),
        min_patients,
        study,
    )
    comparison = Comparison(
        {others[new]: standing for new, standing in without_adjusted.standings.items()},
        {others[new]: [others[place] for place in near] for new, near in without_adjusted.near.items()},
    )
    safe += sorted(place for place in adjusted if place < first_new)
    with_adjusted = compare(sets, safe, unsafe, min(min_patients, _MORE_THAN_ONE), study)
    for new, standing in with_adjusted.standings.items():
        if standing == "near":
            comparison.standings[new] = "near"
            comparison.near.setdefault(new, with_adjusted.near[new])
        elif new in adjusted and standing == "inner":  # as a blurred set is, which may not be asked for alone
            comparison.standings[new] = "inner"
        elif new in adjusted:
            comparison.standings[new] = "adjusted"
    return comparison


def compare(sets: Sets, safe: Sequence[int], unsafe: Sequence[int], min_patients: int, study: StudyKind) -> Comparison:
    """Give each of one study's sets a standing. The earlier sets come first in `sets`, each `safe` or `unsafe`.

    A span is all that sums and differences of some sets can make. A new set is judged by what is left of it beside one.
    """
    first_new = len(safe) + len(unsafe)
    blurred = _blurred(sets, first_new, min_patients)
    plain = [place for place in range(first_new, len(sets.overlaps)) if place not in blurred]
    apart_among_plain, inner_among_plain = _sort_out(sets.at(plain), min_patients, study)
    apart = [plain[line] for line in apart_among_plain]
    inner = [plain[line] for line in inner_among_plain]
    safe_span = Span(sets.overlaps, safe)
    whole_span = safe_span
    if unsafe or inner or blurred:
        whole_span = safe_span.copy()
        whole_span.extend(unsafe)
    comparison = Comparison()

    own_span = Span(sets.overlaps, [*apart, *inner]) if inner else None
    for new in inner:
        difference = _few_left(safe_span.project(new), sets, min_patients)
        if difference and own_span and not own_span.holds(difference.combination):
            comparison.note(new, difference, first_new)

    for new in blurred:
        projection = safe_span.project(new)
        difference = _exactly(projection) or _few_left(projection, sets, min_patients)
        if difference:
            comparison.note(new, difference, first_new)

    _judge_apart(comparison, apart, safe_span, whole_span, unsafe, sets, min_patients, first_new)

    for new in (*inner, *blurred):
        if new not in comparison.standings and not whole_span.project(new).is_exact:
            comparison.standings[new] = "inner"
            whole_span.extend([new])
    return comparison


def _judge_apart(
    comparison: Comparison,
    apart: Sequence[int],
    safe_span: Span,
    whole_span: Span,
    unsafe: Sequence[int],
    sets: Sets,
    min_patients: int,
    first_new: int,
) -> None:
    """Give a standing to each new set that is well apart from its study's others. A safe one joins both spans."""
    for new in apart:
        projection = safe_span.project(new)
        if projection.is_exact:
            continue
        difference = _few_left(projection, sets, min_patients)
        if difference is None and unsafe:
            beside_all = whole_span.project(new)
            difference = _few_left(beside_all, sets, min_patients)
            if beside_all.is_exact:
                difference = _with_a_blurred_set(new, safe_span, unsafe, sets, min_patients)
        if difference is not None:
            comparison.note(new, difference, first_new)
            continue
        comparison.standings[new] = "safe"
        safe_span.extend([new])
        if whole_span is not safe_span:
            whole_span.extend([new])


def _blurred(sets: Sets, whole: int, min_patients: int) -> list[int]:
    """Return the sets of each term in which a few patients' gaps are imputed. `whole` is the set of all the rows.

    Each set's sum then holds a fraction of those patients, so none is safe: the same set without them gives them away.
    """
    by_term: dict[str, list[int]] = {}
    for place, role in sets.roles.items():
        if role.imputes_gaps:
            by_term.setdefault(role.term, []).append(place)
    blurred = []
    for places in by_term.values():
        gaps = Combination(np.array([whole, *places]), np.array([1] + [-1] * len(places)))
        if _patients_if_few(gaps, sets, min_patients):
            blurred += [place for place in places if sets.overlaps[place, place] > 0]
    return blurred


def _exactly(projection: Projection) -> Difference | None:
    """Return the combination of earlier sets that makes a blurred set exactly, which counts as leaving one patient."""
    if not projection.is_exact:
        return None
    combination = next(projection.differences(most_rows=0))
    return Difference(combination, patients=1)


def _with_a_blurred_set(
    new: int, safe_span: Span, unsafe: Sequence[int], sets: Sets, min_patients: int
) -> Difference | None:
    """Return a difference by which the new set brings an unsafe one near the safe ones, if there is one.

    Of the unsafe sets, only a blurred one is not near the safe ones already.
    """
    with_new = safe_span.copy()
    with_new.extend([new])
    for earlier in unsafe:
        difference = _few_left(with_new.project(earlier), sets, min_patients)
        if difference and not _few_left(safe_span.project(earlier), sets, min_patients):
            return difference
    return None


def _shown_first(sets: Sets, study: StudyKind) -> list[int]:
    """Return the sets' places in order of preference: of two that are near each other, the study shows the first."""
    sizes = sets.overlaps.diagonal()
    if study == "scoring":  # it leaves out sites of a few patients
        return np.argsort(sizes, kind="stable").tolist()
    if study == "model":
        return np.argsort(-sizes, kind="stable").tolist()

    def rank(place: int) -> tuple[int, bool, str]:
        role = sets.roles.get(place, Role())
        return covering_rank(int(sizes[place]), role.level, role.is_gap)

    # The group that covers for a few patients is withheld, or is shown only together with them.
    return [0, *sorted(range(1, len(sizes)), key=rank, reverse=True)]


def _sort_out(sets: Sets, min_patients: int, study: StudyKind) -> tuple[list[int], list[int]]:
    """Divide one study's sets into those that are well apart, and those that are near one of these.

    No figure is given of a set that is itself too small. No model is given that has such a set, or whose sets leave a
    single patient. The sets that are at fault are then passed over, so that the model can be mended either way.
    """
    span = Span(sets.overlaps)
    inner: dict[int, Difference] = {}
    has_small_set = False
    for place in _shown_first(sets, study):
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
        if study == "model" and (has_small_set or difference.patients == 1):
            at_fault.update(difference.combination.sets.tolist())
    at_fault.discard(0)  # all the study's rows, whose means are asked for before any model
    apart = [place for place in span.basis if place not in at_fault]
    return apart, [place for place in inner if place not in at_fault]


def _few_left(projection: Projection, sets: Sets, min_patients: int) -> Difference | None:
    """Return a combination of the projected set and the span's sets that leaves a few patients, if there is one."""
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
    """Return how many patients the combination leaves, or 0 if it leaves enough."""
    checksums = [sets.checksums[place] for place in combination.sets]
    length = min(map(len, checksums))  # an earlier study may have been under a laxer policy
    patients = patients_counted(combination.times @ np.array([line[:length] for line in checksums]))
    if patients is None:
        patients = round(combination.squared_length(sets.overlaps))
    return patients if patients < min_patients else 0
