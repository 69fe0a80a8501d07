"""The pairs of rows behind Harrell's C, counted without looking at every pair."""

import numpy as np


def concordant_pairs(times: np.ndarray, is_event: np.ndarray, risks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, its pairs whose risks are in the right order (a tie is half), and all its comparable ones.

    A pair is comparable if the earlier of its times is an event.
    """
    time_order = 2 * np.unique(times, return_inverse=True)[1] + ~is_event  # A censored time outlasts its ties.
    risk_ranks = np.unique(risks, return_inverse=True)[1]
    # A row is in a concordant pair as an event with a later row of lower risk, or with an earlier event of higher risk.
    # `_count_pairs` looks only for lower keys and ranks, so the times are reversed for one and the risks for the other.
    with_later_rows = _count_pairs(-time_order, risk_ranks, partners=slice(None))
    with_earlier_events = _count_pairs(time_order, risk_ranks.max() - risk_ranks, partners=is_event)
    concordant, comparable = is_event * with_later_rows + with_earlier_events
    return concordant, comparable


def _count_pairs(keys: np.ndarray, ranks: np.ndarray, partners: np.ndarray | slice) -> np.ndarray:
    """Count each row's partners of a lower key: those of a lower rank too (a tie is half), and all of them."""
    above_every_rank = np.full(len(keys), len(keys) + 1)
    rank_bounds = np.array([ranks, ranks + 1, above_every_rank])
    lower, lower_or_tied, every = _count_below(keys[partners], ranks[partners], keys, rank_bounds)
    return np.array([(lower + lower_or_tied) / 2, every])


def _count_below(keys: np.ndarray, ranks: np.ndarray, key_bounds: np.ndarray, rank_bounds: np.ndarray) -> np.ndarray:
    """Count the entries that lie below both a bound on the key and one on the rank, for each pair of bounds.

    In the order of the keys, the entries below a bound are a prefix. As in a Fenwick tree, each bit of its length
    stands for a block of 1, 2, 4, ... entries, whose ranks are sorted and searched.
    """
    by_key = np.argsort(keys)
    block_spacing = int(rank_bounds.max()) + 1  # It keeps the blocks apart in one sorted array.
    prefix_lengths = np.searchsorted(keys[by_key], key_bounds)
    counts = np.zeros(rank_bounds.shape, np.int64)
    for bit in range(len(keys).bit_length()):
        sorted_blocks = np.sort((np.arange(len(keys)) >> bit) * block_spacing + ranks[by_key])
        block = (prefix_lengths >> bit) - 1
        below_in_block = np.searchsorted(sorted_blocks, block * block_spacing + rank_bounds) - block * 2**bit
        prefix_has_block = prefix_lengths >> bit & 1
        counts += prefix_has_block * below_in_block
    return counts
