"""Scoring models at the sites: from each site's tally or, in a masked study, from totals."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.evaluation import clinical, errors, ranking
from dsml_flower.evaluation.measures import RARE, measures, widest_effect
from dsml_flower.evaluation.sigmoids import fit_lines
from dsml_flower.evaluation.verdicts import verdict
from dsml_flower.federation.score_messages import (
    CountSmallSites,
    Evaluate,
    Evaluation,
    Judge,
    OwnFigures,
    ScoreTotals,
    SumErrors,
    SumScores,
    SumSigmoids,
)
from dsml_flower.federation.sites import Federation, added
from dsml_flower.methods.advice import class_rows
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import cut_of
from dsml_flower.models.tally import Tally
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
from dsml_flower.serialisation.arrays import stack
from dsml_flower.study import score_bins

Models = Sequence[tuple[Model, int | None]]  # each with the part that it is scored on; None is all rows

_MOST_TIED = 0.01  # of the pairs in a masked total, which keeps the AUC within 0.005
_REFINEMENTS = 3


class Tallied(NamedTuple):
    tallies: list[Tally]
    replies: dict[str, Evaluation]  # each site's or, if masked, the total as if one site had sent it
    total: ScoreTotals | None = None
    verdicts: Mapping[str, Any] = {}


class Scorer:
    """`models` are the same for all sites or, in the clear, each site's own."""

    def __init__(self, sites: Federation, models: Models | Mapping[str, Models], reported: bool = False) -> None:
        self.sites, self.masked = sites, bool(sites.header.peers)
        self.unasked: list[str] = []  # for figures of their own
        self._each = models if isinstance(models, Mapping) else dict.fromkeys(sites.names, models)
        self._predictors = [model._predictor for own in self._each.values() for model, _ in own]
        distinct = {id(own): own for own in self._each.values()}  # so that the same arrays are held once
        fields: dict[int, dict[str, Any]] = {
            key: stacked(own) | {"reported": reported} for key, own in distinct.items()
        }
        self._fields = {site: fields[id(own)] for site, own in self._each.items()}

    def _ask(self, kind: Any, **fields: Any) -> dict[str, Any]:
        return self.sites.ask({site: kind(**own, **fields) for site, own in self._fields.items()})

    def _total(self, kind: Any, **fields: Any) -> tuple[Any, dict[str, Any]]:
        if self.masked:
            return self.sites.total_and_own(kind(**self._fields[self.sites.names[0]], **fields))
        return added((replies := self._ask(kind, **fields)).values(), False), replies

    def tallied(self, own: Any = None, refined: bool = True) -> Tallied:
        """`own` is how each site would have trained alone. A masked total with crowded bins takes a further trip."""
        if not self.masked:
            replies = self._ask(Evaluate, own=own and asdict(own))
            return Tallied([one.tally() for one in replies.values()], replies)
        probabilities, measure = self._predictors[0].gives_probabilities, self._leading_measure()
        edges = score_bins.first_edges(probabilities)
        total, verdicts = self._total(SumScores, own=own and asdict(own), measure=measure, edges=edges)
        tied = np.inf
        for _ in range(_REFINEMENTS * refined):
            by_class = ranking.ranked(score_bins.tallies_of(total, edges, probabilities)).values()
            before, tied = tied, float(np.mean(list(map(ranking.tied_share, by_class)) or [0]))
            if tied <= _MOST_TIED or tied > 0.9 * before or total.overall[4]:  # what is left are true ties
                break
            edges = score_bins.refined(edges, total.bins, probabilities)
            total = replace(total, bins=self._total(SumScores, measure=measure, edges=edges)[0].bins)
        tallies = score_bins.tallies_of(total, edges, probabilities)
        return Tallied(tallies, score_bins.evaluations_of(total, tallies), total, verdicts)

    def _leading_measure(self) -> Measure:
        counts = class_rows(self.sites)
        return "balanced_accuracy" if counts.max() >= RARE * counts.sum() else "accuracy"

    def errors(self) -> tuple[Measured, dict[str, Measured]]:
        """Of another family than binomial: overall and, in the clear, by site."""
        schema = self.sites.schema
        total, replies = self._total(SumErrors, unit=(unit := errors.unit_of(schema, self.sites.rows)))

        def measured(one: Any) -> Measured:
            return errors.error_measures(
                schema.outcome.kind, one.sums, int(one.scored[0]), unit, bool(schema.options.group)
            )

        return measured(total), {} if self.masked else {site: measured(one) for site, one in replies.items()}

    def overall(self, ranks: bool) -> Measured:
        """For choosing. Unless `ranks` decide, it takes one trip."""
        return (
            measures(self.tallied(refined=ranks).tallies) if self.sites.outcome.kind == "classes" else self.errors()[0]
        )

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
        whole = next(iter(self._each.values()))[0][1] is None
        if not whole:
            return self._validation(method, own, event, False)
        jobs = [
            lambda sites: Scorer(sites, self._each, True)._validation(method, own, event, True),
            lambda sites: Scorer(sites, self._each, True)._own_figures(event),
        ]
        found, judged = self.sites.together([(self.sites.schema, job) for job in jobs])
        known, sites = {one.name: one.scores for one in found.sites}, []
        self.unasked = [site for site in self._each if site not in judged]
        for site in self._each:
            told = judged[site].figures or {} if site in judged else {}
            figures = {name: Estimate(*told.get(name, ())) for name in found.scores.figures}
            scores = known.get(site) or Measured(rows=self.sites.members[site].rows, figures={})
            sites.append(Validated(site, with_figures(scores, figures), None))
        benefits = [(one.scores.rows, one.scores.of("net_benefit")) for one in sites if one.scores]
        if found.scores.of("net_benefit") is None and all(value is not None for _, value in benefits):
            mean = sum(rows * (value or 0) for rows, value in benefits) / found.scores.rows  # each at its own threshold
            found = found._replace(scores=with_figures(found.scores, {"net_benefit": Estimate(mean)}))
        return found._replace(sites=sites)

    def _own_figures(self, event: int) -> dict[str, OwnFigures]:
        """A total, less all other sites' figures, would be those that a small site withholds, so some are left out."""
        names, totals = sorted(self._fields, key=lambda site: self.sites.members[site].rows), self.sites.totals
        if totals and totals.sites_needed > 1 and self.sites.total(CountSmallSites()).sites[0]:
            names = names[totals.sites_needed :]
        return (
            self.sites.ask({site: Judge(**self._fields[site], event=event) for site in sorted(names)}) if names else {}
        )

    def _validation(self, method: str, own: Any, event: int, exact: bool) -> Validation:
        if self.sites.outcome.kind != "classes":
            overall, by_site = self.errors()
            return Validation(method, overall, None, [Validated(site, one, None) for site, one in by_site.items()])
        found, cuts = self.tallied(own), set(map(cut_of, self._predictors))
        cut, least = cuts.pop() if len(cuts) == 1 else None, self.sites.totals.least if self.sites.totals else 1
        scores = measures(found.tallies, cut, event, least)
        if exact and scores.of("calibration_slope") is not None and not all(one.exact for one in found.tallies):
            scores = with_figures(scores, {"calibration_slope": self._slope(found.tallies)})
        if found.total is None:
            sites = [
                Validated(site, measures([one.tally()], cut, event), own and verdict([one], scores.measure))
                for site, one in found.replies.items()
            ]
            return Validation(method, scores, own and verdict(list(found.replies.values()), scores.measure), sites)
        areas = [right / pairs for right, pairs in found.total.areas.tolist() if pairs]
        scores = replace(
            scores,
            measure=self._leading_measure() if scores.balanced_accuracy is not None else "accuracy",
            auc_within_sites=float(np.mean(areas)) if areas else None,
            average_precision_bounds=None if found.total.overall[4] else scores.average_precision_bounds,
        )
        of_all = own and verdict(list(found.replies.values()), scores.measure)
        sites = []
        for site, reply in found.verdicts.items():
            # A site gives no word if it held no row back, or has fewer rows than its policy asks for.
            words: VerdictWords = reply.verdict or "too few rows to tell"
            sites.append(Validated(site, None, own and Verdict(dict.fromkeys(of_all.gains), of_all.measure, words)))
        return Validation(method, scores, of_all, sites)

    def _slope(self, tallies: list[Tally]) -> Estimate:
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
