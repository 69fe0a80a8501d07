"""The messages about a propensity score and its weights.

Where an array has an axis for the groups, the controls come first. A patient has two weights: the *base* one of
⟦weights⟧, or else 1, and the *final* one, which is that times the score's. Both are in units of the base weights' mean.
"""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from dsml_flower.disclosure.propensity_weights import ENOUGH_AT_EACH_SCORE
from dsml_flower.methods.regression.messages import ScoreProducts, Start, SummedDerivatives, SummedGradient
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.leverage_messages import Objections, Products, Verdict
from dsml_flower.protocol.messages import Reply, Sums, SumsRequest
from dsml_flower.protocol.quantile_messages import Bins
from dsml_flower.tables.formula.cells import count_cells
from dsml_flower.tables.formula.lines import column_lines
from dsml_flower.tables.formula.support import term_lines
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.weighting import score_of

N_BINS = 20  # of equal width, from 0 to 1
BASE, FINAL = range(2)
CONTROL, TREATED = range(2)

_BALANCE = "each confounder's sum and sum of squares in each treatment group, with and without the weights"


class ScoreLines(Sums):
    behind: Annotated[np.ndarray, Discloses("counts", "the patients behind each level and term of a propensity score")]


class CountScoreLines(SumsRequest[ScoreLines], name="propensity.CountScoreLines"):
    doing = "counting the patients behind the score's terms"

    enough: PositiveInt  # a site counts no further
    within_sites: bool

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"behind": (1, len(column_lines(schema)) + len(term_lines(schema.design)))}


class GroupSizes(Sums):
    patients: Annotated[np.ndarray, Discloses("counts", "the patients in each treatment group")]
    # (groups, kinds), each up to `enough`. The kinds are the classes, the event, or the values off the commonest.
    outcomes: Annotated[np.ndarray, Discloses("counts", "whether each treatment group has enough of each outcome")]
    # (groups, cells), each up to `enough`. A score of many values has one cell.
    cells: Annotated[np.ndarray, Discloses("counts", "whether each group has enough at each value of a score")]


def kinds_of_outcome(study: Schema) -> int:
    """Return how many kinds of outcome each group needs enough patients of. A description has none."""
    if not study.options.has_outcome:
        return 0
    return study.outcome.count if study.family.compares_classes else 1


class CountGroups(SumsRequest[GroupSizes], name="propensity.CountGroups"):
    doing = "fitting the propensity score"

    n_kinds: NonNegativeInt
    enough: PositiveInt

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_cells = count_cells(ENOUGH_AT_EACH_SCORE.coarse_columns(schema.design))
        return {"patients": (2,), "outcomes": (2, self.n_kinds), "cells": (2, n_cells)}


class ScoreSpread(Sums):
    patients: Annotated[np.ndarray, Discloses("counts", "the patients in each treatment group")]
    bins: Annotated[np.ndarray, Discloses("counts", "each treatment group's patients in 20 bins of the score")]
    # (groups, 2): those whose score is below the request's bounds, and those above.
    extreme: Annotated[np.ndarray, Discloses("counts", "each treatment group's patients with a score near 0 or 1")]
    # (groups, 2, 2): the summed outer products of each patient's base and final weight.
    weight_products: Annotated[np.ndarray, Discloses("moments", "the sums of the weights and of their squares")]
    weights: Annotated[np.ndarray, Discloses("moments", "the sums of the weights and of their squares")]  # (groups, 2)
    # The site's excess of treated patients over those that the score expects, squared; and its variance by chance.
    # The first is divided by the second, so that its total is a chi-squared statistic.
    between_sites: Annotated[np.ndarray, Discloses("moments", "how much the sites differ in whom they treat")]


class SpreadScores(SumsRequest[ScoreSpread], name="propensity.SpreadScores"):
    doing = "comparing the groups' scores"

    low: float  # log odds
    high: float

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {
            "patients": (2,),
            "bins": (2, N_BINS),
            "extreme": (2, 2),
            "weight_products": (2, 2, 2),
            "weights": (2, 2),
            "between_sites": (2,),
        }


class JudgeWeights(Verdict, name="propensity.JudgeWeights"):
    """Asks whether a patient's weight stands out, given the total of `ScoreSpread.weight_products`."""

    weight_products: np.ndarray

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sites": (1,)}


class BalanceSums(Sums):
    # Both are shaped (groups, base and final, columns).
    sums: Annotated[np.ndarray, Discloses("moments", _BALANCE)]
    squares: Annotated[np.ndarray, Discloses("moments", _BALANCE)]
    # (groups, columns): those who have a level, or who are off a number's commonest value.
    behind: Annotated[np.ndarray, Discloses("counts", "the patients of each treatment group at each level")]
    withholding: Annotated[np.ndarray, Discloses("counts", "how many sites withhold a term's balance", of_sites=True)]


class SumBalance(SumsRequest[BalanceSums], name="propensity.SumBalance"):
    """The schema's terms are those whose balance is wanted."""

    doing = "summing the confounders in each group"

    enough: PositiveInt

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        width = schema.design.width
        return {
            "sums": (2, 2, width),
            "squares": (2, 2, width),
            "behind": (2, width),
            "withholding": (len(schema.design.model_terms),),
        }


REPLIES: tuple[type[Reply], ...] = (
    ScoreLines,
    Products,
    Objections,
    Start,
    SummedGradient,
    SummedDerivatives,
    ScoreProducts,
    GroupSizes,
    ScoreSpread,
    BalanceSums,
)


def replies_of_a_score(options: ColumnOptions) -> tuple[type[Reply], ...]:
    """Return `REPLIES`, and those that place the knots of the score's splines."""
    factors = [factor for term in score_of(options).formula.terms for factor in term]
    lacks_knots = any(factor.df and not factor.knots for factor in factors)
    return (Bins, *REPLIES) if lacks_knots else REPLIES
