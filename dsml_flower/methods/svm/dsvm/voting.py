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
    """The index of the winning model, where `matrix[i][j]` is the score of site i's model on site j's rows.

    Each column votes for its best row; the diagonal and NaN are ignored. Ties, within a column and between vote
    counts, go to the better score over the other sites' `rows`, then to more training rows, then to the lowest index.
    """
    return count_votes(matrix, higher_is_better, rows).winner


def count_votes(
    matrix: ArrayLike, higher_is_better: bool, rows: Sequence[float] | None, at_home: ArrayLike | None = None
) -> Ballot:
    """With each model's score `at_home`, which casts no vote, a tie goes to the best over all rows."""
    sign = 1 if higher_is_better else -1
    scores = sign * np.array(matrix, np.float64)
    if scores.ndim != 2 or scores.shape[0] != scores.shape[1] or (rows is not None and len(rows) != len(scores)):
        raise InputError(f"The vote needs a square matrix, and one count of rows for each site; not {scores.shape}.")
    np.fill_diagonal(scores, np.nan)
    known = ~np.isnan(scores)
    if not known.any():
        raise InputError("The vote needs a score of one site's model at another site.")
    own = np.full(len(scores), np.nan) if at_home is None else sign * np.array(at_home, np.float64)
    overall = [over_all_rows(scores[model], model, own[model], rows) for model in range(len(scores))]

    def merit(model: int) -> tuple[float, float, int]:
        return overall[model], 0 if rows is None else rows[model], -model

    choices = [
        max(
            np.flatnonzero(known[:, site]).tolist(),
            key=lambda model: (scores[model, site], *merit(model)),
            default=None,
        )
        for site in range(len(scores))
    ]
    votes = Counter(choice for choice in choices if choice is not None)
    most = max(votes.values())
    leaders = sorted(model for model in votes if votes[model] == most)
    return Ballot(max(leaders, key=merit), choices, leaders)


def over_all_rows(scores: np.ndarray, home: int, at_home: float, rows: Sequence[float] | None) -> float:
    """One model's mean score. Where only a sample of the other sites scored it, they stand for all the others."""
    weights = np.ones(len(scores)) if rows is None or min(rows) <= 0 else np.array(rows, np.float64)
    scored = ~np.isnan(scores)
    if not scored.any():
        return -math.inf
    mean = math.fsum(scores[scored] * weights[scored]) / math.fsum(weights[scored])
    if not math.isnan(at_home):
        share = weights[home] / math.fsum(weights)
        mean = share * at_home + (1 - share) * mean
    return float(f"{mean:.12g}")  # so that means which differ only by the order of their terms tie


def scoring_plan(sites: int, each: int | None, seed: int) -> list[list[int]]:
    """The models that each site scores. In a sample, every site scores `each` and every model is scored so often."""
    ring = np.random.default_rng(seed).permutation(sites).tolist()
    steps = range(1, sites if each is None else min(each + 1, sites))
    plan = {site: sorted(ring[(at + step) % sites] for step in steps) for at, site in enumerate(ring)}
    return [plan[site] for site in range(sites)]
