"""The held-back rows that a site is asked to score, and whether figures of those alone may be told.

A site has *rules for the total* (`on_totals`) if its policy lets the rules on small numbers be judged on a masked total
over all sites. Otherwise it has *own rules*, which judge its own rows. A *small* site is one with rules for the total
that may add to a total, but its own rows fall short of a rule on figures.
"""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.dominance import (
    MAGNITUDES,
    NO_DOMINANT_PATIENT,
    computed_terms,
    magnitudes_of,
    quantities_of,
    spreads_of,
    squared_distances,
)
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.disclosure.site_figures import SITE_FIGURES, ScoredPatients
from dsml_flower.evaluation import errors
from dsml_flower.models.predictors import Predictor, predictor_from
from dsml_flower.models.scoring import Scored, score
from dsml_flower.protocol.score_messages import Scoring, model_digest
from dsml_flower.site.answers.own_intercept import at_own_site
from dsml_flower.site.cohorts.guard import may_give_own_figures
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.serialisation.arrays import digest_of, unstack
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


class HeldPart(NamedTuple):
    """The rows of one part, with the model that scores them. `part` is None if the site is scored whole."""

    part: int | None
    table: Table
    schema: Schema
    model: Predictor

    def matrix(self) -> np.ndarray:
        return self.model.matrix_of(self.schema.design, self.table)


