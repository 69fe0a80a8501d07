"""DSVM's vote (Govada, Gauri and Sahay, arXiv 1512.00664), with rules for the ties that the paper leaves open."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dsml_flower.support.errors import InputError


class Ballot(NamedTuple):
    winner: int
    choices: list[int | None]  # the model that each site voted for
    leaders: list[int]  # the models with most votes


def vote(matrix: ArrayLike, *, higher_is_better: bool = True, rows: Sequence[float] | None = None) -> int:
    """Return the index of the winning model, where `matrix[i][j]` is the score of site i's model on site j's rows.

    Each column votes for its best row; the diagonal and NaN are ignored. Ties, within a column and between vote
    counts, go to the better score over the other sites' `rows`, then to more training rows, then to the lowest index.
    """
    return count_votes(matrix, higher_is_better, rows).winner


def count_votes(
    matrix: ArrayLike, higher_is_better: bool, rows: Sequence[float] | None, at_home: ArrayLike | None = None
) -> Ballot:
    """Hold the vote that `vote` describes.

    `at_home` is each model's score at its own site. It casts no vote, but with it a tie goes to the best over all rows.
    """
    sign = 1 if higher_is_better else -1
    scores = sign * np.array(matrix, np.float64)
    if scores.ndim != 2 or scores.shape[0] != scores.shape[1] or (rows is not None and len(rows) != len(scores)):
        raise InputError(f"The vote needs a square matrix, and one count of rows for each site; not {scores.shape}.")
    np.fill_diagonal(scores, np.nan)
    known = ~np.isnan(scores)
    if not known.any():
        raise InputError("The vote needs a score of one site's model at another site.")
    n_sites = len(scores)
    home_scores = np.full(n_sites, np.nan) if at_home is None else sign * np.array(at_home, np.float64)
    overall = [mean_score(scores[model], model, home_scores[model], rows) for model in range(n_sites)]

    def tie_break(model: int) -> tuple[float, float, int]:
        n_training_rows = 0 if rows is None else rows[model]
        return overall[model], n_training_rows, -model

    def choice_of(site: int) -> int | None:
        candidates = np.flatnonzero(known[:, site]).tolist()
        return max(candidates, key=lambda model: (scores[model, site], *tie_break(model)), default=None)

    choices = [choice_of(site) for site in range(n_sites)]
    votes = Counter(choice for choice in choices if choice is not None)
    most_votes = max(votes.values())
    leaders = sorted(model for model in votes if votes[model] == most_votes)
    return Ballot(max(leaders, key=tie_break), choices, leaders)


def mean_score(scores: np.ndarray, home: int, at_home: float, rows: Sequence[float] | None) -> float:
    """Return one model's mean score, from its `scores` by site and that `at_home`, at the site `home`.

    Where only a sample of the other sites scored it, they stand for all the others.
    """
    weights = np.ones(len(scores)) if rows is None or min(rows) <= 0 else np.array(rows, np.float64)
    scored = ~np.isnan(scores)
    if not scored.any():
        return -math.inf
    mean = math.fsum(scores[scored] * weights[scored]) / math.fsum(weights[scored])
    if not math.isnan(at_home):
        share = weights[home] / math.fsum(weights)
        mean = share * at_home + (1 - share) * mean
    return float(f"{mean:.12g}")  # so that means which differ only by the order of their terms tie


def scoring_plan(n_sites: int, sample_size: int | None, seed: int) -> list[list[int]]:
    """Return the other sites' models that each site scores: all, or a sample.

    The sites stand in a shuffled ring and score those that follow them, so every model is scored equally often.
    """
    n_scored = n_sites - 1 if sample_size is None else min(sample_size, n_sites - 1)
    ring = np.random.default_rng(seed).permutation(n_sites).tolist()
    plan = {}
    for position, site in enumerate(ring):
        plan[site] = sorted(ring[(position + step) % n_sites] for step in range(1, n_scored + 1))
    return [plan[site] for site in range(n_sites)]
