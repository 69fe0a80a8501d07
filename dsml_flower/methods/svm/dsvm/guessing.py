"""DSVM's winner against always guessing one class. Over unlike sites, a vote can elect a model that learnt nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dsml_flower.evaluation.measures import RARE
from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.text import quoted

_ROUNDING = 1e-9  # A smaller gain is rounding error. Added to counts, it also keeps divisors above 0.
_BEYOND_LUCK = 2  # standard errors
_CLEAR_GAIN = 0.1  # of the errors that guessing makes


class Standing(NamedTuple):
    """The winner's accuracy and a guess's, each weighted as the vote's accuracies are."""

    winner: str
    one_class: bool  # whether it was trained on a single class
    elsewhere: float  # at the other sites that scored it
    guess_elsewhere: float  # there, of the class that is commonest over all sites
    best_guess_elsewhere: float  # there, of the class that is commonest there
    overall: float  # over all sites' rows
    guess_overall: float  # over those, of the commonest class
    luck: float  # the gain on a guess that chance could give at the other sites


@dataclass(kw_only=True)
class Elected(Fit):
    """A fit by vote, with the figures by which its winner is judged."""

    standing: Standing


def weight_of_classes(sites: Federation) -> np.ndarray:
    """Return the rows of each class at each site (sites, classes), times the class's weight.

    Counts that a site withheld take the pooled mix. Under a column of weights no site has said what a class weighs,
    so the classes count alike: a guess at random.
    """
    pooled = advice.class_rows(sites) + _ROUNDING
    counts = np.zeros((len(sites.names), sites.outcome.count))
    for site, member in enumerate(sites.members.values()):
        site_counts = np.array([member.class_counts.get(name) for name in sites.outcome.names], float)
        withheld = np.isnan(site_counts)
        n_withheld = max(member.n_rows - site_counts[~withheld].sum(), 0)
        site_counts[withheld] = n_withheld * pooled[withheld] / pooled[withheld].sum()
        counts[site] = site_counts
    if sites.schema.options.weights is not None:
        return np.repeat(counts.mean(axis=1, keepdims=True), sites.outcome.count, axis=1) + _ROUNDING
    return counts * np.array(sites.outcome.weights or 1.0) + _ROUNDING


def standing_of(
    winner: str,
    one_class: bool,
    scores: np.ndarray,
    overall: float,
    weight_by_site: np.ndarray,
    class_weights: Sequence[float] | None,
) -> Standing:
    """Compare the winner with guessing.

    scores: the winner's accuracy by site, with NaN at its own and where it was not scored.
    overall: its accuracy over all rows.
    weight_by_site: as `weight_of_classes` returns it.
    """
    scored = ~np.isnan(scores)
    everywhere = weight_by_site.sum(axis=0)  # This and the next are by class.
    elsewhere = weight_by_site[scored].sum(axis=0)
    return Standing(
        winner=winner,
        one_class=one_class,
        elsewhere=float(np.average(scores[scored], weights=weight_by_site[scored].sum(axis=1))),
        guess_elsewhere=elsewhere[everywhere.argmax()] / elsewhere.sum(),
        best_guess_elsewhere=elsewhere.max() / elsewhere.sum(),
        overall=overall,
        guess_overall=everywhere.max() / everywhere.sum(),
        luck=_luck(elsewhere, class_weights) if class_weights else _ROUNDING,
    )


def _luck(weight_by_class: np.ndarray, class_weights: Sequence[float]) -> float:
    """Return the gain on a guess that chance could give.

    Under class weights a few rare rows decide the score, so a model of noise is ahead of a guess half the time.
    """
    effective_rows = weight_by_class.sum() ** 2 / (weight_by_class @ np.array(class_weights))  # Kish's
    chance = 1 / len(weight_by_class)
    return _BEYOND_LUCK * math.sqrt(chance * (1 - chance) / effective_rows)


def fault_of(standing: Standing) -> str | None:
    """Return why the winner is no better than guessing, if it is not.

    Probabilities or a threshold excuse nothing. An SVM that never predicts a rare class orders the rows haphazardly,
    so even a good AUC of the folds' winners does not vouch for this one.
    """
    # Where the other sites hold little but the rarer class, a sound model cannot beat naming that class. It then
    # has to show its worth over all rows.
    clearly_better = standing.overall - standing.guess_overall > _CLEAR_GAIN * (1 - standing.guess_overall)
    guess = standing.guess_elsewhere if clearly_better else standing.best_guess_elsewhere
    if standing.one_class:
        cause = "it learnt from one class, and gives that to every row"
    elif standing.elsewhere > guess + standing.luck:
        return None
    else:
        cause = f"it is right for {standing.elsewhere:.1%} of their rows, and always naming one class for {guess:.1%}"
        if standing.elsewhere > guess + _ROUNDING:
            cause += ", a gap that chance could give with so few rows of some class"
    remedy = "⟦strategy=landmark-svm⟧ learns from all sites' rows."
    if standing.guess_overall >= RARE and not standing.one_class:
        remedy += " For a rare class, ⟦class_weight=balanced⟧ fits and judges the models by balanced accuracy."
    return (
        f"DSVM's winner, the model of site {quoted(standing.winner)}, does no better than guessing at the other sites: "
        f"{cause}. {remedy}"
    )
