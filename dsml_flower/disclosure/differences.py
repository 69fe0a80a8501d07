"""Whether sums and differences of a study's sets of patients and of earlier ones leave only a few patients.

This is query auditing (Chin and Özsoyoglu, 1982), for a few patients as for one. It needs only figures that can be
added over the sites, so thirty patients more at one site hide one more at another.

A set is some of a study's rows whose sums its result shows. Suppose that earlier studies showed all 200 patients and
the 120 women. A study of the 80 men is their exact difference, and tells nothing new. A study of 78 of the men is
*near* them: all, less the women, less those 78, leaves 2 patients, whose sums would follow.

The *span* of some sets is all that their sums and differences can make. A new set is projected on a span, and is judged
by the residual. Sets are known by their *places* in the matrix of overlaps, where the earlier ones come first. Against
its own study, a new set is one of three kinds:

- *apart*: it is not near the study's other sets.
- *inner*: it is near them. What may be shown of it is for the rules on one study to say.
- *blurred*: it is a level of a model's term in which a few patients' gaps (missing values) are imputed. Its sum holds a
  fraction of those patients, so the same set without them would give them away.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from dsml_flower.disclosure.checksums import patients_counted
from dsml_flower.disclosure.cohort_sets import Role
from dsml_flower.disclosure.covering import covering_rank
from dsml_flower.disclosure.spans import ROUNDING, Combination, Projection, Span

# A standing is the verdict on a set, which is remembered with it. Inner and near sets are called unsafe.
# safe:      sums and differences of the safe sets leave no few patients, so whatever they make may be asked for again
# inner:     it is inner or blurred, which is the business of the rules on one study
# near:      it is near earlier sets, and is remembered only if an operator lets it pass
# adjusted:  it is a level of an adjusted model, and with all the other sets it leaves no single patient
Standing = Literal["safe", "inner", "near", "adjusted"]
StudyKind = Literal["description", "model", "scoring"]

_ALL_ROWS = 0  # the place of all a study's rows among its own sets
_SLIGHT_COEFFICIENT = 0.25  # An earlier set with less weight in a projection is not named as near.
_MIN_PATIENTS_IF_ADJUSTED = 2


class Sets(NamedTuple):
    """The figures of some sets of patients, at one site or added over the sites."""

    overlaps: np.ndarray  # the rows that each two of them share
    checksums: Sequence[np.ndarray]
    roles: Mapping[int, Role] = {}  # by place, of the new study's sets

    def at(self, places: Sequence[int]) -> "Sets":
        """Return just these sets, numbered afresh from 0."""
        roles = {line: self.roles[place] for line, place in enumerate(places) if place in self.roles}
        return Sets(self.overlaps[np.ix_(places, places)], [self.checksums[place] for place in places], roles)


class Difference(NamedTuple):
    """A sum or difference of sets that leaves a few patients."""

    combination: Combination
    patients: int  # at most


@dataclass
class Comparison:
    """The verdicts on a new study's sets, by place."""

    standings: dict[int, Standing] = field(default_factory=dict)  # of the new sets that are worth remembering
    near: dict[int, list[int]] = field(default_factory=dict)  # by new set, the earlier ones that it is near


def compare_with_adjusted(sets: Sets, standings: Sequence[Standing], min_patients: int, study: StudyKind) -> Comparison:
    """Give each new set a standing. The earlier sets come first in `sets`, with their `standings`.

    The sets are compared twice. Without the levels of adjusted models, no difference may leave a few patients. With
    them, none may leave a single one. Those levels have the laxer limit because a result shows no mean of them, and
    the full limit would refuse about one ordinary study in five, for some level with a few missing values.
    """
    first_new = len(standings)
    adjusted = {place for place, standing in enumerate(standings) if standing == "adjusted"}
    adjusted |= {place for place, role in sets.roles.items() if role.is_adjusted}
    safe = [place for place, standing in enumerate(standings) if standing == "safe"]
    unsafe = [place for place, standing in enumerate(standings) if standing in ("inner", "near")]
    if not adjusted:
        return compare(sets, safe, unsafe, min_patients, study)

    unadjusted = [place for place in range(len(sets.overlaps)) if place not in adjusted]
    comparison = _compare_only(unadjusted, sets, safe, unsafe, min_patients, study)

    safe += sorted(place for place in adjusted if place < first_new)
    with_adjusted = compare(sets, safe, unsafe, min(min_patients, _MIN_PATIENTS_IF_ADJUSTED), study)
    for new, standing in with_adjusted.standings.items():
        if standing == "near":
            comparison.standings[new] = "near"
            comparison.near.setdefault(new, with_adjusted.near[new])
        elif new in adjusted and standing == "inner":  # A blurred level stays unsafe, so nobody may ask for it alone.
            comparison.standings[new] = "inner"
        elif new in adjusted:
            comparison.standings[new] = "adjusted"
    return comparison


