"""Scoring models at the sites: from each site's tally or, in a masked study, from totals."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.dominance import NO_DOMINANT_PATIENT, spreads_of
from dsml_flower.disclosure.fellows import ENOUGH_SITES
from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.disclosure.scores import MERGED_SCORES
from dsml_flower.disclosure.site_figures import (
    ERRORS_WITHHELD,
    SITE_FIGURES,
    ScoredPatients,
    small_sites_note,
    withheld_by,
)
from dsml_flower.evaluation import clinical, errors, ranking
from dsml_flower.evaluation.measures import RARE, measures, widest_effect
from dsml_flower.evaluation.sigmoids import fit_lines
from dsml_flower.evaluation.verdicts import verdict
from dsml_flower.methods.advice import class_rows
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import cut_of
from dsml_flower.models.tally import Tally
from dsml_flower.protocol.score_messages import (
    CountSmallSites,
    ErrorSums,
    Evaluate,
    Evaluation,
    Judge,
    OwnFigures,
    ScoreTotals,
    SmallSites,
    SumErrors,
    SumScores,
    SumSigmoids,
)
from dsml_flower.protocol.sites import Federation, added
from dsml_flower.report.contents import (
    Estimate,
    Measure,
    Measured,
    Scores,
    Validated,
    Validation,
    Verdict,
    VerdictWords,
)
from dsml_flower.study import score_bins
from dsml_flower.support.serialisation.arrays import stack

Models = Sequence[tuple[Model, int | None]]  # each with the part that it is scored on; None is all rows

_MOST_TIED = 0.01  # of the pairs in a masked total, which keeps the AUC within 0.005
_REFINEMENTS = 3


class Tallied(NamedTuple):
    tallies: list[Tally]  # as they may be shown
    replies: dict[str, Evaluation]  # each site's or, if masked, the total as if one site had sent it
    total: ScoreTotals | None = None
    verdicts: Mapping[str, Any] = {}
    unmerged: Sequence[Tally] = ()  # a masked total


class Overall(NamedTuple):
    shown: Measured
    exact: Measured  # as far as the coordinator knows them. They only choose, and are never shown


class Scorer:
    """`models` are the same for all sites, or each site's own. `notes` tell what a policy left out."""

    def __init__(
        self, sites: Federation, models: Models | Mapping[str, Models], reported: bool = False, **scope: Any
    ) -> None:
        """`scope` has the requests' fields that say which sites add to a total."""
        self.sites, self.masked = sites, bool(sites.header.peers)
        self.policy = sites.totals.policy if sites.totals else UNRESTRICTED
        self.notes: list[str] = []
        if self.masked and not ENOUGH_SITES.allows(len(sites.names), self.policy):  # since one is left out
            scope["merged_first"] = True
        self._each = models if isinstance(models, Mapping) else dict.fromkeys(sites.names, models)
        self._predictors = [model._predictor for own in self._each.values() for model, _ in own]
        distinct = {id(own): own for own in self._each.values()}  # so that the same arrays are held once
        fields = {key: stacked(own) | {"reported": reported} | scope for key, own in distinct.items()}
        self._fields = {site: fields[id(own)] for site, own in self._each.items()}
        self._for_all: dict[str, Any] = next(iter(self._fields.values()))
        if self.masked and isinstance(models, Mapping) and sites.header.split.by_site:
            # Masks cancel only if all sites get the same request.
            self._for_all = self._for_all | stacked([own[0] for own in models.values()]) | {"scored_at": tuple(models)}

    def _ask(self, kind: Any, **fields: Any) -> dict[str, Any]:
        return self.sites.ask({site: kind(**own, **fields) for site, own in self._fields.items()})

    def _total(self, kind: Any, **fields: Any) -> tuple[Any, dict[str, Any]]:
        if self.masked:
            return self.sites.total_and_own(kind(**self._for_all, **fields))
        replies = self._ask(kind, **fields)
        return added(replies.values(), False), replies

    def tallied(self, own: Any = None, refined: bool = True) -> Tallied:
        """`own` is how each site would have trained alone. A masked total with crowded bins takes a further trip."""
        if not self.masked:
            replies = self._ask(Evaluate, own=own and asdict(own))
            return Tallied([reply.tally() for reply in replies.values()], replies)
        probabilities, measure = self._predictors[0].gives_probabilities, self._leading_measure()
        edges = score_bins.first_edges(probabilities, coarse=MERGED_SCORES.applies(self.policy))
        total, verdicts = self._total(SumScores, own=own and asdict(own), measure=measure, edges=edges)
        unmerged, previous_tied_share = score_bins.tally_of(total, edges, probabilities), np.inf
        for _ in range(_REFINEMENTS if refined else 0):
            tied_share = float(np.mean([ranking.tied_share(bins) for bins in ranking.ranked([unmerged]).values()] or 0))
            if tied_share <= _MOST_TIED or tied_share > 0.9 * previous_tied_share or unmerged.is_merged:
                break  # Finer bins would separate no more scores.
            edges = score_bins.refined(edges, total.bins, probabilities)
            finer = self._total(SumScores, measure=measure, edges=edges)[0]
            total = replace(total, bins=finer.bins, bin_patients=finer.bin_patients)
            unmerged, previous_tied_share = score_bins.tally_of(total, edges, probabilities), tied_share

        behind, marks = score_bins.behind_of(total), score_bins.marks_of(total)
        only, brier_difference = score_bins.comparison_of(total)
        merged = unmerged
        if not self._for_all.get("merged_first"):
            merged = MERGED_SCORES.merged(unmerged, behind, self.policy)
            only = MERGED_SCORES.rounded_comparison(only, merged, behind, self.policy)
        replies = {"": Evaluation.of(merged, only, brier_difference)}
        return Tallied([merged, marks], replies, total, verdicts, [unmerged, marks])

    def threshold_for(self, measure: str, share: float) -> float | None:
        """That reaches this sensitivity or specificity. There is none without scores of both classes."""
        tallies = self.tallied().tallies
        bins = ranking.ranked(tallies).get(1)
        if bins is None or not bins.pairs:
            return None
        if any(one.is_merged for one in tallies):
            return ranking.cut_between_means(bins, measure, share, self._predictors[0].gives_probabilities)
        return ranking.cut_for(bins, measure, share)

    def _leading_measure(self) -> Measure:
        counts = class_rows(self.sites)
        return "balanced_accuracy" if counts.max() >= RARE * counts.sum() else "accuracy"

    def errors(self) -> tuple[Measured, dict[str, Measured]]:
        """Of an outcome without classes: overall and, in the clear, by site."""
        schema = self.sites.schema
        unit = errors.unit_of(schema, self.sites.rows)
        total, replies = self._total(SumErrors, unit=unit)

        def measured(sums: ErrorSums) -> Measured:
            rows = int(sums.scored[0])
            return errors.error_measures(schema.family, sums.sums, rows, unit, bool(schema.options.group))

        overall = measured(total)
        if not SITE_FIGURES.errors_may_be_shown(total.with_events, total.squared_errors, self.policy):
            self.notes.append(ERRORS_WITHHELD)
            overall = replace(overall, figures=dict.fromkeys(overall.figures, Estimate()))
        if self.masked:
            return overall, {}
        silent = [site for site, reply in replies.items() if not reply.scored[0]]
        if silent:
            self.notes.append(withheld_by(silent))
        return overall, {site: measured(reply) for site, reply in replies.items()}

    def overall(self, ranks: bool) -> Overall:
        """For choosing. Unless `ranks` decide, it takes one trip."""
        if self.sites.outcome.kind != "classes":
            measured = self.errors()[0]
            return Overall(measured, measured)
        found = self.tallied(refined=ranks)
        shown = measures(found.tallies, unmerged=found.unmerged)
        return Overall(shown, measures(found.unmerged) if found.unmerged and shown.merged else shown)

    def sigmoids(self) -> tuple[np.ndarray, np.ndarray]:
        """Platt's, with his targets, which keep a slope finite where the margins separate two classes.

        Also the rows of each class that stood behind them.
        """
        first, second = np.triu_indices(self.sites.outcome.count, 1)
        counts = class_rows(self.sites) + 1.0
        start = np.column_stack([np.ones(len(first)), np.log(counts[second] / counts[first]) / 2])
        targets = np.column_stack([1 / (counts[first] + 1), counts[second] / (counts[second] + 1)])
        heard = []

        def sums_at(lines: np.ndarray) -> np.ndarray:
            heard.append(self._total(SumSigmoids, lines=lines, targets=targets)[0])
            return heard[-1].sums

        return fit_lines(sums_at, start, 0.05)[0], heard[-1].counts

    def validation(self, method: str, own: Any, event: int) -> Validation:
        """Where whole sites are scored, each also gives its own figures, and a calibration slope is made exact."""
        scores_whole_sites = next(iter(self._each.values()))[0][1] is None
        if not scores_whole_sites:
            return self._validation(method, own, event, False)
        small_sites, are_left_out = self._small_sites()
        contributing = len(self._each) - small_sites if are_left_out else len(self._each)
        scope: dict[str, Any] = {
            "among": "large" if are_left_out else "all",
            "merged_first": self.masked and not ENOUGH_SITES.allows(contributing, self.policy),
        }

        def of_the_total(sites: Federation) -> Validation:
            scorer = Scorer(sites, self._each, True, **scope)
            scorer.notes = self.notes
            return scorer._validation(method, own, event, True)

        def of_each_site(sites: Federation) -> dict[str, OwnFigures]:
            beside_small_sites = small_sites > 0 and not are_left_out
            return Scorer(sites, self._each, True)._ask(Judge, event=event, beside_small_sites=beside_small_sites)

        found, judged = self.sites.together([(self.sites.schema, job) for job in (of_the_total, of_each_site)])
        small = [site for site, reply in judged.items() if reply.is_small]
        if small:
            self.notes.append(small_sites_note(small, are_left_out))
        return self._with_own_figures(found, judged)._replace(left_out=tuple(small) if are_left_out else ())

    def _small_sites(self) -> tuple[int, bool]:
        """How many sites may give no figures of their own, and whether they must stay out of the total."""
        if not MERGED_SCORES.applies(self.policy):
            return 0, False
        schema = self._for_all["schemas"][0]
        survey: SmallSites = self._total(CountSmallSites)[0]
        if not self.sites.header.split.by_site:
            NO_DOMINANT_PATIENT.require_of_model(spreads_of(schema, survey.magnitudes), self.policy)
        small_sites = round(survey.sites[0])
        if small_sites in (0, len(self._each)):
            return small_sites, False
        together = ScoredPatients(round(survey.patients[0]), survey.patients[1:], [])
        if SITE_FIGURES.may_be_shown(together, self.policy):
            magnitudes = self._total(CountSmallSites, among="small")[0].magnitudes
            together = together._replace(spreads=spreads_of(schema, magnitudes))
        return small_sites, not SITE_FIGURES.may_be_shown(together, self.policy)

    def _with_own_figures(self, found: Validation, judged: Mapping[str, OwnFigures]) -> Validation:
        known = {site.name: site.scores for site in found.sites}
        sites = []
        for site, reply in judged.items():
            scores = known.get(site)
            if scores is None and reply.rows is not None:
                scores = Measured(rows=reply.rows, figures={})
            if scores is not None:
                told = reply.figures or {}
                scores = with_figures(scores, {name: Estimate(*told.get(name, ())) for name in found.scores.figures})
            sites.append(Validated(site, scores, None))
        benefits = [(site.scores.rows, site.scores.of("net_benefit")) for site in sites if site.scores]
        counted = [(rows, benefit) for rows, benefit in benefits if benefit is not None]
        if found.scores.of("net_benefit") is None and counted and sum(rows for rows, _ in counted) == found.scores.rows:
            mean = sum(rows * benefit for rows, benefit in counted) / found.scores.rows  # each at its own threshold
            found = found._replace(scores=with_figures(found.scores, {"net_benefit": Estimate(mean)}))
        return found._replace(sites=sites)

    def _validation(self, method: str, own: Any, event: int, exact: bool) -> Validation:
        if self.sites.outcome.kind != "classes":
            overall, by_site = self.errors()
            return Validation(method, overall, None, [Validated(site, one, None) for site, one in by_site.items()])
        found, cuts = self.tallied(own), set(map(cut_of, self._predictors))
        cut = cuts.pop() if len(cuts) == 1 else None
        scores = measures(found.tallies, cut, event, found.unmerged)
        if exact and scores.of("calibration_slope") is not None and not all(one.exact for one in found.tallies):
            scores = with_figures(scores, {"calibration_slope": self._slope(found.unmerged or found.tallies)})
        if found.total is None:
            sites = [
                Validated(site, measures([one.tally()], cut, event), own and verdict([one], scores.measure))
                for site, one in found.replies.items()
            ]
            return Validation(method, scores, own and verdict(list(found.replies.values()), scores.measure), sites)
        areas = [right / pairs for right, pairs in found.total.areas.tolist() if pairs]
        if own is not None and scores.balanced_accuracy is not None:  # the sites' verdicts are by this one
            scores = replace(scores, measure=self._leading_measure())
        scores = replace(
            scores,
            auc_within_sites=float(np.mean(areas)) if areas and scores.auc is not None else None,
            average_precision_bounds=None if found.total.merging_sites[0] else scores.average_precision_bounds,
        )
        of_all = own and verdict(list(found.replies.values()), scores.measure)
        sites = []
        for site, reply in found.verdicts.items():
            # A site gives no word if it held no row back, or has fewer rows than its policy asks for.
            words: VerdictWords = reply.verdict or "too few rows to tell"
            sites.append(Validated(site, None, own and Verdict(dict.fromkeys(of_all.gains), of_all.measure, words)))
        return Validation(method, scores, of_all, sites)

    def _slope(self, tallies: Sequence[Tally]) -> Estimate:
        """The bins give a start that is so near that two trips do."""
        start, targets = clinical.calibration_line(ranking.ranked(tallies)[1])[0], np.array([[0.0, 1.0]])
        lines, variances = fit_lines(
            lambda at: self._total(SumSigmoids, lines=at, targets=targets)[0].sums, start[None], 1e-6
        )
        return clinical.slope_of(lines[0], float(variances[0]), widest_effect(tallies))


def with_figures(scores: Any, figures: dict[str, Estimate]) -> Any:
    own = {name: figures[name].value for name in ("auc",) if name in figures and isinstance(scores, Scores)}
    if isinstance(scores, Scores) and "average_precision" in figures:  # a site's own is exact
        own["average_precision_bounds"] = (value := figures["average_precision"].value) and [value, value]  # type: ignore[assignment]
    return replace(scores, figures=scores.figures | figures, **own)


def stacked(models: Models) -> dict[str, Any]:
    arrays = [
        {name: one for name, one in model._predictor.to_arrays().items() if name != "guessed"} for model, _ in models
    ]
    schemas, parts = tuple(model._schema for model, _ in models), tuple(part for _, part in models)
    return {"arrays": stack(arrays), "schemas": schemas, "parts": parts}
