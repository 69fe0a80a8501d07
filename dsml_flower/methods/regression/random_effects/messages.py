"""The messages that come before a mixed model's fit, to judge its groups, and after it, for the sites' own effects."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import FiniteFloat, PositiveInt

from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import ANY, Reply, Request, Sums, SumsRequest
from dsml_flower.support.serialisation.arrays import checked
from dsml_flower.tables.formula.grouping_terms import RandomTerm
from dsml_flower.tables.schema import Schema

_APART = Discloses("counts", "the patients who differ within a site or a group, in each column")


class GroupCounts(Sums):
    # The groups of the formula's column, and the small ones among them. Three wards are no small count of patients.
    groups: Annotated[np.ndarray, Discloses("moments", "the number of groups, and of those with few patients")]
    columns: Annotated[np.ndarray, _APART]  # (random terms, columns)
    slopes: Annotated[np.ndarray, _APART]  # for the slopes of each random term in turn


class CountGroups(SumsRequest[GroupCounts], name="newton.CountGroups"):
    doing = "counting the groups"

    terms: tuple[RandomTerm, ...]
    enough: PositiveInt  # a site counts patients no further

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_slopes = sum(len(term.slopes) for term in self.terms)
        return {"groups": (2,), "columns": (len(self.terms), schema.design.width), "slopes": (n_slopes,)}


@dataclass(frozen=True, kw_only=True)
class EffectSettings:
    """A fitted mixed model, for a site that predicts its own effects. All is in the outcome's own units."""

    method: Literal["random-effects"] = "random-effects"
    coef: list[FiniteFloat]  # of the design's columns as the request's schema scales them, and then the intercept
    covariances: list[list[list[FiniteFloat]]]  # of each random term
    residual_sd: FiniteFloat | None
    reference: dict[str, str]


class EffectTerms(Reply, name="newton.EffectTerms"):
    withheld: Annotated[bool, Discloses("names", "whether its own predicted effects are withheld")]


class AskAboutEffects(Request[EffectTerms], name="newton.AskAboutEffects"):
    message_type = ANY


class SiteEffects(Reply, name="newton.SiteEffects"):
    may_be_withheld = True

    effects: Annotated[np.ndarray, Discloses("results", "the site's own predicted effects")]
    sds: Annotated[np.ndarray, Discloses("results", "their standard deviations")]


class PredictEffects(Request[SiteEffects], name="newton.PredictEffects"):
    doing = "predicting each site's effects"

    model: EffectSettings

    def check(self, reply: SiteEffects, schema: Schema) -> None:
        n_effects = len(self.model.covariances[0])
        checked(vars(reply), "effects", (n_effects,))
        checked(vars(reply), "sds", (n_effects,))
