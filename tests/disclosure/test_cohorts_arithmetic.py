"""The comparison of sets, against counting and against trying every few patients."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest

from dsml_flower.disclosure.checksums import RowSecrets, checksums_needed, checksums_of, few_apart, patients_counted
from dsml_flower.disclosure.differences import Sets, compare

FEWEST = 5


def checksums(members, patients, length=None):
    random = np.random.default_rng(0)
    rows, people = random.integers(0, 2**64, (2, len(patients)), np.uint64)
    return checksums_of(
        lambda block: members[:, block], RowSecrets(rows, people[patients]), length or checksums_needed(FEWEST)
    )


def compared(earlier, new, min_patients=FEWEST):
    members = np.array([*earlier, *new], int)
    lines = checksums(members, np.arange(members.shape[1]), checksums_needed(min_patients))
    sets = Sets((members @ members.T).astype(float), lines)
    return compare(sets, list(range(len(earlier))), [], min_patients, study="description")


def fewest_isolated(members):
    """The fewest rows on which some combination of the sets lives, if they are few; otherwise 0."""
    vectors, lengths, _ = np.linalg.svd(np.array(members, float).T, full_matrices=False)
    basis = vectors[:, lengths > 1e-8]
    outside = np.eye(len(basis)) - basis @ basis.T
    for size in range(1, FEWEST):
        rows = np.array(list(combinations(range(len(basis)), size)))
        if np.any(np.linalg.det(outside[rows[:, :, None], rows[:, None, :]]) < 1e-11):
            return size
    return 0


@pytest.mark.parametrize("count", range(8))
def test_checksums_count_the_patients_in_a_difference(count):
    random = np.random.default_rng(count)
    patients = random.integers(0, 3_000, 70_000)  # several blocks of rows
    first = random.random(len(patients)) < 0.5
    second = first ^ (np.isin(patients, np.arange(count)) & (random.random(len(patients)) < 0.7))
    lines = checksums(np.array([first, second]), patients)
    assert patients_counted(lines[0] - lines[1]) == (count if count < FEWEST else None)
    assert few_apart(lines[0], lines, FEWEST) == ([1] if 0 < count < FEWEST else [])


def test_the_verdicts_are_those_of_trying_every_few_patients():
    random, outcomes = np.random.default_rng(0), Counter()
    for _ in range(8):
        values, remembered = random.random((3, 20)), [np.ones(20, bool)]
        for _ in range(7):
            first, second = values[random.integers(3, size=2)]
            new = (first < random.uniform(0.3, 0.9)) & (second > random.choice([0, 0.3]))
            if new.sum() < FEWEST:
                continue
            comparison, isolated = compared(remembered, [new]), fewest_isolated([*remembered, new])
            assert bool(comparison.near) == bool(isolated)
            outcomes[isolated] += 1
            if comparison.standings.get(len(remembered)) == "safe":
                remembered.append(new)
    assert set(outcomes) == {0, 1, 2, 3, 4}


def test_a_set_that_is_made_exactly_passes_and_adds_nothing():
    women = np.arange(100) < 40
    comparison = compared([np.ones(100), women], [~women])
    assert (comparison.near, comparison.standings) == ({}, {})


def test_a_combination_that_leaves_a_few_patients_twice():
    rows = np.arange(100)
    few, left, right = rows < 4, (rows >= 4) & (rows < 50), rows >= 50
    assert sorted(compared([few | left, few | right], [left | right]).near[2]) == [0, 1]


def test_a_small_set_among_many_is_no_false_alarm():
    """By least squares alone it would be near: it is at a squared distance below 4."""
    random = np.random.default_rng(0)
    earlier, small = random.random((120, 360)) < 0.5, np.arange(360) < FEWEST
    assert np.linalg.lstsq(earlier.T.astype(float), small.astype(float))[1] < FEWEST - 1
    assert compared(list(earlier), [small]).standings == {120: "safe"}


@pytest.mark.parametrize(("apart", "is_near"), [(19, True), (20, False)])
def test_a_policy_may_ask_for_more_patients_than_checksums_count(apart, is_near):
    assert bool(compared([np.ones(200)], [np.arange(200) >= apart], min_patients=20).near) == is_near