def _compare_only(
    places: list[int], sets: Sets, safe: Sequence[int], unsafe: Sequence[int], min_patients: int, study: StudyKind
) -> Comparison:
    """Compare just the sets at these rising `places`, and return the verdicts by their places in `sets`."""
    renumbered_safe = np.searchsorted(places, safe).tolist()
    renumbered_unsafe = np.searchsorted(places, unsafe).tolist()
    renumbered = compare(sets.at(places), renumbered_safe, renumbered_unsafe, min_patients, study)
    standings = {places[new]: standing for new, standing in renumbered.standings.items()}
    near = {places[new]: [places[index] for index in earlier] for new, earlier in renumbered.near.items()}
    return Comparison(standings, near)


def compare(sets: Sets, safe: Sequence[int], unsafe: Sequence[int], min_patients: int, study: StudyKind) -> Comparison:
    """Give each of one study's sets a standing. The earlier sets come first in `sets`, each `safe` or `unsafe`."""
    first_new = len(safe) + len(unsafe)
    blurred = _blurred(sets, first_new, min_patients)
    unblurred = [place for place in range(first_new, len(sets.overlaps)) if place not in blurred]
    apart_indices, inner_indices = _apart_and_inner(sets.at(unblurred), min_patients, study)
    apart = [unblurred[index] for index in apart_indices]
    inner = [unblurred[index] for index in inner_indices]

    auditor = _Auditor(sets, safe, unsafe, min_patients, may_add_unsafe=bool(inner or blurred))
    # The inner and blurred sets go first, while the safe span holds only earlier studies' sets.
    auditor.judge_inner(inner, apart)
    auditor.judge_blurred(blurred)
    auditor.judge_apart(apart)
    auditor.remember_as_inner([*inner, *blurred])
    return auditor.comparison


class _Auditor:
    """Judges a study's sets in turn against two growing spans: that of the safe sets, and that of all sets."""

    def __init__(
        self, sets: Sets, safe: Sequence[int], unsafe: Sequence[int], min_patients: int, may_add_unsafe: bool
    ) -> None:
        self.comparison = Comparison()
        self._sets = sets
        self._unsafe = unsafe
        self._min_patients = min_patients
        self._first_new = len(safe) + len(unsafe)
        self._safe_span = Span(sets.overlaps, safe)
        self._whole_span = self._safe_span  # While every set is safe, one span serves as both.
        if unsafe or may_add_unsafe:
            self._whole_span = self._safe_span.copy()
            self._whole_span.extend(unsafe)

    def judge_inner(self, inner: Sequence[int], apart: Sequence[int]) -> None:
        """Record each inner set that, with the earlier sets, leaves a few whom its own study does not leave alone."""
        if not inner:
            return
        study_span = Span(self._sets.overlaps, [*apart, *inner])
        for new in inner:
            combination = self._leaving_few(self._safe_span.project(new))
            if combination is not None and not study_span.holds(combination):
                self._record_unsafe(new, combination)

    def judge_blurred(self, blurred: Sequence[int]) -> None:
        """Record each blurred set that is near the earlier sets, or that they make exactly.

        An exact match is harmless for any other set. Here the two sums differ by just the patients with a gap.
        """
        for new in blurred:
            projection = self._safe_span.project(new)
            combination: Combination | None
            if projection.is_exact:
                combination = next(projection.differences(most_rows=0))
            else:
                combination = self._leaving_few(projection)
            if combination is not None:
                self._record_unsafe(new, combination)

    def judge_apart(self, apart: Sequence[int]) -> None:
        """Give a standing to each set that is apart from its study's others. A safe one joins both spans."""
        for new in apart:
            projection = self._safe_span.project(new)
            if projection.is_exact:
                continue  # Its sums follow from the safe sets', so there is nothing new to remember.
            combination = self._leaving_few(projection)
            if combination is None and self._unsafe:
                combination = self._leaving_few_with_unsafe(new)
            if combination is not None:
                self._record_unsafe(new, combination)
                continue
            self.comparison.standings[new] = "safe"
            self._safe_span.extend([new])
            if self._whole_span is not self._safe_span:
                self._whole_span.extend([new])

    def remember_as_inner(self, places: Sequence[int]) -> None:
        """Give the standing "inner" to those of these sets that have none yet, and that other sets do not make."""
        for new in places:
            if new not in self.comparison.standings and not self._whole_span.project(new).is_exact:
                self.comparison.standings[new] = "inner"
                self._whole_span.extend([new])

    def _leaving_few_with_unsafe(self, new: int) -> Combination | None:
        """Return a combination of the new set with earlier ones, unsafe ones too, that leaves a few patients.

        If they make the new set exactly, it has no residual to judge. But as a safe set it may expose an unsafe one.
        Say that a model had the blurred levels A and B, and the new study asks for A. Then all rows, less A, less B,
        are the few with a gap. Only a blurred set can be exposed so, since any other unsafe set is near the safe ones
        already.
        """
        projection = self._whole_span.project(new)
        if not projection.is_exact:
            return self._leaving_few(projection)
        with_new = self._safe_span.copy()
        with_new.extend([new])
        for earlier in self._unsafe:
            combination = self._leaving_few(with_new.project(earlier))
            if combination is not None and self._leaving_few(self._safe_span.project(earlier)) is None:
                return combination
        return None

    def _leaving_few(self, projection: Projection) -> Combination | None:
        difference = _few_left(projection, self._sets, self._min_patients)
        return None if difference is None else difference.combination

    def _record_unsafe(self, new: int, combination: Combination) -> None:
        """Record the new set as near if the combination takes in an earlier set, and otherwise as inner."""
        earlier = [int(place) for place in combination.sets if place < self._first_new]
        if earlier:
            self.comparison.standings[new] = "near"
            self.comparison.near[new] = earlier
        else:
            self.comparison.standings[new] = "inner"


