"""Sending models to the sites to be scored, and adding up what comes back, masked or not.

A *tally* is the counts and sums from which a classifier's measures follow. A policy *merges* scores until no bin or
count shows a few patients. That is done to the masked total or, if too few sites add to it, by each site first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.fellows import ENOUGH_SITES
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.disclosure.scores import MERGED_SCORES
from dsml_flower.evaluation import ranking
from dsml_flower.evaluation.measures import RARE
from dsml_flower.methods.advice import class_rows
from dsml_flower.models.model import Model
from dsml_flower.models.tally import Tally
from dsml_flower.protocol.score_messages import BINNED_FIELDS, Among, Evaluate, Evaluation, ScoreTotals, SumScores
from dsml_flower.protocol.sites import Federation, added
from dsml_flower.report.scores import Measure, VerdictWords
from dsml_flower.study import score_bins
from dsml_flower.support.serialisation.arrays import stack

Models = Sequence[tuple[Model, int | None]]  # each with the part that it is scored on; None is all rows

_MAX_TIED_SHARE = 0.01  # of the pairs in a masked total, which keeps the AUC within 0.005
_MIN_PROGRESS = 0.9  # Bins are refined again only if the last time left at most this share of the ties.
_MAX_REFINEMENTS = 3


class Contributors(NamedTuple):
    """Which sites add to a total of scores, and how. The fields are those of a `Scoring` request."""

    among: Among = "all"  # or only the large sites, or only the small ones
    merged_first: bool = False  # Each site merges its own scores before it masks them.


ALL_SITES = Contributors()


class Tallied(NamedTuple):
    """What the coordinator learns of a classifier's scores."""

    shown: list[Tally]  # as they may be shown
    evaluations: list[Evaluation]  # each site's or, if masked, the total as if one site had sent it
    # Only in the clear.
    by_site: Mapping[str, Evaluation] = {}
    # Only if masked.
    total: ScoreTotals | None = None
    unmerged: Sequence[Tally] = ()  # the total before the policy merged its scores
    site_verdicts: Mapping[str, VerdictWords | None] = {}


def stacked(models: Models) -> dict[str, Any]:
    """Return the fields of a `Scoring` request that hold these models."""
    arrays = []
    for model, _ in models:
        # `guessed` names the sites whose intercept was not estimable, which does not change any score.
        arrays.append({name: array for name, array in model._predictor.to_arrays().items() if name != "guessed"})
    return {
        "arrays": stack(arrays),
        "schemas": tuple(model._schema for model, _ in models),
        "parts": tuple(part for _, part in models),
    }


