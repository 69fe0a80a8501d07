"""A patient's several rows: episodes of one follow-up, or rows that depend on one another."""

import numpy as np

from dsml_flower.families.likelihoods.spells import CENSORED, Spells


def are_dependent(spells: Spells, patients: np.ndarray, weights: np.ndarray) -> bool:
    """Return whether some patient is at risk in two rows at once, has a row after an event, or changes weight.

    Otherwise the rows only cut each follow-up into pieces, and every variance is that of one row for each patient.
    """
    order = np.lexsort((spells.exit, patients))
    earlier = order[:-1]
    later = order[1:]
    is_same_patient = patients[earlier] == patients[later]
    overlaps = spells.entry[later] < spells.exit[earlier]
    follows_an_event = spells.status[earlier] != CENSORED
    changes_weight = weights[earlier] != weights[later]
    return bool(np.any(is_same_patient & (overlaps | follows_an_event | changes_weight)))


def joined(spells: Spells, patients: np.ndarray, weights: np.ndarray) -> tuple[Spells, np.ndarray]:
    """Join each episode to the one that it continues at the same weight. Return the spells, and the first row of each.

    No number at risk changes, and a count of entries or of censored times is then one of patients.
    """
    order = np.lexsort((spells.exit, patients))
    spells = spells.take(order)
    patients = patients[order]
    continues = np.zeros(len(order), bool)
    continues[1:] = (
        (patients[1:] == patients[:-1]) & (spells.entry[1:] == spells.exit[:-1]) & (spells.status[:-1] == CENSORED)
    )
    continues[1:] &= weights[order[1:]] == weights[order[:-1]]
    is_first = ~continues
    is_last = np.roll(is_first, -1)
    return spells.take(is_last)._replace(entry=spells.entry[is_first]), order[is_first]
