"""Scoring a comparison's models. The owner has all the rows, so no message is sent, and no policy blurs a score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dsml_flower.analyses.compare.boosting import Boosted
from dsml_flower.analyses.validate.external_validation import SiteTable, measured_on, tallies_of
from dsml_flower.evaluation import errors
from dsml_flower.evaluation.measures import measures
from dsml_flower.models.model import Model
from dsml_flower.models.scoring import class_positions
from dsml_flower.models.tally import Tally, design_effect, kish, tally
from dsml_flower.protocol.score_messages import Evaluate
from dsml_flower.report.scores import Measured
from dsml_flower.site.answers.held_rows import HeldRows
from dsml_flower.site.answers.scoring import evaluate
from dsml_flower.site.site import Rows
from dsml_flower.study.score_requests import stacked
from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

_EVENT = 1  # Of two classes, the measures are of the second.


@dataclass(frozen=True)
class ScoredRows:
    """The rows on which every method is scored: the sites' held-back `parts`, or else the `test` file."""

    schema: Schema  # of all rows
    rows_of_sites: Sequence[Rows]
    parts: Sequence[int]
    test: Sequence[SiteTable]

    def of_models(self, models: Sequence[Model]) -> Measured:
        """Score each fold's model on its held-back part, or the one model on the test file."""
        has_classes = self.schema.family.predicts_classes
        if not self.parts:
            if has_classes:
                return measures(tallies_of(models[0], self.test, self.schema.outcome.names))
            return measured_on(models[0], self.test, _EVENT)
        request = Evaluate(**stacked(list(zip(models, self.parts, strict=True))), own=None)
        holding_some = [rows for rows in self.rows_of_sites if np.isin(rows.parts, self.parts).any()]
        if has_classes:
            return measures([evaluate(request, rows).tally() for rows in holding_some])
        predicted: list[tuple[Table, np.ndarray]] = []
        for rows in holding_some:
            held = HeldRows(request, rows)
            predicted += zip((part.table for part in held.parts), held.decisions, strict=True)
        return self._errors(predicted)

    def of_boosting(self, models: Sequence[Boosted]) -> Measured:
        """Score the trees as `of_models` scores the other models."""
        by_site = self._tables_for(models)
        if self.schema.family.predicts_classes:
            return measures([self._tally(of_a_site) for of_a_site in by_site if of_a_site])
        return self._errors([(table, model.linear_predictor(table)) for pairs in by_site for model, table in pairs])

    def _tables_for(self, models: Sequence[Boosted]) -> list[list[tuple[Boosted, Table]]]:
        """Return, for each site, its rows to score with the model that was not trained on them."""
        if not self.parts:
            return [[(models[0], table)] for _, table in self.test]
        by_site = []
        for rows in self.rows_of_sites:
            tables = [rows.table.take(np.flatnonzero(rows.parts == part)) for part in self.parts]
            by_site.append([(model, table) for model, table in zip(models, tables, strict=True) if table.n_rows])
        return by_site

    def _tally(self, of_a_site: Sequence[tuple[Boosted, Table]]) -> Tally:
        outcome = self.schema.outcome
        assert isinstance(outcome, Classes)
        by_part = []
        for model, table in of_a_site:
            of_all_classes = np.zeros((table.n_rows, outcome.count))
            of_all_classes[:, class_positions(outcome.names, model.schema)] = model.probabilities(table)
            by_part.append(of_all_classes)
        probabilities = np.vstack(by_part)
        y = np.concatenate([self.schema.encode_outcome(table) for _, table in of_a_site])
        predicted = probabilities.argmax(axis=1)
        counts = tally(y, predicted, probabilities, probabilities=True)

        clusters = [table.clusters for _, table in of_a_site if table.clusters is not None]
        if not clusters or not self.parts:
            return counts
        # A patient's rows are alike, which widens the intervals as it does the other methods'.
        patients = np.concatenate(clusters)
        is_right = predicted == y
        is_commonest = y + 1 == np.bincount(y + 1).argmax()
        return replace(
            counts,
            design_effect=design_effect(y, is_right, is_right, patients),
            outcome_effect=kish(is_commonest.astype(float), patients),
        )

    def _errors(self, predicted: list[tuple[Table, np.ndarray]]) -> Measured:
        """Return the family's measures over some tables, each of which comes with its rows' linear predictor."""
        n_rows = sum(table.n_rows for table, _ in predicted)
        unit = errors.unit_of(self.schema, n_rows)
        sums = errors.error_sums(self.schema, predicted, unit)
        return errors.error_measures(self.schema.family, sums, n_rows, unit, self.schema.options.has_clusters)