class ScoreRequests:
    """Asks the sites about some models, which are the same for all sites or each site's own."""

    def __init__(
        self, sites: Federation, models: Models | Mapping[str, Models], reported: bool, contributors: Contributors
    ) -> None:
        """`reported` says that the scores go into the report, and do not only choose settings."""
        self.sites = sites
        self.masked = bool(sites.header.peers)
        self.policy = sites.totals.policy if sites.totals else UNRESTRICTED
        self.models_by_site = models if isinstance(models, Mapping) else dict.fromkeys(sites.names, models)
        self.predictors = [model._predictor for site_models in self.models_by_site.values() for model, _ in site_models]
        if self.masked and not ENOUGH_SITES.allows(len(sites.names), self.policy):  # This is so if one is left out.
            contributors = contributors._replace(merged_first=True)
        self._contributors = contributors
        self._models = models
        self._reported = reported
        self._scope = {"reported": reported, **contributors._asdict()}

        # Sites with the same models share one stack, so that its arrays are held once.
        distinct = {id(site_models): site_models for site_models in self.models_by_site.values()}
        stacks = {key: stacked(site_models) for key, site_models in distinct.items()}
        self._stack_by_site = {site: stacks[id(site_models)] for site, site_models in self.models_by_site.items()}
        self._stack_for_all = next(iter(stacks.values()))
        if self.masked and isinstance(models, Mapping) and sites.header.split.by_site:
            # Masks cancel only if all sites get the same request, so each gets every site's model.
            first_models = [site_models[0] for site_models in models.values()]
            self._stack_for_all = stacked(first_models) | {"scored_at": tuple(models)}

    def through(self, sites: Federation, contributors: Contributors | None = None) -> "ScoreRequests":
        """Return the same requests for a job of `sites.together`, and optionally among other contributors."""
        return ScoreRequests(sites, self._models, self._reported, contributors or self._contributors)

    @property
    def policy_for_the_total(self) -> Policy:
        """The policy that the coordinator applies to a total. It is none if each site has held its own part to it."""
        return UNRESTRICTED if self._contributors.merged_first else self.policy

    @property
    def first_model(self) -> tuple[Model, int | None]:
        """The first site's first model, with the part that it is scored on."""
        return next(iter(self.models_by_site.values()))[0]

    @property
    def gives_probabilities(self) -> bool:
        return self.predictors[0].gives_probabilities

    def ask(self, request_type: Any, **fields: Any) -> dict[str, Any]:
        """Return each site's reply to a request about its own models."""
        requests = {
            site: request_type(**models, **(self._scope | fields)) for site, models in self._stack_by_site.items()
        }
        return self.sites.ask(requests)

    def total(self, request_type: Any, **fields: Any) -> Any:
        return self.total_and_replies(request_type, **fields)[0]

    def total_and_replies(self, request_type: Any, **fields: Any) -> tuple[Any, dict[str, Any]]:
        """Return the total of the sites' sums, and each reply. In a masked study, a reply's own sums are noise."""
        if self.masked:
            return self.sites.total_and_own(request_type(**self._stack_for_all, **(self._scope | fields)))
        replies = self.ask(request_type, **fields)
        return added(replies.values(), weighted=False), replies

    def leading_measure(self) -> Measure:
        """Return the measure by which the sites of a masked study give their verdicts."""
        counts = class_rows(self.sites)
        return "balanced_accuracy" if counts.max() >= RARE * counts.sum() else "accuracy"

    def tally(self, own_model: Any = None, refines_bins: bool = True) -> Tallied:
        """Have the sites evaluate a classifier. `own_model` has the settings of a model for each to train alone.

        In the clear, each site bins its own scores. A masked total needs bins that all share, and takes a further
        trip if those are crowded.
        """
        own_settings = None if own_model is None else asdict(own_model)
        if not self.masked:
            by_site = self.ask(Evaluate, own=own_settings)
            return Tallied([reply.tally() for reply in by_site.values()], list(by_site.values()), by_site)

        edges = score_bins.first_edges(self.gives_probabilities, coarse=MERGED_SCORES.applies(self.policy))
        measure = self.leading_measure()
        total, replies = self.total_and_replies(SumScores, own=own_settings, measure=measure, edges=edges)
        if refines_bins:
            total, edges = self._with_finer_bins(total, edges, measure)
        unmerged = score_bins.tally_of(total, edges, self.gives_probabilities)
        merged, evaluation = self._as_shown(total, unmerged)
        withheld_classes = score_bins.withheld_classes_of(total)
        return Tallied(
            shown=[merged, withheld_classes],
            evaluations=[evaluation],
            total=total,
            unmerged=[unmerged, withheld_classes],
            site_verdicts={site: reply.verdict for site, reply in replies.items()},
        )

    def _with_finer_bins(
        self, total: ScoreTotals, edges: np.ndarray, measure: Measure
    ) -> tuple[ScoreTotals, np.ndarray]:
        """Ask again with finer bins while too many pairs of scores share one. Return the total, and its edges."""
        previous_tied_share = np.inf
        for _ in range(_MAX_REFINEMENTS):
            tally = score_bins.tally_of(total, edges, self.gives_probabilities)
            tied_share = _tied_share(tally)
            few_ties = tied_share <= _MAX_TIED_SHARE
            no_progress = tied_share > _MIN_PROGRESS * previous_tied_share
            if few_ties or no_progress or tally.is_merged:
                break  # Finer bins would separate no more scores.
            edges = score_bins.refined_edges(edges, total, self.gives_probabilities)
            finer = self.total(SumScores, measure=measure, edges=edges)
            total = replace(total, **{name: getattr(finer, name) for name in BINNED_FIELDS})
            previous_tied_share = tied_share
        return total, edges

    def _as_shown(self, total: ScoreTotals, tally: Tally) -> tuple[Tally, Evaluation]:
        """Hold a masked total to the rule on scores, unless each site has held its own part to it."""
        comparison = score_bins.comparison_of(total)
        if not self._contributors.merged_first:
            behind = score_bins.behind_of(total)
            tally = MERGED_SCORES.merged(tally, behind, self.policy)
            only_right = MERGED_SCORES.rounded_comparison(comparison.only_right, tally, behind, self.policy)
            comparison = comparison._replace(only_right=only_right)
        return tally, Evaluation.of(tally, comparison)


def _tied_share(tally: Tally) -> float:
    """Return the share of the pairs of a case and a control that lie in one bin, as a mean over the classes."""
    shares = [ranking.tied_share(bins) for bins in ranking.ranked([tally]).values()]
    return float(np.mean(shares)) if shares else 0.0
