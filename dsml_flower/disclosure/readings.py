"""Whether two studies sum the same values of a column, or have the same group, but for a few patients.

A recode of one value changes a mean by that value. So does moving one patient from one level to another, or leaving
out twenty patients of whom only one has a value. Values are also set against the sum and the difference of any two
earlier ones, as those of all patients are against the older and the younger ones'.

A *reading* is what a study sums of one column, or the members of one of its groups. It is kept only as checksums, from
which the patients who differ between two readings can be counted (`checksums.py`). Two readings are *near* if those are
only a few.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.checksums import few_apart, patients_counted

_MAX_PAIRED = 48  # earlier readings of a column, since the pairs grow with their square


class Reading(NamedTuple):
    """A column's values, or the members of one of its groups."""

    name: str
    is_group: bool
    checksums: tuple[int, ...] = ()
    within_group: bool = False  # they are the values of one group's patients only

    @property
    def is_by_group(self) -> bool:
        return self.is_group or self.within_group

    @property
    def kind(self) -> str | None:
        """The key of the readings that it is compared with: its column's name, or None, which all groups share."""
        return None if self.is_group else self.name


@dataclass
class ReadingComparison:
    new: list[int] = field(default_factory=list)  # the study's readings that are worth remembering
    near: dict[int, list[int]] = field(default_factory=dict)  # by reading, the earlier ones that it is near


def compare_readings(
    readings: Sequence[Reading], earlier: Sequence[Reading], min_patients: int, of_stopped_studies: Collection[int] = ()
) -> ReadingComparison:
    """Return which of a study's readings are new, and which are a few patients from earlier ones.

    A reading that equals an earlier one passes, unless that one's study was stopped. A later study may have been
    allowed near the stopped one, so its readings are judged afresh. `of_stopped_studies` has their places in `earlier`.
    """
    length = min((len(reading.checksums) for reading in (*readings, *earlier)), default=0)
    places_by_kind: dict[str | None, list[int]] = {}
    for place, reading in enumerate(earlier):
        places_by_kind.setdefault(reading.kind, []).append(place)
    answered = (reading for place, reading in enumerate(earlier) if place not in of_stopped_studies)
    known = {(reading.kind, reading.checksums[:length]) for reading in answered}
    earlier_checksums = _checksums_of(earlier, length)
    groups = _checksums_of([reading for reading in readings if reading.is_group], length)
    of_all_rows = [reading for reading in readings if not reading.within_group]
    with_too_few = {(reading.name, reading.is_group) for reading in of_all_rows if _has_too_few(reading, min_patients)}

    comparison = ReadingComparison()
    for place, reading in enumerate(readings):
        checksums = np.array(reading.checksums[:length])
        if (reading.kind, reading.checksums[:length]) in known or not checksums.any():
            continue
        # Where the study by itself leaves a few patients, the rules on one study refuse or withhold. Such a reading
        # is not remembered, so that the mended study is not near it.
        if (reading.name, reading.is_group) in with_too_few:
            continue
        if reading.is_group and few_apart(checksums, groups, min_patients):
            continue
        if reading.within_group and _is_withheld(reading, of_all_rows, min_patients):
            continue
        comparison.new.append(place)
        alike = places_by_kind.get(reading.kind, [])
        near = few_apart(checksums, earlier_checksums[alike], min_patients)
        if not near and not reading.is_by_group:
            # The readings of all rows go last, so they are the ones that are kept for pairing.
            alike = sorted(alike, key=lambda line: not earlier[line].within_group)[-_MAX_PAIRED:]
            near = _near_two(checksums, earlier_checksums[alike], min_patients)
        if near:
            comparison.near[place] = [alike[line] for line in near]
    return comparison


def _near_two(checksums: np.ndarray, others: np.ndarray, min_patients: int) -> list[int]:
    """Return two lines of `others` whose sum or difference is a few patients from these checksums, or none."""
    first, second = np.triu_indices(len(others), k=1)
    sums = others[first] + others[second]
    differences = others[first] - others[second]
    # Among so many tries, the largest count that checksums can tell would sometimes come up by chance.
    near = few_apart(checksums, np.vstack([sums, differences, -differences]), min_patients - 1)
    if not near:
        return []
    pair = near[0] % len(first)
    return [int(first[pair]), int(second[pair])]


def _is_withheld(reading: Reading, of_all_rows: Sequence[Reading], min_patients: int) -> bool:
    """Whether a group's mean is withheld anyway, since it has only a few of the column's values, or all but a few."""
    whole = _checksums_of([other for other in of_all_rows if other.kind == reading.kind], len(reading.checksums))
    return _has_too_few(reading, min_patients) or bool(few_apart(np.array(reading.checksums), whole, min_patients))


def _checksums_of(readings: Sequence[Reading], length: int) -> np.ndarray:
    """Return the first `length` checksums of each. An earlier study under a laxer policy may have fewer."""
    return np.array([reading.checksums[:length] for reading in readings], np.int64).reshape(len(readings), length)


def _has_too_few(reading: Reading, min_patients: int) -> bool:
    return 0 < (patients_counted(np.array(reading.checksums)) or 0) < min_patients
