"""The pairs of rows behind Harrell's C, counted without looking at every pair.

A pair is an event and another row of its risk set, unless both are events at one time. With Fine and Gray's risk sets,
a row after its competing event counts by its weight there (Wolbers and others, 2009).
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.spells import COMPETING, EVENT, Spells
from dsml_flower.families.likelihoods.subdistribution import observation_curve


class _Side(NamedTuple):
    """The rows on one side of some pairs. A pair's weight is the product of its two rows' weights."""

    rows: np.ndarray
    keys: np.ndarray
    strata: np.ndarray
    weights: np.ndarray


def concordant_pairs(spells: Spells, risks: np.ndarray, keeps_competing: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, its pairs whose risks are in the right order (a tie is half), and all its pairs."""
    ranks = np.unique(risks, return_inverse=True)[1]
    is_event = spells.status == EVENT
    ones = np.ones(len(risks))

    def side(is_chosen: np.ndarray, keys: np.ndarray, strata: np.ndarray, weights: np.ndarray) -> _Side:
        rows = np.flatnonzero(is_chosen)
        return _Side(rows, keys[rows], strata[rows], weights[rows])

    times = np.unique(spells.exit)
    exits = 2 * np.searchsorted(times, spells.exit) + ~is_event  # A censored time outlasts its ties.
    everyone = np.ones(len(risks), bool)
    events = side(is_event, exits, spells.stratum, ones)
    counts = _count_pairs(events, side(everyone, exits, spells.stratum, ones), ranks)
    if np.isfinite(spells.entry).any():  # The rows that have not yet entered are taken back out.
        entries = 2 * np.searchsorted(times, spells.entry, "right") - 1
        counts -= _count_pairs(events, side(everyone, entries, spells.stratum, ones), ranks)
    if keeps_competing:
        levels, stretches = observation_curve(spells, ones).before(spells.stratum, spells.exit)
        later_events = side(is_event, -exits, stretches, levels)
        counts += _count_pairs(later_events, side(spells.status == COMPETING, -exits, stretches, 1 / levels), ranks)
    concordant, comparable = counts
    return concordant, comparable


def pairs_of_ordered_classes(y: np.ndarray, decisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the same for the pairs of rows of different classes. A class of -1 is unknown, and is in no pair.

    `decisions` has each class's log probability, or the log odds of the second of two.
    """
    risks = decisions if decisions.ndim == 1 else decisions[:, -1] - decisions[:, 0]
    rows = np.flatnonzero(y >= 0)
    known = _Side(rows, -y[rows], np.zeros(len(rows), int), np.ones(len(rows)))  # A higher class is an earlier event.
    concordant, comparable = _count_pairs(known, known, np.unique(risks, return_inverse=True)[1])
    return concordant, comparable


def _count_pairs(events: _Side, others: _Side, ranks: np.ndarray) -> np.ndarray:
    """Return each row's concordant pairs and all its pairs, where the other row has a higher key than the event."""
    counts = np.zeros((2, len(ranks)))
    # `_count_partners` looks for lower keys and ranks, so one side has its keys reversed and the other its ranks.
    counts[:, events.rows] += _count_partners(
        events._replace(keys=-events.keys), others._replace(keys=-others.keys), ranks
    )
    counts[:, others.rows] += _count_partners(others, events, ranks.max(initial=0) - ranks)
    return counts


def _count_partners(side: _Side, partners: _Side, ranks: np.ndarray) -> np.ndarray:
    """Weigh each row's partners of its stratum and a lower key: those of a lower rank too (a tie is half), and all."""
    # Ranks are put in the order of the strata, so that a stratum's partners are those between two ranks.
    n_ranks = len(ranks)
    placed = partners.strata * n_ranks + ranks[partners.rows]
    in_order = np.sort(placed)
    lowest = side.strata * n_ranks
    own = lowest + ranks[side.rows]
    bounds = np.searchsorted(in_order, [lowest, own, own + 1, lowest + n_ranks])
    in_earlier_strata, lower, lower_or_tied, every = _weigh_below(
        partners, np.searchsorted(in_order, placed), side.keys, bounds
    )
    return side.weights * (np.array([(lower + lower_or_tied) / 2, every]) - in_earlier_strata)


def _weigh_below(entries: _Side, ranks: np.ndarray, key_bounds: np.ndarray, rank_bounds: np.ndarray) -> np.ndarray:
    """Weigh the entries that lie below both a bound on the key and one on the rank, for each pair of bounds.

    In the order of the keys, the entries below a bound are a prefix. As in a Fenwick tree, each bit of its length
    stands for a block of 1, 2, 4, ... entries, whose ranks are sorted and searched.
    """
    order = np.argsort(entries.keys)
    prefix_lengths = np.searchsorted(entries.keys[order], key_bounds)
    places = np.arange(len(order))
    block_spacing = len(order) + 1  # It keeps the blocks apart in one sorted array.
    totals = np.zeros(rank_bounds.shape)
    for bit in range(len(order).bit_length()):
        blocks = (places >> bit) * block_spacing + ranks[order]
        by_rank = np.argsort(blocks, kind="stable")  # It only merges the last bit's blocks in pairs.
        order = order[by_rank]
        running = np.append(0, np.cumsum(entries.weights[order]))
        has_block = np.flatnonzero(prefix_lengths >> bit & 1)
        block = (prefix_lengths[has_block] >> bit) - 1
        below = np.searchsorted(blocks[by_rank], block * block_spacing + rank_bounds[:, has_block])
        totals[:, has_block] += running[below] - running[block << bit]
    return totals
