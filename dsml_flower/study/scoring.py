"""From the sites' scores of a model to its measures, its threshold and its probabilities.

A *tally* is the counts and sums from which a classifier's measures follow. A policy may *merge* its scores, so that no
bin shows a few patients. A *verdict* says whether the shared model beats one that a site trained alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.fellows import ENOUGH_SITES
from dsml_flower.disclosure.site_figures import ERRORS_WITHHELD, SITE_FIGURES, small_sites_note, withheld_by
from dsml_flower.evaluation import clinical, errors, ranking
from dsml_flower.evaluation.measures import measures, widest_effect
from dsml_flower.evaluation.sigmoids import LineSums, fit_lines
from dsml_flower.evaluation.verdicts import verdict
from dsml_flower.methods.advice import class_rows
from dsml_flower.models.predictors import cut_of
from dsml_flower.models.tally import Tally
from dsml_flower.protocol.score_messages import (
    ErrorSums,
    Judge,
    OwnFigures,
    ScoreTotals,
    SigmoidSums,
    SumErrors,
    SumSigmoids,
)
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.scores import Estimate, Measured, Scores, Validated, Validation, Verdict, VerdictWords
from dsml_flower.report.section import Section
from dsml_flower.study import score_bins
from dsml_flower.study.calibrating import calibrate_at_sites
from dsml_flower.study.own_figures import survey_small_sites, with_figures, with_own_figures, with_two_stage_summaries
from dsml_flower.study.score_requests import ALL_SITES, Contributors, Models, ScoreRequests
from dsml_flower.support.notices import Notice

_PLATT_TOLERANCE = 0.05  # in standard errors
_SLOPE_TOLERANCE = 1e-6
_CASES = 1  # the index of the second of two classes


class Overall(NamedTuple):
    """A model's measures over all sites."""

    shown: Measured
    exact: Measured  # as far as the coordinator knows them. They only choose, and are never shown