class HeldRows:
    """A site's parts to score, each with the model that was not trained on it.

    There are none if a holdout passes a tiny site over.
    """

    def __init__(self, request: Scoring, rows: Rows) -> None:
        # Where a saved model is evaluated, the approved setting starts with that model's digest.
        proposed = rows.header.proposal.settings.get("model")
        if proposed is not None and str(proposed).split()[:1] != [model_digest(request.arrays, request.schemas[0])]:
            raise RunError("it was sent another model than the one in the request for approval.")
        self.request = request
        self.rows = rows
        self.parts: list[HeldPart] = []
        site = rows.site.name
        scored_at = request.scored_at or [site] * len(request.parts)
        models = zip(scored_at, request.parts, request.schemas, unstack(request.arrays), strict=True)
        for meant_for, part, schema, arrays in models:
            if meant_for != site:
                continue
            table = rows.table if part is None else rows.table.take(np.flatnonzero(rows.parts == part))
            if not table.n_rows:
                continue
            model = predictor_from(arrays, schema)
            if part is not None:  # the site may have kept its intercept, which it then fits to the fold's other rows
                model = at_own_site(model, replace(rows, header=replace(rows.header, fold=part, schema=schema)))
            # `near` gives a model that differs by site in its form for this one.
            self.parts.append(HeldPart(part, table, schema, model.near(site)))

    @cached_property
    def digest(self) -> bytes:
        """A digest of the models and of the rows that they score, under which results are cached."""
        request = self.request
        about = f"{request.parts} {request.scored_at} {to_json(tuple[Schema, ...], request.schemas)}"
        return hashlib.sha256(about.encode() + digest_of(request.arrays)).digest()

    @property
    def count(self) -> int:
        """The number of held-back rows."""
        return sum(held.table.n_rows for held in self.parts)

    @cached_property
    def patient_numbers(self) -> np.ndarray | None:
        """Each held row's patient, or None if each row is a patient."""
        numbers = [held.table.patient_numbers for held in self.parts if held.table.patient_numbers is not None]
        return np.concatenate(numbers) if numbers else None

    @cached_property
    def groups(self) -> np.ndarray | None:
        """Each held row's cluster under ⟦group⟧ or a random term, or None if the study has none."""
        groups = [held.table.clusters for held in self.parts if held.table.clusters is not None]
        return np.concatenate(groups) if groups else None

    def patients(self, chosen: np.ndarray) -> int:
        """Count the patients in a mask of the held rows."""
        if self.patient_numbers is None:
            return int(np.count_nonzero(chosen))
        return len(np.unique(self.patient_numbers[chosen]))

    @cached_property
    def outcomes(self) -> np.ndarray:
        return np.concatenate([held.schema.encode_outcome(held.table) for held in self.parts])

    @cached_property
    def scored(self) -> Scored:
        """Each held row's class, predicted class and scores. They are cached only for a model that is reported."""

        def compute() -> Scored:
            by_part = [score(held.model, held.schema, held.table, self.rows.outcome.names) for held in self.parts]
            return Scored(*(np.concatenate(field) for field in zip(*by_part, strict=True)))

        return self.rows.keep(("scored", self.digest), compute) if self.request.reported else compute()

    @cached_property
    def decisions(self) -> list[np.ndarray]:
        """Each part's linear predictor, or its decision values."""
        return [held.model.decision(held.matrix()) for held in self.parts]

    def squared_errors(self, scale: float) -> np.ndarray:
        """Return each held row's squared error, in units of `scale`."""
        pairs = zip(self.parts, self.decisions, strict=True)
        return np.concatenate([errors.squared_errors(held.schema, held.table, linear, scale) for held, linear in pairs])

    @property
    def policy_for_own_part(self) -> Policy:
        """The policy that the site applies to what it adds to a sum. Where the total is judged instead, it is none."""
        if self.rows.on_totals and not self.request.merged_first:
            return UNRESTRICTED
        return self.rows.site.held_back_policy

    @cached_property
    def standing(self) -> ScoredPatients:
        """What the rules on a site's figures need to know of the held rows."""
        return self.rows.keep(("standing", self.digest), self._measure_standing)

    def _measure_standing(self) -> ScoredPatients:
        """Count the held patients, in all and by outcome, and how far each stands from the others."""
        outcome = self.rows.outcome
        schema = self.request.schemas[0]
        by_outcome = np.zeros(2, int)  # without the event, and with it. Only two classes fill in the first
        # For each quantity, this counts the patients by the power of two of their part in its spread.
        magnitudes = np.zeros((len(quantities_of(schema)), MAGNITUDES), int)
        if not self.parts:
            return ScoredPatients(0, by_outcome, spreads_of(schema, magnitudes))
        if outcome.kind == "classes" and outcome.count == 2:
            by_outcome[0] = self.patients(self.outcomes == 0)
            by_outcome[1] = self.patients(self.outcomes == 1)
        elif outcome.kind in ("survival", "count"):
            by_outcome[1] = self.patients(self.outcomes > 0)
        # Only where a site is scored whole can the model be one that the rules on fitting never saw.
        if self.parts[0].part is None and NO_DOMINANT_PATIENT.applies(self.rows.site.held_back_policy):
            for line, squares in enumerate(self._squares()):
                magnitudes[line] = magnitudes_of(squares, self.patient_numbers)
        return ScoredPatients(self.patients(np.ones(self.count, bool)), by_outcome, spreads_of(schema, magnitudes))

    def _squares(self) -> list[np.ndarray]:
        """Return each row's part in the spread of each quantity that one patient must not dominate.

        They are in the order of `quantities_of`: the linear predictor, then the scores or the errors, and then each
        term that is computed from columns.
        """
        held = self.parts[0]
        outcome = self.rows.outcome
        at_the_means = held.model.decision(held.model.average_row(held.schema.design))
        if outcome.kind == "classes":
            squares = [squared_distances(self.decisions[0], at_the_means), squared_distances(self.scored.scores)]
        else:
            _, scale = errors.unit_of(self.rows.schema, n_rows=1)
            unit = scale if self.rows.schema.family.link.keeps_unit else 1.0
            squares = [squared_distances(self.decisions[0] / unit, at_the_means / unit), self.squared_errors(scale)]
        design = held.schema.design
        for feature, column in design.paired_with(held.table, computed_terms(self.request.schemas[0])):
            squares.append(squared_distances(np.nan_to_num((column.values - feature.mean) / feature.scale)))
        return squares

    def picks_out_a_patient(self, policy: Policy) -> bool:
        """Whether one patient so dominates the scores or the errors that their sums would be nearly that patient's."""
        return NO_DOMINANT_PATIENT.applies(policy) and not NO_DOMINANT_PATIENT.allows(self.standing.spreads, policy)

    @property
    def is_small(self) -> bool:
        """Whether the site would add to a total what it may not tell of itself. One with no row to score would."""
        is_asked = not self.request.scored_at or self.rows.site.name in self.request.scored_at
        if not is_asked or not self.rows.on_totals or self.rows.stands_aside:
            return False
        return not SITE_FIGURES.may_be_shown(self.standing, self.rows.site.policy) or self.is_near_an_earlier_study

    @property
    def is_near_an_earlier_study(self) -> bool:
        """Whether its own figures, less those that it gave in an earlier study, would be those of a few patients.

        If not, the site's memory records that it has given them. So ask this after every other test has passed.
        """
        return self.rows.on_totals and not may_give_own_figures(self.rows)

    @property
    def adds_to_the_total(self) -> bool:
        """Whether the site has rows to score and is of the kind that the request asks: any, small, or not small."""
        among = self.request.among
        return bool(self.parts) and (among == "all" or self.is_small == (among == "small"))