def _blurred(sets: Sets, all_rows: int, min_patients: int) -> list[int]:
    """Return the sets of each term in which a few patients' gaps are imputed.

    `all_rows` is the place of all the study's rows. Less a term's sets, they leave the patients with a gap.
    """
    by_term: dict[str, list[int]] = {}
    for place, role in sets.roles.items():
        if role.imputes_gaps:
            by_term.setdefault(role.term, []).append(place)
    blurred = []
    for places in by_term.values():
        gaps = Combination(np.array([all_rows, *places]), np.array([1] + [-1] * len(places)))
        if _patients_if_few(gaps, sets, min_patients):
            blurred += [place for place in places if sets.overlaps[place, place] > 0]
    return blurred


def _shown_first(sets: Sets, study: StudyKind) -> list[int]:
    """Return the sets' places in order of preference: of two that are near each other, the study shows the first."""
    sizes = sets.overlaps.diagonal()
    if study == "scoring":  # Its total may leave out tiny sites, so the smaller set is the one that is shown.
        return np.argsort(sizes, kind="stable").tolist()
    if study == "model":  # It is fitted to all its rows, which are the largest set.
        return np.argsort(-sizes, kind="stable").tolist()

    def rank(place: int) -> tuple[int, bool, str]:
        role = sets.roles.get(place, Role())
        return covering_rank(int(sizes[place]), role.level, role.is_gap)

    # Table 1 withholds a second group to protect a small one, or shows the two together. That group goes last.
    return [_ALL_ROWS, *sorted(range(1, len(sizes)), key=rank, reverse=True)]


def _apart_and_inner(sets: Sets, min_patients: int, study: StudyKind) -> tuple[list[int], list[int]]:
    """Return the places of one study's sets that are apart, and of those that are inner.

    A set that is itself too small is in neither list, since no figure is given of it. A model is refused by other rules
    if it has such a set, or if its sets leave a single patient. The sets at fault are then in neither list too. So they
    are not remembered, and the mended model is not near the refused one.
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
    at_fault.discard(_ALL_ROWS)  # Their means are asked for before any model, so they are remembered.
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
        # A whole combination leaves a squared distance of 1 or more, so less than that counts as near.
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
    if patients is None:  # They are more than the checksums can count, so rows are counted in their place.
        patients = round(combination.squared_length(sets.overlaps))
    return patients if patients < min_patients else 0