class Scorer:
    """Scores `models`, which are the same for all sites or each site's own. `notes` tell what a policy left out."""

    def __init__(
        self,
        sites: Federation,
        models: Models | Mapping[str, Models],
        reported: bool = False,
        contributors: Contributors = ALL_SITES,
    ) -> None:
        self.sites = sites
        self.notes: list[Notice] = []
        self.sections: list[Section] = []  # what a validation adds to the report, beside its measures
        self._requests = ScoreRequests(sites, models, reported, contributors)

    def overall(self, ranks: bool) -> Overall:
        """Return the measures by which settings are chosen.

        This takes one trip. But if the metric `ranks` the rows, as the AUC does, crowded bins are refined in further
        trips.
        """
        if self.sites.outcome.kind != "classes":
            measured, _ = self._error_measures()
            return Overall(measured, measured)
        tallied = self._requests.tally(refines_bins=ranks)
        shown = measures(tallied.shown, unmerged=tallied.unmerged)
        if tallied.unmerged and shown.merged:
            return Overall(shown, measures(tallied.unmerged))
        return Overall(shown, shown)

    def threshold_for(self, measure: str, share: float) -> float | None:
        """Return the threshold that reaches this sensitivity or specificity, or None without scores of both classes."""
        tallies = self._requests.tally().shown
        bins = ranking.ranked(tallies).get(_CASES)
        if bins is None or not bins.pairs:
            return None
        if any(tally.is_merged for tally in tallies):
            return ranking.cut_between_means(bins, measure, share, self._requests.gives_probabilities)
        return ranking.cut_for(bins, measure, share)

    def sigmoids(self) -> tuple[np.ndarray, np.ndarray]:
        """Return Platt's sigmoid for each pair of classes, and the rows of each class that stood behind them.

        A sigmoid is a slope and an intercept on the margin. It is fitted to Platt's targets, 1 / (n + 2) for the first
        class and (n + 1) / (n + 2) for the second, which keep the slope finite where the margins separate the two.
        """
        first, second = np.triu_indices(self.sites.outcome.count, 1)
        counts = class_rows(self.sites) + 1.0
        start = np.column_stack([np.ones(len(first)), np.log(counts[second] / counts[first]) / 2])
        targets = np.column_stack([1 / (counts[first] + 1), counts[second] / (counts[second] + 1)])
        lines, _, rows_behind = self._fit_lines(start, targets, _PLATT_TOLERANCE)
        return lines, rows_behind

    def validation(self, method: str, own_model: Any, event: int, times: Sequence[float] | None = None) -> Validation:
        """Return the measures for the report, over all sites and by site.

        method: how the rows were held back, in words.
        own_model: the settings of a model that each site trains alone to compare with, or None.
        event: which of two classes the measures are of.
        times: at which a survival model's calibration is judged, if it is. If they are empty, a round one is chosen.
        """
        _, part = self._requests.first_model
        if part is None:
            return self._validate_at_whole_sites(method, own_model, event, times)
        validation = self._validate(method, own_model, event, fits_exact_slope=False)
        self._calibrate(self._requests, times)
        return validation

    def _calibrate(self, requests: ScoreRequests, times: Sequence[float] | None) -> None:
        if times is not None:
            calibrated = calibrate_at_sites(requests, times)
            self.sections += calibrated.sections
            self.notes += calibrated.notes

    def _validate_at_whole_sites(
        self, method: str, own_model: Any, event: int, times: Sequence[float] | None
    ) -> Validation:
        """Score all rows of each site. Each also gives its own figures, and the calibration slope is made exact."""
        models = self._requests.models_by_site
        small = survey_small_sites(self._requests)
        n_contributors = len(models) - small.n_sites if small.are_left_out else len(models)
        contributors = Contributors(
            among="large" if small.are_left_out else "all",
            merged_first=self._requests.masked and not ENOUGH_SITES.allows(n_contributors, self._requests.policy),
        )

        def score_together(sites: Federation) -> Validation:
            scorer = Scorer(sites, models, reported=True, contributors=contributors)
            validation = scorer._validate(method, own_model, event, fits_exact_slope=True)
            self.notes += scorer.notes
            return validation

        def score_each(sites: Federation) -> dict[str, OwnFigures]:
            requests = ScoreRequests(sites, models, reported=True, contributors=ALL_SITES)
            return requests.ask(Judge, event=event, beside_small_sites=small.n_sites > 0 and not small.are_left_out)

        schema = self.sites.schema
        validation, own_figures = self.sites.together([(schema, score_together), (schema, score_each)])
        self._calibrate(ScoreRequests(self.sites, models, reported=True, contributors=contributors), times)
        small_names = [site for site, reply in own_figures.items() if reply.is_small]
        if small_names:
            self.notes.append(small_sites_note(small_names, small.are_left_out))
        left_out = tuple(small_names) if small.are_left_out else ()
        validation = with_own_figures(validation, own_figures)._replace(left_out=left_out)
        return with_two_stage_summaries(validation, own_figures, len(self.sites.names))

    def _validate(self, method: str, own_model: Any, event: int, fits_exact_slope: bool) -> Validation:
        """Turn the sites' sums into measures. Masking changes only what is known of each site."""
        if self.sites.outcome.kind != "classes":
            measured, by_site = self._error_measures()
            return Validation(method, measured, None, [Validated(site, by_site[site], None) for site in by_site])

        tallied = self._requests.tally(own_model)
        threshold = self._common_threshold()
        is_compared = own_model is not None
        scores = measures(tallied.shown, threshold, event, tallied.unmerged)
        is_binned = not all(tally.exact for tally in tallied.shown)
        if fits_exact_slope and is_binned and scores.of("calibration_slope") is not None:
            scores = with_figures(scores, {"calibration_slope": self._exact_slope(tallied.unmerged or tallied.shown)})
        if tallied.total is not None:
            scores = self._with_sums_within_sites(scores, tallied.total, is_compared)
        overall_verdict = verdict(tallied.evaluations, scores.measure) if is_compared else None

        sites = []
        for site, evaluation in tallied.by_site.items():
            site_verdict = verdict([evaluation], scores.measure) if is_compared else None
            sites.append(Validated(site, measures([evaluation.tally()], threshold, event), site_verdict))
        for site, words in tallied.site_verdicts.items():
            sites.append(Validated(site, None, _verdict_in_a_word(words, overall_verdict)))
        validation = Validation(method, scores, overall_verdict, sites)
        return self._with_concordance(validation) if self.sites.schema.family.is_ordered else validation

    def _with_concordance(self, validation: Validation) -> Validation:
        """Add the concordance of ordered classes, in one trip. It is unknown if any site withholds its pairs."""
        notes = list(self.notes)
        overall, by_site = self._error_measures()
        self.notes = notes  # Those that it adds would speak of all the measures.

        def with_figure(scores: Measured, measured: Measured) -> Measured:
            # Without an AUC, no two classes have enough patients for their ranks to be shown.
            is_known = measured.rows >= scores.rows and scores.of("auc") is not None
            return with_figures(scores, {"concordance": measured.figures["concordance"] if is_known else Estimate()})

        sites = []
        for site in validation.sites:
            if site.scores is not None and site.name in by_site:
                site = site._replace(scores=with_figure(site.scores, by_site[site.name]))
            sites.append(site)
        return validation._replace(scores=with_figure(validation.scores, overall), sites=sites)

    def _common_threshold(self) -> float | None:
        """Return the models' threshold, or None if they differ in it."""
        thresholds = {cut_of(predictor) for predictor in self._requests.predictors}
        return thresholds.pop() if len(thresholds) == 1 else None

    def _with_sums_within_sites(self, scores: Scores, total: ScoreTotals, is_compared: bool) -> Scores:
        """Correct the measures that would take a masked total for the tally of a single site."""
        if is_compared and scores.balanced_accuracy is not None:  # The sites' verdicts are by this measure.
            scores = replace(scores, measure=self._requests.leading_measure())
        if total.merging_sites.item():
            scores = replace(scores, average_precision_bounds=None)
        return replace(scores, auc_within_sites=None if scores.auc is None else score_bins.auc_within_sites(total))

    def _error_measures(self) -> tuple[Measured, dict[str, Measured]]:
        """Return the measures of an outcome without classes: over all sites and, in the clear, by site."""
        schema = self.sites.schema
        unit = errors.unit_of(schema, self.sites.rows)
        total, replies = self._requests.total_and_replies(SumErrors, unit=unit)

        def measure(sums: ErrorSums) -> Measured:
            n_rows = int(sums.scored_rows.item())
            return errors.error_measures(schema.family, sums.by_ratio(), n_rows, unit, schema.options.has_clusters)

        overall = measure(total)
        if not SITE_FIGURES.errors_may_be_shown(total.with_events, total.dominance, self._requests.policy):
            self.notes.append(Notice.general(ERRORS_WITHHELD))
            overall = replace(overall, figures=dict.fromkeys(overall.figures, Estimate()))
        if self._requests.masked:
            return overall, {}
        silent_sites = [site for site, reply in replies.items() if not reply.scored_rows.item()]
        if silent_sites:
            self.notes.append(withheld_by(silent_sites))
        return overall, {site: measure(reply) for site, reply in replies.items()}

    def _exact_slope(self, tallies: Sequence[Tally]) -> Estimate:
        """Fit the calibration slope to the rows themselves. The bins give a start so near that two trips do."""
        start, _ = clinical.calibration_line(ranking.ranked(tallies)[_CASES])
        lines, variances, _ = self._fit_lines(start[None], np.array([[0.0, 1.0]]), _SLOPE_TOLERANCE)
        return clinical.slope_of(lines[0], float(variances[0]), widest_effect(tallies))

    def _fit_lines(
        self, start: np.ndarray, targets: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fit logistic regressions on the score, each a slope and an intercept, by Newton's method at one trip a step.

        Return them, their slopes' variances, and the rows of each class. `targets` has, for each regression, the
        outcomes that stand for its two classes.
        """
        totals: list[SigmoidSums] = []

        def sums_at(lines: np.ndarray) -> LineSums:
            total = self._requests.total(SumSigmoids, lines=lines, targets=targets)
            totals.append(total)
            return LineSums(total.loss, total.gradient, total.hessian)

        lines, variances = fit_lines(sums_at, start, tolerance)
        return lines, variances, totals[-1].class_rows


def _verdict_in_a_word(words: VerdictWords | None, overall: Verdict | None) -> Verdict | None:
    """Return a site's verdict in a masked study, which has no figures.

    A site gives no word if it held no row back, or has fewer rows than its policy asks for.
    """
    if overall is None:
        return None
    return Verdict(dict.fromkeys(overall.gains), overall.measure, words or "too few rows to tell")
